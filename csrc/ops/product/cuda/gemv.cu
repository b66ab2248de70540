#include "glass/detail/gemv_staged.cuh"
#include "ops/product/cuda/gemv_columns.cuh"
#include "ops/product/cuda/gemv_rows.cuh"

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
void launch_typed(const GemvProblem& problem, ProductKernel kernel, CudaContext& context) {
  if (kernel == ProductKernel::GemvStaged) {
    const StagedGemvPlan plan = plan_staged_gemv(problem, context.device);
    return launch(named<gemv_staged_kernel<T, kTriangular>>(), plan.launch, context, problem, plan);
  }
  const BatchSource<T> source{problem};
  const bool overwrites_x = problem.out.data == problem.x.data;
  if (kernel == ProductKernel::GemvRows)
    return launch_gemv_rows<kTriangular>(source, gemv_shape(problem), overwrites_x, context);
  launch_gemv_columns<kTriangular>(source, gemv_shape(problem), problem.dtype, overwrites_x, context);
}

}  // namespace

void launch_gemv(const GemvProblem& problem, ProductKernel kernel, CudaContext& context) {
  with_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    problem.part == Triangle::Full ? launch_typed<T, false>(problem, kernel, context)
                                   : launch_typed<T, true>(problem, kernel, context);
  });
}

}  // namespace glass::gpu
