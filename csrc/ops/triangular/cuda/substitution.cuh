// Shares a block's staged triangular solves among its threads.
#pragma once

#include "core/gpu/launch.cuh"
#include "glass/detail/trsv_staged.cuh"
#include "ops/triangular/cuda/plan.h"

namespace glass::gpu {

// Solves part(A[i]) @ X[i] = X[i] for `count` items. The same threads get the same columns in every call, so
// two calls in a row need no barrier between them.
template <bool kByWarps, class T>
GLASS_DEVICE void solve_staged(const SharedItems<T>& A, Access access, Triangle part, const SharedItems<T>& X,
                               int count, const StagedSolvePlan& plan) {
  constexpr int kTeam = kByWarps ? kWarpSize : 1;
  for (uint32_t task = threadIdx.x / kTeam; task < count * plan.cols.value(); task += blockDim.x / kTeam) {
    const auto [item, col] = plan.cols.divide(task);
    const SharedSystem<T> system(A[item], X[item], col, plan.A.tile.rows, is_upper(part), is_strict(part));
    if constexpr (kByWarps) {
      system.solve_by_warp();
    } else {
      with_access(access, [&](auto tag) {
        if constexpr (tag.value == Access::Elements) {
          system.solve_in_elements();
        } else if (is_upper(part)) {
          system.template solve_in_vec4<tag.value, true>();
        } else {
          system.template solve_in_vec4<tag.value, false>();
        }
      });
    }
  }
}

}  // namespace glass::gpu
