#pragma once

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

}  // namespace glass
