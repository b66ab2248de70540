#include "ops/product/cuda/gemv_columns.cuh"
#include "ops/product/cuda/gemv_rows.cuh"
#include "ops/product/cuda/gemv_staged.cuh"

namespace glass::gpu {
namespace {

template <class T>
GLASS_DEVICE void store_result(const GemvProblem& problem, uint32_t item, int64_t row, Compute<T> sum) {
  Compute<T> value = static_cast<Compute<T>>(problem.alpha) * sum;
  if (problem.y.data != nullptr) {
    value += static_cast<Compute<T>>(problem.beta) *
             widen(problem.y.item<T>(problem.batch, item)[row * problem.y.row_stride]);
  }
  problem.out.item<T>(problem.batch, item)[row * problem.out.row_stride] = convert<T>(value);
}

template <class T, bool kTriangular>
__global__ void __launch_bounds__(kMaxThreads)
    gemv_staged_kernel(const __grid_constant__ GemvProblem problem,
                       const __grid_constant__ StagedGemvPlan plan) {
  sync_dependent_launch();
  const ItemRun run = items_of_block(problem.batch.count, plan.items_per_block);
  const SharedItems<T> A = stage<T>(plan.A, problem.batch, run);
  const SharedItems<T> x = stage<T>(plan.x, problem.batch, run);
  finish_staging();
  const Triangle part = kTriangular ? problem.part : Triangle::Full;
  with_row_product<T>(plan.A.tile.cols, part, plan.in_packs, [&](auto product) {
#pragma unroll 1
    for (uint32_t index = threadIdx.x; index < run.count * plan.rows.value(); index += blockDim.x) {
      const auto [item, row] = plan.rows.divide(index);
      Compute<T> sum = product(A[item], x[item].data, row);
      if (is_strict(part)) sum += widen(x[item].data[row]);
      store_result<T>(problem, run.first + item, row, sum);
    }
  });
}

template <class T>
struct BatchSource {
  using Element = T;
  GemvProblem problem;

  GLASS_DEVICE GemvOperands<T> operands(uint32_t item) const {
    return {problem.A.item<T>(problem.batch, item), problem.x.item<T>(problem.batch, item)};
  }

  GLASS_DEVICE void store(uint32_t item, int64_t row, Compute<T> sum) const {
    if (is_strict(problem.part))
      sum += widen(problem.x.item<T>(problem.batch, item)[row * problem.x.row_stride]);
    store_result<T>(problem, item, row, sum);
  }
};

template <class T, bool kTriangular>
void launch_staged(const GemvProblem& problem, CudaContext& context) {
  const StagedGemvPlan plan = plan_staged_gemv(problem, context.device);
  launch(gemv_staged_kernel<T, kTriangular>, plan.launch, context, problem, plan);
}

template <class T, bool kTriangular>
void launch_gemv(const GemvProblem& problem, CudaContext& context) {
  const GemvShape shape = gemv_shape(problem);
  const bool overwrites_x = problem.out.data == problem.x.data;
  switch (choose_gemv_kernel(problem, context.device)) {
    case GemvKernel::LowLatency:
      return launch_low_latency_product(low_latency_product(problem), problem.dtype, context);
    case GemvKernel::Resident:
      return launch_resident_gemv(problem, context);
    case GemvKernel::Staged:
      return launch_staged<T, kTriangular>(problem, context);
    case GemvKernel::StagedSlices:
      return for_each_slice(problem,
                            [&](const GemvProblem& slices) { launch_staged<T, false>(slices, context); });
    case GemvKernel::Rows:
      return launch_gemv_rows<kTriangular>(BatchSource<T>{problem}, shape, overwrites_x, context);
    case GemvKernel::Columns:
      return launch_gemv_columns<kTriangular>(BatchSource<T>{problem}, shape, problem.dtype, overwrites_x,
                                              context);
  }
}

}  // namespace
}  // namespace glass::gpu

void glass::run_on_cuda(const GemvProblem& problem, CudaContext& context) {
  gpu::with_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    problem.part == Triangle::Full ? gpu::launch_gemv<T, false>(problem, context)
                                   : gpu::launch_gemv<T, true>(problem, context);
  });
}
