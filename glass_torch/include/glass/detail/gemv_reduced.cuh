// A gemv whose lanes split each output's sum, in an order that does not depend on how many lanes there are.
//
// The order is that of a full warp: 32 partial sums, over the columns j with the same j % 32, then a
// butterfly that adds partial sums 16, 8, 4, 2 and 1 apart. A narrower team does the first levels inside each
// thread.
#pragma once

#include "config.cuh"
#include "operands.cuh"
#include "scope.cuh"

namespace glass::detail {

/// What `lane` holds when the butterfly has narrowed to LANES lanes.
template <class Sum, uint32_t LANES, class Row, class Vector>
GLASS_HOST_DEVICE Sum partial_dot(uint32_t lane, uint32_t n, Row&& a, Vector&& x) {
  if constexpr (LANES == kWarpLanes) {
    Sum sum = Sum(0);
    for (uint32_t j = lane; j < n; j += kWarpLanes) sum = multiply_add(Sum(a(j)), Sum(x(j)), sum);
    return sum;
  } else {
    return partial_dot<Sum, 2 * LANES>(lane, n, a, x) + partial_dot<Sum, 2 * LANES>(lane + LANES, n, a, x);
  }
}

/// Calls `store(i, (A @ x)[i])` for each of the m rows. No barrier.
template <class Sum, class Scope, class Matrix, class Vector, class Store>
GLASS_HOST_DEVICE void gemv_reduced(const Scope& scope, uint32_t m, uint32_t n, Matrix&& A, Vector&& x,
                                    Store&& store) {
  const auto row = [&](uint32_t i) { return [&A, i](uint32_t j) { return A(i, j); }; };
#ifdef __CUDA_ARCH__
  constexpr uint32_t kLanes = Scope::kMaxLanes > 0 ? Scope::kMaxLanes : kWarpLanes;
  const TileScope<kLanes> team;
  const uint32_t teams = scope.size() / kLanes;
  // In a group of several blocks, a short warp at the end of each puts later ranks out of line with warps.
  const uint32_t block_size = BlockScope{}.size();
  if (teams > 0 && (scope.size() <= block_size || block_size % kLanes == 0)) {
    if (scope.rank() / kLanes >= teams) return;
    for (uint32_t i = scope.rank() / kLanes; i < m; i += teams) {
      Sum sum = partial_dot<Sum, kLanes>(team.rank(), n, row(i), x);
      for (uint32_t gap = kLanes / 2; gap > 0; gap /= 2) sum = sum + team.shuffle(sum, team.rank() ^ gap);
      if (team.rank() == 0) store(i, sum);
    }
    return;
  }
#endif
  for_each_index(scope, m, [&](uint32_t i) { store(i, partial_dot<Sum, 1>(0, n, row(i), x)); });
}

}  // namespace glass::detail
