#include "ops/lu/select.h"

#include "core/gpu/slices.h"
#include "ops/lu/cuda/plan.h"

namespace glass {
namespace {

using Kernel = LuProblem::Kernel;
using LuPlan = Plan<LuProblem>;

// A thread has the registers for a whole matrix, and so needs no shuffle or barrier.
bool fits_one_thread(const LuProblem& problem) {
  return problem.A.rows <= (problem.dtype == DType::Float64 ? 8 : 10);
}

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
                                                     : "a row fits in a lane's registers";
  // More right-hand sides than this are cut into slices, which become items of the batch.
  constexpr int64_t kFewestColumns = 8;
  const int64_t most_columns = kernel == Kernel::Cpu || kernel == Kernel::ByThreads
                                   ? std::max(round_up<int64_t>(n, kVec4), kFewestColumns)
                                   : gpu::lanes_per_item(n, kernel);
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
