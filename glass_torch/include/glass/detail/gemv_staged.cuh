// One element of a gemv whose operands are in shared memory.
#pragma once

#include "gemv.cuh"
#include "staging.cuh"

namespace glass::detail {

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
  sum = add_dot<kPackSize<T>>(
      sum, [&](int i) { return widen(a[i]); }, [&](int i) { return widen(x[i]); });
}

// Calls `body(product)`, where `product(A, x, row)` multiplies a row of part(A) by x. Choosing the loop once,
// rather than for each row, halves the instructions that a short row takes.
template <class T, class Body>
GLASS_DEVICE void with_row_product(int cols, Triangle part, bool in_packs, Body body) {
  using Matrix = SharedMatrix<T>;
  constexpr int kPack = kPackSize<T>;
  if (in_packs && part == Triangle::Full) {
    body([&](const Matrix& A, const T* x, int row) {
      Compute<T> sum = 0;
#pragma unroll 1
      for (int col = 0; col < cols; col += kPack)
        add_products(Pack<T>::load(&A(row, 0) + col), Pack<T>::load(x + col), sum);
      return sum;
    });
  } else if (in_packs) {
    body([&](const Matrix& A, const T* x, int row) {
      const Range<int> columns = columns_in(part, row, cols);
      Compute<T> sum = 0;
#pragma unroll 1
      for (int col = columns.begin & -kPack; col < columns.end; col += kPack)
        add_products_in(columns, col, Pack<T>::load(&A(row, 0) + col), Pack<T>::load(x + col), sum);
      return sum;
    });
  } else if (cols <= kMaxTinyOrder) {
    with_static_size<kMaxTinyOrder>(cols, [&](auto size) {
      body([&](const Matrix& A, const T* x, int row) {
        const Range<int> columns = columns_in<int>(part, row, size);
        Compute<T> sum = 0;
#pragma unroll
        for (int col = 0; col < int{size}; ++col) {
          const Compute<T> a = widen(A(row, col)), weight = widen(x[col]);
          if (columns.begin <= col && col < columns.end) sum += a * weight;
        }
        return sum;
      });
    });
  } else {
    body([&](const Matrix& A, const T* x, int row) {
      const Range<int> columns = columns_in(part, row, cols);
      return dot<Compute<T>>(
          columns.begin, columns.end, [&](int col) { return widen(A(row, col)); },
          [&](int col) { return widen(x[col]); });
    });
  }
}

}  // namespace glass::detail
