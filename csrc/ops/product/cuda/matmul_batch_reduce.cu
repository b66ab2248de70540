// Long sums of small products, such as the gradient of a matrix that a whole batch shares.
#include "core/gpu/reduction.cuh"
#include "ops/product/cuda/matmul_block.cuh"

namespace glass::gpu {
namespace {

// Finishes element `index` of all results laid end to end.
template <class T>
struct StoreResult {
  ProductProblem problem;
  WideDivisor elements;
  Divisor cols;

  GLASS_DEVICE void operator()(int64_t index, Compute<T> sum) const {
    const auto [result, element] = elements.divide(index);
    const auto [row, col] = cols.divide(element);
    const View& out = problem.out;
    const bool kept = contains(problem.keep, problem.first_row + row, col);
    out.item<T>(problem.batch, result * problem.batch.terms)[row * out.row_stride + col * out.col_stride] =
        convert<T>(kept ? static_cast<Compute<T>>(problem.alpha) * sum : Compute<T>(0));
  }
};

// Starts copying a run of vectors whose tile was laid out by interleave_terms. A thread takes a whole vector,
// so neighbouring threads read neighbouring elements.
template <class T>
GLASS_DEVICE SharedItems<T> stage_interleaved(const View& vectors, const SharedItems<T>& tile,
                                              const Batch& batch, ItemRun run) {
#pragma unroll 1
  for (int term = threadIdx.x; term < run.count; term += blockDim.x) {
    const T* source = vectors.item<T>(batch, run.first + term);
#pragma unroll 4
    for (int row = 0; row < static_cast<int>(vectors.rows); ++row)
      copy_async<sizeof(T)>(&tile[term](row, 0), source + row * vectors.row_stride);
  }
  return tile;
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads, batch_reduce_blocks(sizeof(T)))
    matmul_batch_reduce_kernel(const __grid_constant__ StoreResult<T> store,
                               const __grid_constant__ BatchReducePlan plan,
                               const PartialSums<Compute<T>> partials) {
  sync_dependent_launch();
  const Batch& batch = store.problem.batch;
  const Factors& factors = plan.factors;
  // Neighbouring blocks take the same terms of different results, which often share sectors.
  const auto [k_split, result] = plan.results.divide(blockIdx.x);
  const auto [k_slice, index] = factors.blocks_per_result.divide(threadIdx.x);
  const bool active = static_cast<int>(k_slice) < plan.k_slices;
  ProductBlock<T, kVec4> block(factors, index);

  const uint32_t end = min((k_split + 1) * plan.terms_per_split, batch.terms);
  for (uint32_t term = k_split * plan.terms_per_split; term < end; term += plan.terms_per_round) {
    const ItemRun run{result * batch.terms + term,
                      static_cast<int>(min(end - term, static_cast<uint32_t>(plan.terms_per_round)))};
    const SharedItems<T> A = plan.interleaves_A
                                 ? stage_interleaved(store.problem.A, items_at<T>(factors.A.tile), batch, run)
                                 : stage<T>(factors.A, batch, run);
    const SharedItems<T> B = plan.interleaves_B
                                 ? stage_interleaved(store.problem.B.transposed(),
                                                     items_at<T>(factors.B.tile).transposed(), batch, run)
                                       .transposed()
                                 : stage<T>(factors.B, batch, run);
    finish_staging();
    if (active && factors.A.tile.cols == 1) {
      block.add_outer_products(factors, A, B, k_slice, run.count, plan.k_slices);
    } else if (active) {
      block.add_terms(factors, A, B, k_slice, run.count, plan.k_slices);
    }
    __syncthreads();
  }

  const int elements = factors.A.tile.rows * factors.B.tile.cols;
  auto* slice_sums = reinterpret_cast<Compute<T>*>(shared_memory());
  if (active) {
    block.for_each_element(factors, [&, k_slice = k_slice](int row, int col, Compute<T> sum) {
      slice_sums[k_slice * elements + row * factors.B.tile.cols + col] = sum;
    });
  }
  __syncthreads();
  for (int element = threadIdx.x; element < elements; element += blockDim.x) {
    const Compute<T> sum = sum_of_k_slices(slice_sums + element, plan.k_slices, elements);
    const int64_t position = int64_t{result} * elements + element;
    if (plan.k_splits > 1) {
      partials(k_split, position) = sum;
    } else {
      store(position, sum);
    }
  }
}

}  // namespace

void launch_batch_reduce(const ProductProblem& problem, CudaContext& context) {
  const BatchReducePlan plan = plan_batch_reduce(problem, plan_factors(problem), context.device);
  with_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    const int64_t elements = problem.out.rows * problem.out.cols;
    const StoreResult<T> store{problem, WideDivisor(elements), Divisor(problem.out.cols)};
    PartialSums<Compute<T>> partials;
    if (plan.k_splits > 1)
      partials = partials.allocate(plan.results.value() * elements, plan.k_splits, context);
    launch(named<matmul_batch_reduce_kernel<T>>(), plan.launch, context, store, plan, partials);
    if (plan.k_splits > 1) finish_sums(partials, store, context);
  });
}

}  // namespace glass::gpu
