// The launch sizes of the Cholesky kernels. A problem of theirs always fits in shared memory.
#pragma once

#include <algorithm>

#include "cholesky/problem.h"
#include "triangular/plan.h"

namespace glass::gpu {

// A thread factors four rows of one item. Neighbouring threads take different items, so that a warp's threads
// fall idle together as the factorisation moves down, and read shared memory one padded item apart.
inline Divisor items_factored_at_once(int64_t n, int items, int threads) {
  return Divisor(std::min<int64_t>(items, threads / ceil_div<int64_t>(n, kQuad)));
}

struct CholeskyPlan {
  LaunchSize launch;
  int items_per_block = 0;
  Staged A;
  Transfer L;
  Access access = Access::Elements;
  Divisor items_at_once;
};

inline CholeskyPlan plan_cholesky(const CholeskyProblem& problem, const DeviceLimits& device) {
  const Batch& batch = problem.batch;
  CholeskyPlan plan;
  plan.A = plan_widened_staging(problem.A, problem.dtype, batch, {/*lines=*/true, /*items=*/true},
                                Use::Overwritten, Triangle::Lower);
  plan.L = plan_converting_transfer(problem.L, problem.dtype, batch, plan.A.tile);
  plan.access = access_to(plan.A.tile);
  // Large matrices get more room, or a block would have less than a warp's work.
  const int item_bytes = plan.A.tile.bytes_per_item();
  const int budget = std::clamp(8 * item_bytes, kStagedBytes, 5 * kStagedBytes / 2);
  plan.items_per_block = items_per_block(batch.count, item_bytes, device, budget);
  plan.items_at_once = items_factored_at_once(problem.A.rows, plan.items_per_block, kStagedThreads);
  plan.launch = {ceil_div<int64_t>(batch.count, plan.items_per_block), kStagedThreads,
                 place({&plan.A.tile}, plan.items_per_block)};
  return plan;
}

struct CholeskySolvePlan {
  StagedSolvePlan solve;
  Divisor items_at_once;
};

inline CholeskySolvePlan plan_cholesky_solve(const CholeskySolveProblem& problem,
                                             const DeviceLimits& device) {
  const StagedSolvePlan solve =
      plan_staged_solve(problem, Triangle::Lower, problem.factored ? Use::Read : Use::Overwritten, device);
  return {solve, items_factored_at_once(problem.A.rows, solve.items_per_block, solve.launch.threads)};
}

}  // namespace glass::gpu
