#pragma once

#include "ops/triangular/problem.h"

namespace glass {

// L = the lower Cholesky factor of A, with zeros above it. Only A's lower triangle is read. Its order is
// at least 1. `info` holds an int32 for each item: 0, or the order of
// the first leading minor that is not positive definite.
struct CholeskyProblem {
  using Kernel = OnlyKernel;

  DType dtype{};
  Batch batch;
  View A, L, info;
};

// Completes the `info` of cuSOLVER's factor L, which does not report a pivot that is NaN. CUDA only, and not
// in 16 bits.
struct NanPivotsProblem {
  using Kernel = OnlyKernel;

  DType dtype{};
  Batch batch;
  View L, info;
};

// Solves L @ L.T @ out = B, where L is A's lower triangle if `factored`, and else A's Cholesky factor; an
// item that has none gets NaN. No extent is 0.
struct CholeskySolveProblem {
  using Kernel = SolveKernel;

  DType dtype{};
  Batch batch;
  View A, B, out;
  bool factored = true;
};

// The gradient of L @ L.T, given the lower triangles of L, as A, and of its gradient, as B. CUDA only.
struct CholeskyGradientProblem {
  using Kernel = OnlyKernel;

  DType dtype{};
  Batch batch;
  View A, B, out;
};

// Up to this order a thread keeps a column of the next problem's result in registers.
inline constexpr int kMaxRegisterGradientOrder = 16;
// Up to this one it can solve first.
inline constexpr int kMaxSolvingGradientOrder = 8;

// out = -tril((P @ Q.T + Q @ P.T) @ tril(L)). CUDA only. If there is a `solved`, P is first replaced by the
// solution of L @ L.T @ X = P, which is also written there.
struct FactorGradientProblem {
  using Kernel = OnlyKernel;

  DType dtype{};
  Batch batch;
  View L, P, Q, out, solved = {};
};

template <>
inline constexpr bool kHasCpuBackend<NanPivotsProblem> = false;
template <>
inline constexpr bool kHasCpuBackend<CholeskyGradientProblem> = false;
template <>
inline constexpr bool kHasCpuBackend<FactorGradientProblem> = false;

void run_on_cuda(const NanPivotsProblem& problem, CudaContext& context);
void run_on_cuda(const CholeskyGradientProblem& problem, CudaContext& context);
void run_on_cuda(const FactorGradientProblem& problem, CudaContext& context);
void run_on_cpu(const CholeskyProblem& problem);
void run_on_cuda(const CholeskyProblem& problem, CudaContext& context);
void run_on_cpu(const CholeskySolveProblem& problem);
void run_on_cuda(const Step<CholeskySolveProblem>& step, CudaContext& context);

}  // namespace glass
