// Shares a block's staged Cholesky factorisations among its threads.
#pragma once

#include "core/gpu/launch.cuh"
#include "glass/detail/potrf_staged.cuh"
#include "ops/cholesky/cuda/plan.h"

namespace glass::gpu {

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
