#include "ops/cholesky/cuda/factorization.cuh"
#include "ops/cholesky/cuda/plan.h"

namespace glass::gpu {
namespace {

// A failure spreads to every later pivot, so the last one tells whether there was any.
template <class Pivot>
GLASS_DEVICE int first_failed_minor(int n, Pivot pivot) {
  if (pivot(n - 1) > 0) return 0;
  int order = 1;
  while (pivot(order - 1) > 0) ++order;
  return order;
}

template <class Stored>
__global__ void __launch_bounds__(kMaxThreads, sizeof(Stored) == 8 ? 2 : 3)
    cholesky_kernel(const __grid_constant__ Batch batch, const __grid_constant__ CholeskyPlan plan,
                    const __grid_constant__ View info) {
  using T = Compute<Stored>;
  sync_dependent_launch();
  const ItemRun run = items_of_block(batch.count, plan.items_per_block);
  const int n = plan.A.tile.rows;
  const SharedItems<T> A = stage_widened<Stored>(plan.A, batch, run);
  finish_staging();
  factor_staged(A, n, run.count, plan.teams);
  for (int item = threadIdx.x; item < run.count; item += blockDim.x) {
    *info.item<int32_t>(batch, run.first + item) =
        first_failed_minor(n, [&](int i) { return A[item](i, i); });
  }
  unstage_narrowed<Stored>(A, plan.L, batch, run);
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    nan_pivots_kernel(const __grid_constant__ NanPivotsProblem problem) {
  sync_dependent_launch();
  const auto& [dtype, batch, L, info] = problem;
  const uint32_t item = blockIdx.x * blockDim.x + threadIdx.x;
  if (item >= batch.count) return;
  const T* corner = L.item<T>(batch, item);
  const int64_t step = L.row_stride + L.col_stride;
  int32_t& order = *info.item<int32_t>(batch, item);
  if (order == 0) order = first_failed_minor(L.rows, [&](int i) { return corner[i * step]; });
}

}  // namespace
}  // namespace glass::gpu

void glass::run_on_cuda(const NanPivotsProblem& problem, CudaContext& context) {
  gpu::launch(problem.dtype == DType::Float64 ? gpu::named<gpu::nan_pivots_kernel<double>>()
                                              : gpu::named<gpu::nan_pivots_kernel<float>>(),
              {ceil_div<int64_t>(problem.batch.count, gpu::kMaxThreads), gpu::kMaxThreads, 0}, context,
              problem);
}

void glass::run_on_cuda(const CholeskyProblem& problem, CudaContext& context) {
  const gpu::CholeskyPlan plan = gpu::plan_cholesky(problem, context.device);
  gpu::with_stored_type(problem.dtype, [&](auto tag) {
    gpu::launch(gpu::named<gpu::cholesky_kernel<typename decltype(tag)::type>>(), plan.launch, context,
                problem.batch, plan, problem.info);
  });
}
