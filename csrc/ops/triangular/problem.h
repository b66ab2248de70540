#pragma once

#include "core/backend.h"
#include "core/dtype.h"
#include "core/view.h"

namespace glass {

// Solves part(A) @ out = B. No extent is 0. A strict `part` has ones on its diagonal. `out` may be `B`.
// Any size works, but above 64 rows A is read once for each column of B, unless `stages_large` is set.
struct SolveProblem {
  DType dtype{};
  Batch batch;
  View A, B, out;
  Triangle part = Triangle::Lower;
  bool stages_large = false;  // see routing::choose_solver
};

void run_on_cpu(const SolveProblem& problem);
void run_on_cuda(const SolveProblem& problem, CudaContext& context);

}  // namespace glass
