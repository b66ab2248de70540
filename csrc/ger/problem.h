#pragma once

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

void run_on_cpu(const GerProblem& problem);
void run_on_cuda(const GerProblem& problem, CudaContext& context);

}  // namespace glass
