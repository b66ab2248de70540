// The launch sizes of the triangular solvers.
#pragma once

#include <algorithm>

#include "core/gpu/occupancy.h"
#include "ops/triangular/problem.h"

namespace glass::gpu {

struct StagedSolvePlan {
  LaunchSize launch;
  int items_per_block = 0;
  Staged A;
  Staged X;  // starts as B
  Transfer out;
  Access access = Access::Elements;  // to A
  Divisor cols;
};

// How a kernel solves, and what else it does. This decides the layout of its operands in shared memory.
struct SolveTask {
  bool by_warps = false;
  int64_t factoring_threads = 0;  // for each item, if it factors A first
  bool both_sides = false;
  bool pads_to_vec4 = false;
};

// Neighbouring threads take neighbouring columns, or in a warp's solve neighbouring rows.
template <class Problem>
Padding solution_padding(const Problem& problem, bool by_warps, bool both_sides) {
  const View& X = problem.out;
  const bool steps_by_lines = by_warps == X.is_row_major();
  const bool transposes = problem.B.is_row_major() != X.is_row_major();
  Padding padding;
  padding.lines = steps_by_lines || both_sides || transposes;
  padding.items = !by_warps && X.cols < kWarpSize / 2;
  // A long column is read so often that its four-way conflicts cost more than copying single elements.
  padding.odd = !by_warps && steps_by_lines && !padding.items && problem.dtype == DType::Float32 &&
                X.rows > kWarpSize && X.rows % kVec4 == 0;
  return padding;
}

template <class Problem>
StagedSolvePlan plan_staged_solve(const Problem& problem, Triangle part, const DeviceLimits& device,
                                  const SolveTask& task) {
  const auto [by_warps, factoring_threads, both_sides, pads_to_vec4] = task;
  const bool factors = factoring_threads > 0;
  const Use a_use = factors ? Use::Overwritten : Use::Read;
  const Batch& batch = problem.batch;
  StagedSolvePlan plan;
  const Padding a_padding{by_warps || factors, !by_warps || factors, pads_to_vec4};
  plan.A = plan_widened_staging(problem.A, problem.dtype, batch, a_padding, a_use, part);
  // Laid out as the result is, which is by rows unless the solve is from the right.
  const Tile x_tile =
      lay_out(problem.out, plan.A.tile.element_bytes, solution_padding(problem, by_warps, both_sides),
              /*shared_by_batch=*/false);
  plan.X = mirror_alignment(x_tile, plan_converting_transfer(problem.B, problem.dtype, batch, x_tile));
  plan.out = plan_converting_transfer(problem.out, problem.dtype, batch, plan.X.tile);
  plan.access = access_to(plan.A.tile);
  plan.cols = Divisor(problem.B.cols);

  const int item_bytes = plan.A.tile.bytes_per_item() + plan.X.tile.bytes_per_item();
  // If the kernel also factors, a single right-hand side is too little work to size the block for.
  const int64_t solving_threads =
      factors && problem.B.cols == 1 ? 1 : problem.B.cols * (by_warps ? kWarpSize : 1);
  const auto [items, threads] = shape_compute_bound_block(
      batch.count,
      {item_bytes, std::max(solving_threads, factoring_threads), is_widened(problem.dtype), factors}, device);
  plan.items_per_block = items;
  for (Staged* operand : {&plan.A, &plan.X}) plan_l2_prefetch(operand->transfer, batch, items, device);
  plan.launch = {ceil_div<int64_t>(batch.count, items), threads,
                 place({&plan.A.tile, &plan.X.tile}, plan.items_per_block)};
  return plan;
}

// A tile is a warp's rows by as many columns, with an odd pitch.
inline constexpr int kStreamedPitch = kWarpSize + 1;
inline constexpr int kStreamedTileElements = kWarpSize * kStreamedPitch;

// The warps of a panel pass results through shared memory, which is many times faster than between blocks.
inline constexpr int kPanelWarps = 4;

struct StreamedSolvePlan {
  LaunchSize launch;
  int warps = 0;   // of a block, each with 32 rows of the panel
  int stages = 0;  // tiles that each warp has in flight: 2 or 4
  int64_t panels = 0;
  WideDivisor systems, cols;
  bool row_major = false;
};

inline StreamedSolvePlan plan_streamed_solve(const SolveProblem& problem, const DeviceLimits& device) {
  const int bytes = size_of(compute_dtype(problem.dtype));
  const int64_t block_rows = ceil_div<int64_t>(problem.A.rows, kWarpSize);
  const int64_t systems = problem.batch.count * problem.B.cols;
  StreamedSolvePlan plan;
  const auto shared_bytes = [&] {
    return kPackBytes + plan.warps * ((1 + kVec4) * kWarpSize + plan.stages * kStreamedTileElements) * bytes;
  };
  plan.warps = static_cast<int>(ceil_div(block_rows, ceil_div<int64_t>(block_rows, kPanelWarps)));
  // With many systems other blocks hide the wait for a tile; with few, only a longer queue can.
  constexpr int64_t kFewWarpsPerMultiprocessor = 12;
  const bool few = systems * block_rows <= kFewWarpsPerMultiprocessor * device.multiprocessors;
  plan.stages = few ? 4 : 2;
  if (shared_bytes() > device.shared_bytes_per_block) plan.stages = 2;
  while (shared_bytes() > device.shared_bytes_per_block) --plan.warps;
  plan.panels = ceil_div<int64_t>(block_rows, plan.warps);
  plan.systems = WideDivisor(systems);
  plan.cols = WideDivisor(problem.B.cols);
  plan.row_major = problem.A.is_row_major();
  plan.launch = {systems * plan.panels, plan.warps * kWarpSize, shared_bytes()};
  return plan;
}

void launch_streamed_solve(const SolveProblem& problem, CudaContext& context);

}  // namespace glass::gpu
