// What the special cases gain on an H200, as time over the floor for solve, inv and det in float32:
//
//   fits_one_thread   order 8    1.1  1.0  1.0   by tiles         5.7  3.9  6.0
//                     order 12   1.5  1.4  1.6                    3.6  2.5  3.6
//   wastes_lanes      order 17   3.1  2.5  2.9   by whole warps   4.9  3.6  4.8
//                     order 20   3.6  2.6  3.2                    4.4  3.2  4.2
#include "ops/lu/select.h"

#include "core/gpu/slices.h"
#include "ops/lu/cuda/plan.h"

namespace glass {
namespace {

using Kernel = LuProblem::Kernel;
using LuPlan = Plan<LuProblem>;

// A thread has the registers for a whole matrix, and so needs no shuffle or barrier.
bool fits_one_thread(const LuProblem& problem) {
  return problem.A.rows <= (problem.dtype == DType::Float64 ? 10 : 14);
}

// Just above order 16, a lane for each row leaves nearly half of a warp idle.
bool wastes_lanes(int64_t order) { return order > kWarpSize / 2 && order <= 22; }

// With a lane for each of so few right-hand sides, most of a tile would be idle.
bool has_few_columns(const LuProblem& problem) {
  constexpr int64_t kFewColumns = 2;
  return reads_B(problem.task) && problem.B.cols <= kFewColumns;
}

// Factoring a tiny matrix again for each item costs less than another launch.
bool factors_apart(int64_t order, int64_t sharing_items) {
  constexpr int64_t kSmallestOrder = 5, kFewestItems = 4;
  return order >= kSmallestOrder && sharing_items >= kFewestItems;
}

Kernel kernel_for(const LuProblem& problem, const DeviceLimits& device) {
  if (!device.is_cuda()) return Kernel::Cpu;
  if (fits_one_thread(problem)) return Kernel::ByThreads;
  if (wastes_lanes(problem.A.rows)) return Kernel::ByNarrowTiles;
  return has_few_columns(problem) ? Kernel::ByTilesOfRows : Kernel::ByTiles;
}

}  // namespace

Plan<LuProblem> select(const LuProblem& problem, const DeviceLimits& device) {
  const int64_t n = problem.A.rows;
  const Kernel kernel = kernel_for(problem, device);
  if (problem.task == LuTask::Sandwich && kernel != Kernel::ByThreads)
    return LuPlan::hand_to(kOtherOperators, "the derivative of an inverse is two products");
  if (n > kMaxLuOrder && problem.task == LuTask::InvertCholesky)
    return LuPlan::hand_to(kOtherOperators, "above order 32, the inverse is a solve for the identity");
  if (n > kMaxLuOrder || n != problem.A.cols)
    return LuPlan::hand_to(kAten, "the matrix is not square, or is over order 32");
  if (problem.task == LuTask::Solve && factors_apart(n, sharing_items(problem.A, problem.batch)))
    return LuPlan::hand_to(kOtherOperators, "many items share a matrix, which is therefore factored once");

  const char* reason = kernel == Kernel::Cpu         ? "the order is at most 32"
                       : kernel == Kernel::ByThreads ? "a matrix fits in a thread's registers"
                                                     : "a matrix fits in a tile's registers";
  // More right-hand sides than this are cut into slices, which become items of the batch.
  constexpr int64_t kFewestColumns = 8;
  const int64_t most_columns =
      std::max<int64_t>({round_up<int64_t>(n, kVec4), kFewestColumns,
                         kernel == Kernel::Cpu ? 1 : gpu::lanes_per_item(n, kernel)});
  if (!reads_B(problem.task) || problem.B.cols <= most_columns) return LuPlan::run(problem, kernel, reason);
  using P = LuProblem;
  LuPlan plan{reason, {}};
  gpu::for_each_slicing(problem, size_of(problem.dtype), gpu::Along::Columns, most_columns, {&P::B, &P::out},
                        {&P::A, &P::pivots, &P::info}, [&](const P& slices) {
                          plan.steps.push_back({slices, kernel});
                        });
  return plan;
}

}  // namespace glass
