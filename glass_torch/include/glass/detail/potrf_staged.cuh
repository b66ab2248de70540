// Cholesky in shared memory, blocked so that potrf.cuh's body factors the diagonal blocks in registers. A
// pivot that is not positive leaves NaN on the diagonal, from where it spreads to every later pivot.
#pragma once

#include "operands.cuh"
#include "potrf.cuh"
#include "register_tile.cuh"

namespace glass::detail {

template <class T, int kOrder>
GLASS_DEVICE void factor_in_registers(T (&block)[kOrder][kOrder]) {
  factor_cholesky(
      ThreadScope{}, StaticSize<kOrder>{}, [&](int i, int j) -> T& { return block[i][j]; },
      [](int, T pivot) { return pivot > T(0) ? sqrt(pivot) : not_a_number<T>(); });
}

template <int kOrder, class T>
GLASS_DEVICE void factor_by_thread(const SharedMatrix<T>& A) {
  T block[kOrder][kOrder];
#pragma unroll
  for (int i = 0; i < kOrder; ++i) {
#pragma unroll
    for (int j = 0; j <= i; ++j) block[i][j] = A(i, j);
  }
  factor_in_registers(block);
#pragma unroll
  for (int i = 0; i < kOrder; ++i) {
#pragma unroll
    for (int j = 0; j < kOrder; ++j) A(i, j) = j <= i ? block[i][j] : T(0);
  }
}

// Left-looking, four columns at a time. The whole block calls this, each thread for kRows rows from `top`,
// which is n or more for a thread with none.
template <Access kAccess, int kRows, class T>
GLASS_DEVICE void factor_rows(const SharedMatrix<T>& A, int n, int top) {
#pragma unroll 1
  for (int left = 0; left < n; left += kVec4) {
    const bool active = left <= top && top < n;
    const bool on_diagonal = top < left + kVec4;
    T own[kRows][kVec4] = {};
    if (active) {
      T known[kRows][kVec4] = {};
      add_product(known, RowReader<T, kRows, kAccess>(A, top, 1, n - 1),
                  RowReader<T, kVec4, kAccess>(A, left, 1, n - 1), left);
      read_block<kAccess>(A, n, top, left, own);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
#pragma unroll
        for (int j = 0; j < kVec4; ++j) own[i][j] -= known[i][j];
      }
    }
    if (on_diagonal && top < n) write_block<kAccess>(A, n, top, left, own);
    __syncthreads();
    if (active) {
      // Each thread factors the diagonal block for itself, which saves a barrier.
      T diagonal[kVec4][kVec4];
      read_block<kAccess>(A, n, left, left, diagonal);
      factor_in_registers(diagonal);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
#pragma unroll
        for (int j = 0; j < kVec4; ++j) {
#pragma unroll
          for (int k = 0; k < j; ++k) own[i][j] -= own[i][k] * diagonal[j][k];
          const int below = top + i - (left + j);
          own[i][j] = below > 0 ? own[i][j] * (T(1) / diagonal[j][j]) : below == 0 ? diagonal[j][j] : T(0);
        }
      }
      if (!on_diagonal) write_block<kAccess>(A, n, top, left, own);
    }
    __syncthreads();
    // Only now has every thread read the diagonal block, and no later step reads these rows.
    if (active && on_diagonal) write_block<kAccess>(A, n, top, left, own);
  }
}

}  // namespace glass::detail
