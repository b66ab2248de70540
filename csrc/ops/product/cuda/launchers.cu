#include "ops/product/cuda/launchers.h"

void glass::run_on_cuda(const Step<ProductProblem>& step, CudaContext& context) {
  using Kernel = ProductKernel;
  switch (step.kernel) {
    case Kernel::LowLatency:
      return gpu::launch_low_latency_product(step, context);
    case Kernel::GemvResident:
      return gpu::launch_resident_gemv(as_gemv(step), context);
    case Kernel::GemvStaged:
    case Kernel::GemvRows:
    case Kernel::GemvColumns:
      return gpu::launch_gemv(as_gemv(step), step.kernel, context);
    case Kernel::GerStaged:
    case Kernel::GerDense:
    case Kernel::GerPacks:
    case Kernel::GerElements:
      return gpu::launch_ger(as_ger(step), step.kernel, context);
    case Kernel::BatchReduce:
      return gpu::launch_batch_reduce(step, context);
    default:
      return gpu::launch_staged_matmul(step, context);
  }
}
