// Cholesky in shared memory. A pivot that is not positive leaves NaN on the diagonal, from where it spreads
// to every later pivot.
#pragma once

#include <limits>

#include "core/gpu/register_tile.cuh"
#include "core/gpu/widening.cuh"
#include "ops/cholesky/cuda/plan.h"

namespace glass::gpu {

// Factors the lower triangle of `block` in place, and leaves the reciprocals of its diagonal in `inverses`.
template <class T, int kOrder>
GLASS_DEVICE void factor_in_registers(T (&block)[kOrder][kOrder], T (&inverses)[kOrder]) {
#pragma unroll
  for (int j = 0; j < kOrder; ++j) {
#pragma unroll
    for (int k = 0; k < j; ++k) {
#pragma unroll
      for (int i = j; i < kOrder; ++i) block[i][j] -= block[i][k] * block[j][k];
    }
    block[j][j] = block[j][j] > T(0) ? sqrt(block[j][j]) : std::numeric_limits<T>::quiet_NaN();
    inverses[j] = T(1) / block[j][j];
#pragma unroll
    for (int i = j + 1; i < kOrder; ++i) block[i][j] *= inverses[j];
  }
}

template <int kOrder, class T>
GLASS_DEVICE void factor_by_thread(const SharedMatrix<T>& A) {
  T block[kOrder][kOrder], inverses[kOrder];
#pragma unroll
  for (int i = 0; i < kOrder; ++i) {
#pragma unroll
    for (int j = 0; j <= i; ++j) block[i][j] = A(i, j);
  }
  factor_in_registers(block, inverses);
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
      T diagonal[kVec4][kVec4], inverses[kVec4];
      read_block<kAccess>(A, n, left, left, diagonal);
      factor_in_registers(diagonal, inverses);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
#pragma unroll
        for (int j = 0; j < kVec4; ++j) {
#pragma unroll
          for (int k = 0; k < j; ++k) own[i][j] -= own[i][k] * diagonal[j][k];
          const int below = top + i - (left + j);
          own[i][j] = below > 0 ? own[i][j] * inverses[j] : below == 0 ? diagonal[j][j] : T(0);
        }
      }
      if (!on_diagonal) write_block<kAccess>(A, n, top, left, own);
    }
    __syncthreads();
    // Only now has every thread read the diagonal block, and no later step reads these rows.
    if (active && on_diagonal) write_block<kAccess>(A, n, top, left, own);
  }
}

template <int kRows, class T>
GLASS_DEVICE void factor_by_rows(const SharedItems<T>& A, int n, int count, const FactorTeams& teams) {
  const auto [rank, own_item] = teams.items_at_once.divide(threadIdx.x);
  with_access(teams.access, [&, rank = rank, own_item = own_item](auto tag) {
#pragma unroll 1
    for (int first = 0; first < count; first += teams.items_at_once.value()) {
      const int item = first + own_item;
      factor_rows<tag.value, kRows>(A[item], n, item < count ? rank * kRows : n);
    }
  });
}

// Overwrites `count` staged matrices with their lower factors, zeros above included, and ends on a barrier.
template <class T>
GLASS_DEVICE void factor_staged(const SharedItems<T>& A, int n, int count, const FactorTeams& teams) {
  if (n <= kMaxOrderByThread) {
    with_static_size<kMaxOrderByThread>(n, [&](auto size) {
#pragma unroll 1
      for (int item = threadIdx.x; item < count; item += blockDim.x) factor_by_thread<size>(A[item]);
    });
  } else if (teams.rows == 1) {
    factor_by_rows<1>(A, n, count, teams);
  } else if (teams.rows == 2) {
    factor_by_rows<2>(A, n, count, teams);
  } else {
    factor_by_rows<4>(A, n, count, teams);
  }
  __syncthreads();
}

}  // namespace glass::gpu
