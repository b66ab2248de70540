#pragma once

#include "core/backend.h"
#include "core/dtype.h"
#include "core/view.h"

namespace glass {

inline constexpr int64_t kMaxMatmulExtent = 64;

// out = alpha * sum(A @ B) + beta * C inside `keep`, and 0 outside it; the sum is over `batch.terms`.
// Every extent is between 1 and kMaxMatmulExtent, except that on CUDA one extent of a product of one term may
// be longer, as matmul/routing.h allows. There is no C when there is more than one term.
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
