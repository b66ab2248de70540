#include "cholesky/factorization.cuh"
#include "cholesky/plan.h"

namespace glass::gpu {
namespace {

template <class T>
GLASS_DEVICE int first_failed_minor(const SharedMatrix<T>& L, int n) {
  if (L(n - 1, n - 1) > T(0)) return 0;
  int order = 1;
  while (L(order - 1, order - 1) > T(0)) ++order;
  return order;
}

template <class Stored>
__global__ void __launch_bounds__(kMaxThreads, sizeof(Stored) == 8 ? 2 : 3)
    cholesky_kernel(const __grid_constant__ Batch batch, const __grid_constant__ CholeskyPlan plan,
                    const __grid_constant__ View info) {
  using T = Compute<Stored>;
  follow_previous_kernel();
  const ItemRun run = items_of_block(batch.count, plan.items_per_block);
  const int n = plan.A.tile.rows;
  const SharedItems<T> A = stage_widened<Stored>(plan.A, batch, run);
  finish_staging();
  factor_staged</*kAnyLayout=*/true>(A, plan.access, n, run.count, plan.teams);
  for (int item = threadIdx.x; item < run.count; item += blockDim.x) {
    *info.item<int32_t>(batch, run.first + item) = first_failed_minor(A[item], n);
  }
  unstage_narrowed<Stored>(A, plan.L, batch, run);
}

}  // namespace
}  // namespace glass::gpu

void glass::run_on_cuda(const CholeskyProblem& problem, CudaContext& context) {
  const gpu::CholeskyPlan plan = gpu::plan_cholesky(problem, context.device);
  gpu::with_stored_type(problem.dtype, [&](auto tag) {
    gpu::launch(gpu::cholesky_kernel<typename decltype(tag)::type>, plan.launch, context, problem.batch, plan,
                problem.info);
  });
}
