// Which kernel solves a triangular system, and at what size.
#pragma once

#include <algorithm>

#include "core/gpu/occupancy.h"
#include "core/gpu/slices.h"
#include "ops/triangular/problem.h"
#include "ops/triangular/routing.h"

namespace glass::gpu {

enum class SolveKernel : uint8_t {
  StagedByThreads,  // through shared memory, a thread for each right-hand side
  StagedByWarps,    // through shared memory, a warp for each right-hand side and a lane for each row
  Streamed,         // a block for each panel of rows, through which the matrix streams in tiles
};

// The templates serve the Cholesky solves too, whose problems have the same members.
template <class Problem>
bool has_few_columns(const Problem& problem, const DeviceLimits& device) {
  constexpr int64_t kFewPerMultiprocessor = 16;
  return problem.batch.count * problem.B.cols <= kFewPerMultiprocessor * device.multiprocessors &&
         problem.A.rows > kVec4;
}

inline constexpr int64_t kWarpsPerBlock = kMaxThreads / kWarpSize;

template <class Problem>
bool solves_by_warps(const Problem& problem, const DeviceLimits& device) {
  const int64_t n = problem.A.rows, cols = problem.B.cols;
  // A thread alone does least work, but takes n^2 steps where a warp takes n. That shows when there are too
  // few systems to hide it, or when the matrices leave room in shared memory for too few at a time.
  constexpr int64_t kLowOccupancyOrder = 31, kOrderPerExtraColumn = 8;
  const bool has_low_occupancy = n > kLowOccupancyOrder + kOrderPerExtraColumn * (cols - 1) &&
                                 !problem.batch.is_shared(problem.A.batch_strides);
  // One block takes all of an item's columns, so more than this would queue for its warps.
  return (has_few_columns(problem, device) && cols <= 2 * kWarpsPerBlock) || has_low_occupancy;
}

inline SolveKernel choose_solve_kernel(const SolveProblem& problem, const DeviceLimits& device) {
  if (problem.A.rows > routing::kLargestResidentOrder && !problem.stages_large) return SolveKernel::Streamed;
  return solves_by_warps(problem, device) ? SolveKernel::StagedByWarps : SolveKernel::StagedByThreads;
}

// Calls `run` with the problem, in slices of its right-hand sides if they are too many to stage together.
template <class Problem, class Run>
void for_each_stageable(const Problem& problem, const DeviceLimits& device, Run run) {
  const int64_t n = problem.A.rows;
  const int64_t bytes = size_of(compute_dtype(problem.dtype));
  const int64_t padded_column_bytes = n * bytes + 2 * kPackBytes;
  const auto fit = [&](int64_t cols) {
    return (n + cols) * padded_column_bytes <= device.shared_bytes_per_block;
  };
  int64_t length = lines_per_slice(n * bytes);
  // A large triangle leaves room for few blocks, which must then have more threads.
  constexpr int64_t kLongSlice = 64;
  if (n > routing::kLargestResidentOrder && fit(kLongSlice)) length = kLongSlice;
  if (has_few_columns(problem, device)) length = kWarpsPerBlock;
  if (problem.B.cols <= (fit(2 * length) ? 2 * length : length)) return run(problem);
  for_each_slicing(problem, size_of(problem.dtype), Axis::Columns, length, {&Problem::B, &Problem::out},
                   {&Problem::A}, run);
}

struct StagedSolvePlan {
  LaunchSize launch;
  int items_per_block = 0;
  bool by_warps = false;
  Staged A;
  Staged X;  // starts as B
  Transfer out;
  Access access = Access::Elements;  // to A
  Divisor cols;
};

// What else the kernel does, which decides how it keeps its operands.
struct SolveTask {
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
                                  const SolveTask& task = {}) {
  const auto [factoring_threads, both_sides, pads_to_vec4] = task;
  const bool factors = factoring_threads > 0;
  const Use a_use = factors ? Use::Overwritten : Use::Read;
  const Batch& batch = problem.batch;
  StagedSolvePlan plan;
  plan.by_warps = !both_sides && solves_by_warps(problem, device);
  const Padding a_padding{plan.by_warps || factors, !plan.by_warps || factors, pads_to_vec4};
  plan.A = plan_widened_staging(problem.A, problem.dtype, batch, a_padding, a_use, part);
  // Laid out as the result is, which is by rows unless the solve is from the right.
  const Tile x_tile =
      lay_out(problem.out, plan.A.tile.element_bytes, solution_padding(problem, plan.by_warps, both_sides),
              /*shared_by_batch=*/false);
  plan.X = mirror_alignment(x_tile, plan_converting_transfer(problem.B, problem.dtype, batch, x_tile));
  plan.out = plan_converting_transfer(problem.out, problem.dtype, batch, plan.X.tile);
  plan.access = access_to(plan.A.tile);
  plan.cols = Divisor(problem.B.cols);

  const int item_bytes = plan.A.tile.bytes_per_item() + plan.X.tile.bytes_per_item();
  // Beside a factorisation, one right-hand side is too little work to shape the block for.
  const int64_t solving_threads =
      factors && problem.B.cols == 1 ? 1 : problem.B.cols * (plan.by_warps ? kWarpSize : 1);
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

// Within a panel results pass through shared memory, many times sooner than between blocks.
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
