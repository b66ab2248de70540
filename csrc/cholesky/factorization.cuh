// Left-looking Cholesky in shared memory, in blocks of 4 x 4.
#pragma once

#include <limits>

#include "core/gpu/register_tile.cuh"
#include "glass/detail/potrf.cuh"

namespace glass::gpu {

// A pivot that is not positive leaves NaN on the diagonal, from where it spreads to every later pivot.
template <class T>
GLASS_DEVICE void factor_diagonal_block(T (&block)[kQuad][kQuad]) {
  detail::factor_cholesky(
      detail::ThreadScope{}, detail::StaticSize<kQuad>{}, [&](int i, int j) -> T& { return block[i][j]; },
      [](int, T) {});
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    if (!(block[i][i] > T(0))) block[i][i] = std::numeric_limits<T>::quiet_NaN();
#pragma unroll
    for (int j = i + 1; j < kQuad; ++j) block[i][j] = 0;
  }
}

// block = block @ inverse(diagonal).T
template <class T>
GLASS_DEVICE void divide_by_diagonal_block(T (&block)[kQuad][kQuad], const T (&diagonal)[kQuad][kQuad]) {
#pragma unroll
  for (int j = 0; j < kQuad; ++j) {
    const T inverse = T(1) / diagonal[j][j];
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
#pragma unroll
      for (int k = 0; k < j; ++k) block[i][j] -= block[i][k] * diagonal[j][k];
      block[i][j] *= inverse;
    }
  }
}

// The whole block calls this, each thread for the four rows from `top`, which is n or more for a thread with
// none.
template <Access kAccess, class T>
GLASS_DEVICE void factor_rows(const SharedMatrix<T>& A, int n, int top) {
  using Rows = RowReader<T, kQuad, kAccess>;
#pragma unroll 1
  for (int left = 0; left < n; left += kQuad) {
    T block[kQuad][kQuad] = {};
    if (left <= top && top < n) {
      T known[kQuad][kQuad] = {};
      add_product(known, Rows(A, top, 1, n - 1), Rows(A, left, 1, n - 1), left);
      read_block<kAccess>(A, n, top, left, block);
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        if (kAccess == Access::Elements && top + i >= n) break;
#pragma unroll
        for (int j = 0; j < kQuad; ++j) block[i][j] -= known[i][j];
      }
    }
    if (top == left) factor_diagonal_block(block);
    if (top <= left) write_block<kAccess>(A, n, top, left, block);
    if (left + kQuad >= n) break;
    __syncthreads();
    if (left < top && top < n) {
      T diagonal[kQuad][kQuad];
      read_block<kAccess>(A, INT32_MAX, left, left, diagonal);
      divide_by_diagonal_block(block, diagonal);
      write_block<kAccess>(A, n, top, left, block);
    }
    __syncthreads();
  }
}

// Overwrites `count` staged matrices with their lower factors, zeros above included, and ends on a barrier.
template <class T>
GLASS_DEVICE void factor_staged(const SharedItems<T>& A, Access access, int n, int count,
                                const Divisor& items_at_once) {
  const auto [block_row, own_item] = items_at_once.divide(threadIdx.x);
  with_access(access, [&, block_row = block_row, own_item = own_item](auto tag) {
#pragma unroll 1
    for (int first = 0; first < count; first += items_at_once.value()) {
      const int item = first + own_item;
      factor_rows<tag.value>(A[item], n, item < count ? block_row * kQuad : n);
    }
  });
  __syncthreads();
}

}  // namespace glass::gpu
