// Each of these sizes and launches the kernels of one file.
#pragma once

#include "ops/product/problem.h"

namespace glass::gpu {

void launch_low_latency_product(const ProductProblem& problem, CudaContext& context);
void launch_resident_gemv(const GemvProblem& problem, CudaContext& context);
void launch_gemv(const GemvProblem& problem, ProductKernel kernel, CudaContext& context);
void launch_ger(const GerProblem& problem, ProductKernel kernel, CudaContext& context);
void launch_staged_matmul(const Step<ProductProblem>& step, CudaContext& context);
void launch_batch_reduce(const ProductProblem& problem, CudaContext& context);

}  // namespace glass::gpu
