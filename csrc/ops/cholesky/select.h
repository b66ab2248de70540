// Which factorisations stay on our kernels, and which solves and gradients have a kernel of their own.
//
// On an H100, in float32 unless noted. The gain is the time without the special case over that with it.
//
//   special case     the call that justifies it                       gain
//   stages_gradient  cholesky, forward and backward, 2^20 of order 6   2.7
//   solving first    cholesky_solve, forward and backward, order 6     1.3
#pragma once

#include <algorithm>

#include "ops/cholesky/problem.h"
#include "ops/triangular/select.h"

namespace glass {

inline Plan<CholeskyProblem> select(const CholeskyProblem& problem, const DeviceLimits& device) {
  using FactorPlan = Plan<CholeskyProblem>;
  const auto run = [&](const char* reason) { return FactorPlan::run(problem, OnlyKernel::Own, reason); };
  const int64_t n = problem.A.rows, matrices = problem.batch.count / sharing_items(problem.A, problem.batch);
  if (!device.is_cuda()) {
    // The CPU backend threads only across a batch, so it keeps the larger matrices only if there are several.
    constexpr int64_t kLargestAlone = 256, kLargestInBatch = 512, kFewestInBatch = 4;
    if (n <= (matrices < kFewestInBatch ? kLargestAlone : kLargestInBatch))
      return run("a matrix stays in the second-level cache");
    return FactorPlan::hand_to(kAten, "the matrices are large enough for LAPACK to block");
  }
  // Our kernel beats cuSOLVER on any batch. But it has one multiprocessor for a single matrix, which a large
  // one outgrows.
  constexpr int kMostBytesOfOneMatrix = 112 << 10;
  const int most_bytes = matrices == 1 ? std::min(kMostBytesOfOneMatrix, device.shared_bytes_per_block)
                                       : device.shared_bytes_per_block;
  const int64_t padded = problem.dtype == DType::Float32 ? round_up<int64_t>(n, kVec4) : n;
  if (n <= gpu::kMaxThreads &&
      (padded + 1) * (padded + kVec4) * size_of(compute_dtype(problem.dtype)) <= most_bytes)
    return run("the matrices fit in shared memory");
  return FactorPlan::hand_to(kAten, "a matrix is too large for one block");
}

inline Plan<NanPivotsProblem> select(const NanPivotsProblem& problem, const DeviceLimits& /*device*/) {
  return Plan<NanPivotsProblem>::run(problem, OnlyKernel::Own,
                                     "cuSOLVER does not report a pivot that is NaN");
}

inline Plan<CholeskySolveProblem> select(const CholeskySolveProblem& problem, const DeviceLimits& device) {
  using SolvePlan = Plan<CholeskySolveProblem>;
  if (problem.A.rows > kLargestResidentOrder)
    return SolvePlan::hand_to(kOtherOperators, "above order 64, the two triangular solves run apart");
  if (device.is_cuda()) return solving::select_staged(problem, device);
  return SolvePlan::run(problem, SolveKernel::Cpu, "the order is at most 64");
}

// A gradient's own kernel holds two matrices in shared memory, which they must fit on any GPU.
inline bool stages_gradient(int64_t order, DType dtype, const DeviceLimits& device) {
  return device.is_cuda() && order <= (dtype == DType::Float64 ? 48 : kLargestResidentOrder);
}

inline Plan<CholeskyGradientProblem> select(const CholeskyGradientProblem& problem,
                                            const DeviceLimits& device) {
  using GradientPlan = Plan<CholeskyGradientProblem>;
  if (stages_gradient(problem.A.rows, problem.dtype, device))
    return GradientPlan::run(problem, OnlyKernel::Own, "the factor and its gradient fit in shared memory");
  return GradientPlan::hand_to(kOtherOperators, "the gradient is a product and two triangular solves");
}

inline Plan<FactorGradientProblem> select(const FactorGradientProblem& problem, const DeviceLimits& device) {
  using GradientPlan = Plan<FactorGradientProblem>;
  const int64_t n = problem.L.rows, columns = problem.P.cols;
  // Above the order that fits in registers, the kernel loses to separate products beyond a few columns.
  const int64_t most_columns = n <= kMaxRegisterGradientOrder ? 32 : 2;
  const bool fits = stages_gradient(n, problem.dtype, device) && columns > 0 && columns <= most_columns;
  if (problem.solved.data == nullptr) {
    if (fits) return GradientPlan::run(problem, OnlyKernel::Own, "the factor has few right-hand sides");
    return GradientPlan::hand_to(kOtherOperators, "the gradient is two products");
  }
  // One thread solves each right-hand side, so a larger order would keep the others waiting.
  if (fits && n <= kMaxSolvingGradientOrder)
    return GradientPlan::run(problem, OnlyKernel::Own, "both gradients come from one pass over the factor");
  return GradientPlan::hand_to(kOtherOperators, "the solve and the factor's gradient run apart");
}

}  // namespace glass
