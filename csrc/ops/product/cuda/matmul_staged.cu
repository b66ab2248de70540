// Products whose factors, every term of them, fit in shared memory at once.
#include "ops/product/cuda/matmul_block.cuh"
#include "ops/product/cuda/mma_float64.cuh"

namespace glass::gpu {
namespace {

// Turns a sum into an element of the result, which holds C's element if there is a C.
template <class T>
struct Finisher {
  Compute<T> alpha, beta;
  bool has_addend;
  Triangle keep;
  int first_row;

  // Most products are plain, and skip the tests for each element.
  template <class Body>
  GLASS_DEVICE void with_finish(Body body) const {
    if (!has_addend && keep == Triangle::Full) {
      body([&](T& element, int, int, Compute<T> sum) { element = convert<T>(alpha * sum); });
    } else {
      body([&](T& element, int row, int col, Compute<T> sum) {
        const Compute<T> value = has_addend ? alpha * sum + beta * widen(element) : alpha * sum;
        element = convert<T>(contains(keep, first_row + row, col) ? value : Compute<T>(0));
      });
    }
  }
};

template <class T>
struct StagedProducts {
  SharedItems<T> A, B, results;
  int count, terms;
  Finisher<T> finisher;
};

template <int kRows>
struct ByThreads {
  static constexpr bool kLean = kRows == kVec4;

  template <class T>
  GLASS_DEVICE static void multiply(const StagedProducts<T>& products, const StagedMatmulPlan& plan) {
    const Factors& factors = plan.factors;
    const bool in_vec4 = plan.result_in_vec4 && factors.b_access == Access::ColumnVec4;
    for (uint32_t task = threadIdx.x; task < products.count * factors.blocks_per_result.value();
         task += blockDim.x) {
      const auto [item, index] = factors.blocks_per_result.divide(task);
      ProductBlock<T, kRows> block(factors, index);
      block.add_terms(factors, products.A, products.B, item * products.terms, (item + 1) * products.terms, 1);
      const SharedMatrix<T> result = products.results[item];
      products.finisher.with_finish([&](auto finish) {
        if (!in_vec4) {
          block.for_each_element(
              factors, [&](int row, int col, Compute<T> sum) { finish(result(row, col), row, col, sum); });
          return;
        }
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          if (block.rows[i] >= factors.A.tile.rows) break;
          T* target = &result(block.rows[i], block.cols.first);
          auto vec4 = products.finisher.has_addend ? Pack<T, kVec4>::load(target) : Pack<T, kVec4>{};
#pragma unroll
          for (int j = 0; j < kVec4; ++j)
            finish(vec4[j], block.rows[i], block.cols.first + j, block.sums[i][j]);
          vec4.store(target);
        }
      });
    }
  }
};

struct ByTensorCores {
  static constexpr bool kLean = true;

  template <class T>
  GLASS_DEVICE static void multiply(const StagedProducts<T>& products, const StagedMatmulPlan& plan) {
    const Factors& factors = plan.factors;
    const uint32_t tasks = products.count * factors.blocks_per_result.value();
    for (uint32_t task = threadIdx.x / kWarpSize; task < tasks; task += blockDim.x / kWarpSize) {
      const auto [item, index] = factors.blocks_per_result.divide(task);
      WarpBlock<T> block(factors, index);
      block.add_terms(factors, products.A, products.B, item * products.terms, (item + 1) * products.terms, 1);
      const SharedMatrix<T> result = products.results[item];
      products.finisher.with_finish([&](auto finish) {
        block.for_each_element(
            factors, [&](int row, int col, Compute<T> sum) { finish(result(row, col), row, col, sum); });
      });
    }
  }
};

template <class T, class Strategy>
__global__ void __launch_bounds__(kMaxThreads, (sizeof(T) < 8 && Strategy::kLean ? 3 : 2))
    matmul_staged_kernel(const __grid_constant__ Batch batch, const __grid_constant__ StagedMatmulPlan plan,
                         const Finisher<T> finisher) {
  sync_dependent_launch();
  const ItemRun run = items_of_block(plan.results.count, plan.results_per_block);
  const int terms = batch.terms;
  const ItemRun factor_run{run.first * terms, run.count * terms};
  const StagedProducts<T> products{stage<T>(plan.factors.A, batch, factor_run),
                                   stage<T>(plan.factors.B, batch, factor_run),
                                   reserve<T>(plan.result, run),
                                   run.count,
                                   terms,
                                   finisher};
  if (finisher.has_addend)
    start_copying(plan.result.transfer, plan.results, run, products.results.first.data);
  finish_staging();
  Strategy::multiply(products, plan);
  unstage(products.results, plan.out, plan.results, run);
}

}  // namespace

void launch_staged_matmul(const Step<ProductProblem>& problem, CudaContext& context) {
  const StagedMatmulPlan plan = plan_staged_matmul(problem, plan_factors(problem), context.device);
  with_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    const Finisher<T> finisher{static_cast<Compute<T>>(problem.alpha), static_cast<Compute<T>>(problem.beta),
                               problem.C.data != nullptr, problem.keep, problem.first_row};
    auto function = named<matmul_staged_kernel<T, ByThreads<kVec4>>>();
    if constexpr (sizeof(T) <= 4) {
      if (problem.kernel == ProductKernel::Tiles8x4)
        function = named<matmul_staged_kernel<T, ByThreads<2 * kVec4>>>();
    }
    if constexpr (sizeof(T) != 4) {
      if (problem.kernel == ProductKernel::TensorCores)
        function = named<matmul_staged_kernel<T, ByTensorCores>>();
    }
    launch(function, plan.launch, context, problem.batch, plan, finisher);
  });
}

}  // namespace glass::gpu
