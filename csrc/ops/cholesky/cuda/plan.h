// The launch sizes of the Cholesky kernels. A problem of theirs always fits in shared memory.
#pragma once

#include <algorithm>

#include "ops/cholesky/problem.h"
#include "ops/triangular/cuda/plan.h"

namespace glass::gpu {

// Up to this order a thread has the registers to factor a whole item.
inline constexpr int kMaxOrderByThread = 10;

// Above that it factors a few rows of one item. Neighbouring threads take different items, so
// that a warp's threads fall idle together as the factorisation moves down.
struct FactorTeams {
  int rows = 0;
  Divisor items_at_once;
  Access access = Access::Elements;
};

// The most rows that a thread should take.
inline int rows_per_factoring_thread(int64_t n, DType dtype) {
  if (n <= kMaxOrderByThread) return static_cast<int>(n);
  // More rows take fewer instructions, but larger matrices would then leave too few threads at work.
  constexpr int64_t kMaxOrderInFours = 25;
  const int64_t padded = round_up<int64_t>(n, kVec4);
  return n <= kMaxOrderInFours ? 4 : padded * padded * size_of(compute_dtype(dtype)) < kStagedBytes ? 2 : 1;
}

inline int64_t factoring_threads(int64_t n, DType dtype) {
  return ceil_div<int64_t>(n, rows_per_factoring_thread(n, dtype));
}

// Any order can be factored in 4 x 4 register tiles if the matrix is padded to a multiple of 4, because the
// padding never affects the result. But a padded matrix is slower to copy, which only float32 repays. An odd
// order is copied element by element, so it must be larger to gain. On an H100 this gains 26% at order 50,
// 16% at order 49, and 18% for solve_spd at order 27.
inline bool pads_factor_to_vec4(int64_t n, DType dtype, bool solves) {
  const int64_t smallest_odd_order = solves ? 17 : 49;
  return dtype == DType::Float32 && n > kMaxOrderByThread && (n % 2 == 0 || n >= smallest_odd_order);
}

inline FactorTeams plan_factor_teams(const Tile& A, bool padded_to_vec4, DType dtype, int items,
                                     int threads) {
  const int64_t n = A.rows;
  int rows = rows_per_factoring_thread(n, dtype);
  // With threads to spare, the fewer rows each has the sooner they finish.
  while (rows > 1 && items * ceil_div<int64_t>(n, rows / 2) <= threads) rows /= 2;
  const Access in_vec4 = A.col_pitch == 1 ? Access::RowVec4 : Access::ColumnVec4;
  return {rows, Divisor(std::min<int64_t>(items, threads / ceil_div<int64_t>(n, rows))),
          padded_to_vec4 ? in_vec4 : access_to(A)};
}

struct CholeskyPlan {
  LaunchSize launch;
  int items_per_block = 0;
  Staged A;
  Transfer L;
  FactorTeams teams;
};

inline CholeskyPlan plan_cholesky(const CholeskyProblem& problem, const DeviceLimits& device) {
  const Batch& batch = problem.batch;
  const int64_t n = problem.A.rows;
  const bool vec4s = pads_factor_to_vec4(n, problem.dtype, /*solves=*/false);
  CholeskyPlan plan;
  plan.A = plan_widened_staging(problem.A, problem.dtype, batch, {/*lines=*/true, /*items=*/true, vec4s},
                                Use::Overwritten, Triangle::Lower);
  plan.L = plan_converting_transfer(problem.L, problem.dtype, batch, plan.A.tile);
  const ItemWork work{plan.A.tile.bytes_per_item(), factoring_threads(n, problem.dtype),
                      is_widened(problem.dtype), /*factors=*/true};
  const auto [items, threads] = shape_compute_bound_block(batch.count, work, device);
  plan.items_per_block = items;
  // With short rows the triangle touches nearly every cache line anyway.
  plan_l2_prefetch(plan.A.transfer, batch, items, device,
                   /*affords_whole=*/n * size_of(problem.dtype) < kCacheLineBytes);
  plan.teams = plan_factor_teams(plan.A.tile, vec4s, problem.dtype, items, threads);
  plan.launch = {ceil_div<int64_t>(batch.count, items), threads, place({&plan.A.tile}, plan.items_per_block)};
  return plan;
}

struct CholeskySolvePlan {
  StagedSolvePlan solve;
  FactorTeams teams;
};

inline CholeskySolvePlan plan_cholesky_solve(const Step<CholeskySolveProblem>& problem,
                                             const DeviceLimits& device) {
  const bool by_warps = problem.kernel == SolveKernel::ByWarps;
  if (problem.factored) return {plan_staged_solve(problem, Triangle::Lower, device, {by_warps}), {}};
  const int64_t n = problem.A.rows;
  const bool vec4s = pads_factor_to_vec4(n, problem.dtype, /*solves=*/true);
  const StagedSolvePlan solve =
      plan_staged_solve(problem, Triangle::Lower, device,
                        {by_warps, factoring_threads(n, problem.dtype), /*both_sides=*/false, vec4s});
  return {solve,
          plan_factor_teams(solve.A.tile, vec4s, problem.dtype, solve.items_per_block, solve.launch.threads)};
}

inline StagedSolvePlan plan_cholesky_gradient(const CholeskyGradientProblem& problem,
                                              const DeviceLimits& device) {
  return plan_staged_solve(problem, Triangle::Lower, device,
                           {/*by_warps=*/false, /*factoring_threads=*/0, /*both_sides=*/true});
}

struct FactorGradientPlan {
  LaunchSize launch;
  int items_per_block = 0;
  Staged L, P, Q, out;
  Transfer solved;
  Divisor order, sides;
};

inline FactorGradientPlan plan_factor_gradient(const FactorGradientProblem& problem,
                                               const DeviceLimits& device) {
  const Batch& batch = problem.batch;
  FactorGradientPlan plan;
  const bool solves = problem.solved.data != nullptr;
  // Neighbouring threads take neighbouring columns of L and of the result, but solve for different items.
  plan.L = plan_widened_staging(problem.L, problem.dtype, batch,
                                {/*lines=*/!problem.L.is_row_major(), /*items=*/solves}, Use::Read,
                                Triangle::Lower);
  plan.P = plan_widened_staging(problem.P, problem.dtype, batch, {}, solves ? Use::Overwritten : Use::Read);
  if (solves) plan.solved = plan_converting_transfer(problem.solved, problem.dtype, batch, plan.P.tile);
  plan.sides = Divisor(problem.P.cols);
  plan.Q = plan_widened_staging(problem.Q, problem.dtype, batch, {}, Use::Read);
  plan.out = plan_widened_staging(problem.out, problem.dtype, batch, {}, Use::Overwritten);
  plan.order = Divisor(problem.L.rows);
  const std::initializer_list<Tile*> tiles{&plan.L.tile, &plan.P.tile, &plan.Q.tile, &plan.out.tile};
  int item_bytes = 0;
  for (const Tile* tile : tiles) item_bytes += tile->bytes_per_item();
  const auto [items, threads] =
      shape_compute_bound_block(batch.count, {item_bytes, problem.L.rows, is_widened(problem.dtype)}, device);
  plan.items_per_block = items;
  plan.launch = {ceil_div<int64_t>(batch.count, items), threads, place(tiles, items)};
  return plan;
}

}  // namespace glass::gpu
