// Which kernel solves a triangular system, or that ATen does.
//
// On an H100, in float32 unless noted. The gain is the time without the special case over that with it.
//
//   special case           the call that justifies it              gain
//   solves_by_warps        trsv, 256 of order 32                    1.7
//                          trsv, 16,384 of order 64                 1.8
//   stages_large_triangle  trsm, 512 of order 96, with 32 columns   2.3
#pragma once

#include "core/gpu/slices.h"
#include "ops/triangular/problem.h"

namespace glass {

// Up to this order our kernels hold a whole triangle on chip, and so take any number of columns.
inline constexpr int64_t kLargestResidentOrder = 64;

namespace solving {

// The templates serve the Cholesky solves too, whose problems have the same members.
template <class Problem>
bool has_few_columns(const Problem& problem, const DeviceLimits& device) {
  constexpr int64_t kFewPerMultiprocessor = 16;
  return problem.batch.count * problem.B.cols <= kFewPerMultiprocessor * device.multiprocessors &&
         problem.A.rows > kVec4;
}

inline constexpr int64_t kWarpsPerBlock = gpu::kMaxThreads / kWarpSize;

// One thread for each system does the least work, but takes n^2 steps where a warp takes n. Warps win when
// the systems are few, or so large that only a few fit in shared memory at a time.
template <class Problem>
bool solves_by_warps(const Problem& problem, const DeviceLimits& device) {
  constexpr int64_t kLowOccupancyOrder = 31, kOrderPerExtraColumn = 8;
  const int64_t n = problem.A.rows, cols = problem.B.cols;
  const bool has_low_occupancy = n > kLowOccupancyOrder + kOrderPerExtraColumn * (cols - 1) &&
                                 !problem.batch.is_shared(problem.A.batch_strides);
  // One block takes all of an item's columns, so more than this would queue for its warps.
  return (has_few_columns(problem, device) && cols <= 2 * kWarpsPerBlock) || has_low_occupancy;
}

// Stages the triangles, with the right-hand sides in slices if they are too many to stage together.
template <class Problem>
Plan<Problem> select_staged(const Problem& problem, const DeviceLimits& device) {
  const int64_t n = problem.A.rows;
  const int64_t column_bytes = n * size_of(compute_dtype(problem.dtype));
  const auto fit = [&](int64_t cols) {
    return (n + cols) * (column_bytes + 2 * int64_t{kPackBytes}) <= device.shared_bytes_per_block;
  };
  int64_t length = gpu::lines_per_slice(column_bytes);
  // A large triangle leaves room for few blocks, which must then have more threads.
  constexpr int64_t kLongSlice = 64;
  if (n > kLargestResidentOrder && fit(kLongSlice)) length = kLongSlice;
  if (has_few_columns(problem, device)) length = kWarpsPerBlock;

  Plan<Problem> plan{"the triangles fit in shared memory", {}};
  const auto add = [&](const Problem& slices) {
    plan.steps.push_back(
        {slices, solves_by_warps(slices, device) ? SolveKernel::ByWarps : SolveKernel::ByThreads});
  };
  if (problem.B.cols <= (fit(2 * length) ? 2 * length : length)) {
    add(problem);
  } else {
    gpu::for_each_slicing(problem, size_of(problem.dtype), gpu::Along::Columns, length,
                          {&Problem::B, &Problem::out}, {&Problem::A}, add);
  }
  return plan;
}

// A GPU holds a larger triangle in shared memory if it fits beside a warp's columns, and if there are enough
// columns in all to keep every block busy.
inline bool stages_large_triangle(const SolveProblem& problem, const DeviceLimits& device) {
  constexpr int64_t kLargestOrder = 128, kFewestColumns = 4096, kPadding = 8;
  const int64_t n = problem.A.rows;
  return n <= kLargestOrder && problem.batch.count * problem.B.cols >= kFewestColumns &&
         (n + kWarpSize) * (n + kPadding) * size_of(compute_dtype(problem.dtype)) <=
             device.shared_bytes_per_block;
}

// A CPU holds a larger triangle in its second-level cache. LAPACK takes the matrices of a batch one by one,
// so it wins only if each system is large enough to thread. The limit is higher for several matrices, which
// our threads share out.
inline bool caches_large_triangle(const SolveProblem& problem, int64_t matrices) {
  constexpr int64_t kLargestOrder = 256, kFewestInBatch = 4;
  const int64_t n = problem.A.rows, most_solution_bytes = matrices < kFewestInBatch ? 64 << 10 : 256 << 10;
  return n <= kLargestOrder &&
         problem.B.cols <= most_solution_bytes / (n * size_of(compute_dtype(problem.dtype)));
}

}  // namespace solving

inline Plan<SolveProblem> select(const SolveProblem& problem, const DeviceLimits& device) {
  using SolvePlan = Plan<SolveProblem>;
  const int64_t columns = problem.B.cols, items = problem.batch.count;
  if (problem.A.rows <= kLargestResidentOrder) {
    if (device.is_cuda()) return solving::select_staged(problem, device);
    return SolvePlan::run(problem, SolveKernel::Cpu, "the order is at most 64");
  }

  // Streaming reads A again for each column, and for each item that shares it. These are the most of each
  // that a blocked solver does not beat.
  const int64_t most_columns = device.is_cuda() ? 4 : 2, sharing = sharing_items(problem.A, problem.batch);
  constexpr int64_t kMostSharingColumns = 15;
  if (columns <= most_columns && sharing * columns <= kMostSharingColumns) {
    return SolvePlan::run(problem, device.is_cuda() ? SolveKernel::Streamed : SolveKernel::Cpu,
                          "a large triangle with few right-hand sides is read once for each");
  }

  // Each item stages its own triangle, unless the whole batch shares one. With few columns to pay for that,
  // items that share theirs are better solved as one wide system.
  constexpr int64_t kEnoughColumns = 32;
  const bool would_restage = columns < kEnoughColumns && sharing > 1 && sharing < items;
  if (!would_restage && device.is_cuda() && solving::stages_large_triangle(problem, device))
    return solving::select_staged(problem, device);
  if (!would_restage && !device.is_cuda() && solving::caches_large_triangle(problem, items / sharing))
    return SolvePlan::run(problem, SolveKernel::CpuInLanes, "the triangle stays in the cache");
  return SolvePlan::hand_to(kAten, "a large triangle with many right-hand sides suits a blocked solver");
}

}  // namespace glass
