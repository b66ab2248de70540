// The launchers of the matmul kernels. `first_row` is the row of the whole result at which the problem
// starts.
#pragma once

#include "ops/product/cuda/matmul_plan.h"

namespace glass::gpu {

void launch_staged_matmul(MatmulKernel kernel, const MatmulProblem& problem, const StagedMatmulPlan& plan,
                          int first_row, CudaContext& context);
void launch_batch_reduce(const MatmulProblem& problem, const BatchReducePlan& plan, int first_row,
                         CudaContext& context);

}  // namespace glass::gpu
