#pragma once

#include <utility>

#include "core/plan.h"

namespace glass {

enum class ProductKernel : uint8_t {
  CpuGemv,
  CpuGer,
  CpuMatmul,
  LowLatency,    // a thread for each element of the result, straight from global memory
  GemvStaged,    // small matrices, through shared memory, with a thread for each row
  GemvResident,  // small matrices in registers, each for many vectors
  GemvRows,      // row-major, straight from global memory, with a team of threads along each row
  GemvColumns,   // column-major, likewise, with threads down the columns
  GerStaged,     // small results, built in shared memory and written out in packs
  GerDense,      // a result without gaps, with a thread for each pack of it, wherever its rows end
  GerPacks,      // straight to global memory, with a thread for a pack of each of a few rows
  GerElements,   // the same with single elements, for rows that are not aligned
  Tiles4x4,      // staged, with a thread for each 4 x 4 register tile of a result
  Tiles8x4,      // the same with 8 x 4 tiles, which read shared memory a quarter less
  TensorCores,   // staged, with a warp for each 16 x 16 block of a 16-bit or float64 result
  BatchReduce,   // blocks share out the many terms of one result
};

// out = alpha * sum(part(A) @ B) + beta * C inside `keep`, and 0 outside it; the sum is over `batch.terms`.
// No extent is 0. `out` may be `C`, and there is no C when there is more than one term.
struct ProductProblem {
  using Kernel = ProductKernel;

  DType dtype{};
  Batch batch;
  View A, B, C, out;
  double alpha = 1, beta = 0;
  Triangle keep = Triangle::Full;
  // If A is a triangle, B is a vector, and may be `out`. A strict one has ones on its diagonal.
  Triangle part = Triangle::Full;
  bool has_all_terms = true;  // false if the sums are too long for one launch
  int first_row = 0;          // of the whole result, to which `keep` refers, if this is a slice of it
};

// out.T = B.T @ A.T
inline ProductProblem transposed(ProductProblem problem) {
  std::swap(problem.A, problem.B);
  for (View* view : {&problem.A, &problem.B, &problem.C, &problem.out}) *view = view->transposed();
  problem.keep = transposed(problem.keep);
  return problem;
}

// A product whose result is a vector, under the names of BLAS.
struct GemvProblem {
  DType dtype{};
  Batch batch;
  View A, x, y, out;
  double alpha = 1, beta = 0;
  Triangle part = Triangle::Full;
};

inline GemvProblem as_gemv(const ProductProblem& p) {
  return {p.dtype, p.batch, p.A, p.B, p.C, p.out, p.alpha, p.beta, p.part};
}

// A product whose inner extent is 1, under the names of BLAS: out = beta * A + alpha * outer(x, y).
struct GerProblem {
  DType dtype{};
  Batch batch;
  View A, x, y, out;
  double alpha = 1, beta = 1;
  Triangle keep = Triangle::Full;
};

inline GerProblem as_ger(const ProductProblem& p) {
  return {p.dtype, p.batch, p.C, p.A, p.B.transposed(), p.out, p.alpha, p.beta, p.keep};
}

void gemv_on_cpu(const GemvProblem& problem);
void ger_on_cpu(const GerProblem& problem);
void matmul_on_cpu(const ProductProblem& problem);

inline void run_on_cpu(const Step<ProductProblem>& step) {
  if (step.kernel == ProductKernel::CpuGemv) return gemv_on_cpu(as_gemv(step));
  return step.kernel == ProductKernel::CpuGer ? ger_on_cpu(as_ger(step)) : matmul_on_cpu(step);
}

void run_on_cuda(const Step<ProductProblem>& step, CudaContext& context);

// of_x = alpha * G @ y and of_y = alpha * G.T @ x. No extent is 0.
struct GerGradientsProblem {
  using Kernel = OnlyKernel;

  DType dtype{};
  Batch batch;
  View G, x, y, of_x, of_y;
  double alpha = 1;
};

template <>
inline constexpr bool kHasCpuBackend<GerGradientsProblem> = false;

void run_on_cuda(const GerGradientsProblem& problem, CudaContext& context);

// What the kernels can hold.
inline constexpr int kMaxResidentColumns = 8;
inline constexpr int64_t kMaxMatmulExtent = 64;

}  // namespace glass
