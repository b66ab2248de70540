// Long sums of small products, such as the gradient of a matrix that a whole batch shares.
#include "core/gpu/reduction.cuh"
#include "ops/product/cuda/matmul_block.cuh"
#include "ops/product/cuda/matmul_kernels.h"

namespace glass::gpu {
namespace {

// Finishes element `index` of all results laid end to end.
template <class T>
struct StoreResult {
  MatmulProblem problem;
  WideDivisor elements;
  Divisor cols;
  int first_row;

  GLASS_DEVICE void operator()(int64_t index, Compute<T> sum) const {
    const auto [result, element] = elements.divide(index);
    const auto [row, col] = cols.divide(element);
    const View& out = problem.out;
    const bool kept = contains(problem.keep, first_row + row, col);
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
__global__ void __launch_bounds__(kMaxThreads, many_terms_blocks(sizeof(T)))
    matmul_many_terms_kernel(const __grid_constant__ StoreResult<T> store,
                             const __grid_constant__ ManyTermsPlan plan,
                             const PartialSums<Compute<T>> partials) {
  follow_previous_kernel();
  const Batch& batch = store.problem.batch;
  const Factors& factors = plan.factors;
  // Neighbouring blocks take the same terms of different results, which often share sectors.
  const auto [part, result] = plan.results.divide(blockIdx.x);
  const auto [layer, index] = factors.blocks_per_result.divide(threadIdx.x);
  const bool active = static_cast<int>(layer) < plan.layers;
  ProductBlock<T, kQuad> block(factors, index);

  const uint32_t end = min((part + 1) * plan.terms_per_part, batch.terms);
  for (uint32_t term = part * plan.terms_per_part; term < end; term += plan.terms_per_round) {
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
      block.add_outer_products(factors, A, B, layer, run.count, plan.layers);
    } else if (active) {
      block.add_terms(factors, A, B, layer, run.count, plan.layers);
    }
    __syncthreads();
  }

  const int elements = factors.A.tile.rows * factors.B.tile.cols;
  auto* of_layers = reinterpret_cast<Compute<T>*>(shared_memory());
  if (active) {
    block.for_each_element(factors, [&, layer = layer](int row, int col, Compute<T> sum) {
      of_layers[layer * elements + row * factors.B.tile.cols + col] = sum;
    });
  }
  __syncthreads();
  for (int element = threadIdx.x; element < elements; element += blockDim.x) {
    const Compute<T> sum = sum_of_layers(of_layers + element, plan.layers, elements);
    const int64_t position = int64_t{result} * elements + element;
    if (plan.parts > 1) {
      partials(part, position) = sum;
    } else {
      store(position, sum);
    }
  }
}

}  // namespace

void launch_many_terms(const MatmulProblem& problem, const ManyTermsPlan& plan, int first_row,
                       CudaContext& context) {
  with_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    const int64_t elements = problem.out.rows * problem.out.cols;
    const StoreResult<T> store{problem, WideDivisor(elements), Divisor(problem.out.cols), first_row};
    PartialSums<Compute<T>> partials;
    if (plan.parts > 1) partials = partials.allocate(plan.results.value() * elements, plan.parts, context);
    launch(matmul_many_terms_kernel<T>, plan.launch, context, store, plan, partials);
    if (plan.parts > 1) finish_sums(partials, store, context);
  });
}

}  // namespace glass::gpu
