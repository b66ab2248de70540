#pragma once

#include <utility>

#include "core/backend.h"
#include "core/dtype.h"
#include "core/view.h"

namespace glass {

// out = alpha * part(A) @ x + beta * y. No extent is 0.
// A strict `part` has ones on its diagonal. `out` may be `y`, or `x` when A is triangular.
struct GemvProblem {
  DType dtype{};
  Batch batch;
  View A, x, y, out;
  double alpha = 1, beta = 0;
  Triangle part = Triangle::Full;
};

void run_on_cpu(const GemvProblem& problem);
void run_on_cuda(const GemvProblem& problem, CudaContext& context);

// out = beta * A + alpha * outer(x, y) inside `keep`, and 0 outside it. No extent is 0. `out` may be `A`.
struct GerProblem {
  DType dtype{};
  Batch batch;
  View A, x, y, out;
  double alpha = 1, beta = 1;
  Triangle keep = Triangle::Full;
};

inline GerProblem transposed(GerProblem problem) {
  std::swap(problem.x, problem.y);
  problem.A = problem.A.transposed();
  problem.out = problem.out.transposed();
  problem.keep = transposed(problem.keep);
  return problem;
}

inline constexpr int kFewestGradientPacks = 4;

// of_x = alpha * G @ y and of_y = alpha * G.T @ x. G's rows are at least that many aligned packs.
// CUDA only, and not in 16 bits.
struct GerGradientsProblem {
  DType dtype{};
  Batch batch;
  View G, x, y, of_x, of_y;
  double alpha = 1;
};

void run_on_cuda(const GerGradientsProblem& problem, CudaContext& context);
void run_on_cpu(const GerProblem& problem);
void run_on_cuda(const GerProblem& problem, CudaContext& context);

inline constexpr int kMaxResidentColumns = 8;
inline constexpr int64_t kMaxMatmulExtent = 64;

// out = alpha * sum(A @ B) + beta * C inside `keep`, and 0 outside it; the sum is over `batch.terms`.
// Every extent is between 1 and kMaxMatmulExtent, except that on CUDA one extent of a product of one term may
// be longer, as routing.h allows. There is no C when there is more than one term.
struct MatmulProblem {
  DType dtype{};
  Batch batch;
  View A, B, C, out;
  double alpha = 1, beta = 0;
  Triangle keep = Triangle::Full;
};

void run_on_cpu(const MatmulProblem& problem);
void run_on_cuda(const MatmulProblem& problem, CudaContext& context);

}  // namespace glass
