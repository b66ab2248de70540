// The launch size and the shared memory of the LU kernels.
#pragma once

#include "core/gpu/occupancy.h"
#include "ops/lu/problem.h"

namespace glass::gpu {

inline int lanes_per_item(int64_t order, LuProblem::Kernel kernel) {
  if (kernel == LuProblem::Kernel::ByThreads) return 1;
  if (kernel == LuProblem::Kernel::ByNarrowTiles) return kWarpSize / 4;
  return order <= kWarpSize / 2 ? kWarpSize / 2 : kWarpSize;
}

struct LuLaunch {
  LaunchSize launch;
  LuArguments arguments;
};

// Lays out A, B and the result in shared memory.
inline void plan_lu_staging(const LuProblem& problem, int lanes, LuArguments& arguments) {
  const Batch& batch = problem.batch;
  const bool has_B = reads_B(problem.task), has_result = problem.out.data != nullptr;
  // Neighbouring threads take neighbouring items, or the neighbouring lines of one.
  const Padding padding{/*lines=*/lanes > 1, /*items=*/lanes < kWarpSize};
  arguments.A = plan_widened_staging(problem.A, problem.dtype, batch, padding,
                                     has_result && !has_B ? Use::Overwritten : Use::Read);
  Tile result = arguments.A.tile;
  if (has_B) {
    const bool has_long_lines = problem.out.cols > 1 && !is_staged_by_rows(problem.out);
    const Tile tile =
        lay_out(problem.out, result.element_bytes, {lanes > 1 && has_long_lines, lanes < kWarpSize}, false);
    arguments.B = mirror_alignment(tile, plan_converting_transfer(problem.B, problem.dtype, batch, tile));
    result = arguments.B.tile;
  } else if (has_result && is_staged_by_rows(problem.out) != is_staged_by_rows(problem.A)) {
    arguments.transposes_result = true;
    result = result.transposed();
  }
  if (has_result) arguments.out = plan_converting_transfer(problem.out, problem.dtype, batch, result);
  for (Transfer* transfer : {&arguments.A.transfer, &arguments.B.transfer, &arguments.out})
    keep_to_packs_or_elements(*transfer, result.element_bytes);
}

inline LuLaunch plan_lu(const Step<LuProblem>& step, const DeviceLimits& device) {
  const int order = static_cast<int>(step.A.rows), lanes = lanes_per_item(order, step.kernel);
  LuLaunch plan;
  LuArguments& arguments = plan.arguments;
  arguments.batch = step.batch;
  arguments.pivots = step.pivots;
  arguments.info = step.info;
  arguments.scalar = step.scalar;
  arguments.sign = step.sign;
  arguments.dtype = step.dtype;
  arguments.pivoting = step.pivoting;
  arguments.spreads_nan = step.spreads_nan;
  plan_lu_staging(step, lanes, arguments);

  const int own_bytes = lanes > 1 ? factors_bytes(order, arguments.A.tile.element_bytes) : 0;
  const int item_bytes = arguments.A.tile.bytes_per_item() + arguments.B.tile.bytes_per_item() + own_bytes;
  const auto [items, threads] = shape_block_of_teams(step.batch.count, item_bytes, lanes, device);

  arguments.items_per_block = items;
  for (Staged* operand : {&arguments.A, &arguments.B})
    plan_l2_prefetch(operand->transfer, step.batch, items, device);
  plan.launch = {ceil_div<int64_t>(step.batch.count, items), threads,
                 place({&arguments.A.tile, &arguments.B.tile}, items, items * own_bytes)};
  return plan;
}

}  // namespace glass::gpu
