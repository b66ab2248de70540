#include "ops/product/cuda/matmul_kernels.h"

namespace glass::gpu {
namespace {

MatmulProblem rows_of(MatmulProblem problem, int64_t first, int64_t count) {
  for (View* view : {&problem.A, &problem.C, &problem.out}) {
    view->rows = count;
    if (view->data)
      view->data = static_cast<char*>(view->data) + first * view->row_stride * size_of(problem.dtype);
  }
  return problem;
}

void launch_matmul(const MatmulProblem& problem, int first_row, CudaContext& context) {
  const auto fits = [&](const LaunchSize& size) {
    return size.shared_bytes <= context.device.shared_bytes_per_block;
  };
  const Factors factors = plan_factors(problem);
  const MatmulKernel kernel = choose_matmul_kernel(problem, factors, context.device);
  if (kernel == MatmulKernel::BatchReduce) {
    const BatchReducePlan plan = plan_batch_reduce(problem, factors, context.device);
    if (fits(plan.launch)) return launch_batch_reduce(problem, plan, first_row, context);
  } else {
    const StagedMatmulPlan plan = plan_staged_matmul(problem, kernel, factors, context.device);
    if (fits(plan.launch)) return launch_staged_matmul(kernel, problem, plan, first_row, context);
  }
  // The largest float64 products need more shared memory than some GPUs have.
  const auto half = static_cast<int>(problem.out.rows / 2);
  launch_matmul(rows_of(problem, 0, half), first_row, context);
  launch_matmul(rows_of(problem, half, problem.out.rows - half), first_row + half, context);
}

}  // namespace
}  // namespace glass::gpu

void glass::run_on_cuda(const MatmulProblem& problem, CudaContext& context) {
  if (gpu::is_latency_bound(problem, context.device))
    return gpu::launch_low_latency_product(gpu::low_latency_product(problem), problem.dtype, context);
  gpu::for_each_slice(problem, [&](const MatmulProblem& part) { gpu::launch_matmul(part, 0, context); });
}
