#pragma once

#include <utility>

#include "core/backend.h"
#include "core/dtype.h"
#include "core/view.h"

namespace glass {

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

}  // namespace glass
