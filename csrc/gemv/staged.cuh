// One element of a gemv whose operands are in shared memory.
#pragma once

#include "core/gpu/staging.cuh"
#include "glass/detail/gemv.cuh"

namespace glass::gpu {

// Adds the products of the elements that start at `col` and lie in `columns`.
template <class T, class Index>
GLASS_DEVICE void add_products_in(Range<Index> columns, Index col, const Pack<T>& a, const Pack<T>& x,
                                  Compute<T>& sum) {
  const auto begin = static_cast<int>(columns.begin - col), end = static_cast<int>(columns.end - col);
#pragma unroll
  for (int i = 0; i < kPackSize<T>; ++i) {
    if (begin <= i && i < end) sum += widen(a[i]) * widen(x[i]);
  }
}

template <class T>
GLASS_DEVICE void add_products(const Pack<T>& a, const Pack<T>& x, Compute<T>& sum) {
#pragma unroll
  for (int i = 0; i < kPackSize<T>; ++i) sum += widen(a[i]) * widen(x[i]);
}

template <class T>
GLASS_DEVICE Compute<T> staged_row_product(const SharedMatrix<T>& A, const T* x, int row, int cols,
                                           Triangle part, bool in_packs) {
  constexpr int kPack = kPackSize<T>;
  const Range<int> columns = columns_in(part, row, cols);
  if (!in_packs) {
    return detail::dot<Compute<T>>(
        columns.begin, columns.end, [&](int col) { return widen(A(row, col)); },
        [&](int col) { return widen(x[col]); });
  }
  const T* a = &A(row, 0);
  Compute<T> sum = 0;
  if (part == Triangle::Full) {
#pragma unroll 2
    for (int col = 0; col < cols; col += kPack)
      add_products(Pack<T>::load(a + col), Pack<T>::load(x + col), sum);
  } else {
#pragma unroll 2
    for (int col = columns.begin & -kPack; col < columns.end; col += kPack) {
      add_products_in(columns, col, Pack<T>::load(a + col), Pack<T>::load(x + col), sum);
    }
  }
  return sum;
}

}  // namespace glass::gpu
