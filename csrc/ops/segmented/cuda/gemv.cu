#include "glass/detail/gemv_staged.cuh"
#include "ops/product/cuda/gemv_columns.cuh"
#include "ops/product/cuda/gemv_rows.cuh"
#include "ops/segmented/cuda/gather.cuh"
#include "ops/segmented/cuda/segments.cuh"

namespace glass::gpu {
namespace {

// Items are the segments of the whole batch, end to end.
template <class T>
struct SegmentSource {
  using Element = T;
  SegmentedGemvProblem problem;
  WideDivisor segments;
  ResultWriter<T> write;

  GLASS_DEVICE Segment segment_of(int64_t item) const {
    const auto [batch_item, index] = segments.divide(item);
    return {static_cast<uint32_t>(batch_item), index};
  }

  GLASS_DEVICE GemvOperands<T> operands(int64_t item) const {
    if (problem.A.view.cols == 0) return {};
    const Segment segment = segment_of(item);
    const T* A = pointer_to<T>(problem, problem.A, segment);
    const T* x = pointer_to<T>(problem, problem.x, segment);
    return {x != nullptr ? A : nullptr, x};
  }

  GLASS_DEVICE void store(int64_t item, int64_t row, Compute<T> sum) const {
    write(problem, Destination<T>(problem, segment_of(item)), row, sum);
  }
};

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    segmented_staged_kernel(const __grid_constant__ SegmentSource<T> source,
                            const __grid_constant__ StagedSegmentsPlan plan) {
  sync_dependent_launch();
  const SegmentedGemvProblem& problem = source.problem;
  const int64_t first = int64_t{blockIdx.x} * plan.items_per_block;
  const auto count = static_cast<int>(min(plan.items - first, int64_t{plan.items_per_block}));

  auto* a_offsets = reinterpret_cast<int64_t*>(shared_memory());
  int64_t* x_offsets = a_offsets + plan.items_per_block;
  auto* destinations = reinterpret_cast<Destination<T>*>(x_offsets + plan.items_per_block);
  const Gatherer<T> A(plan.A), x(plan.x);
  bool unaligned = false;
  for (int item = threadIdx.x; item < count; item += blockDim.x) {
    const Segment segment = source.segment_of(first + item);
    const int64_t a_offset = locate(problem, problem.A, segment),
                  x_offset = locate(problem, problem.x, segment);
    a_offsets[item] = x_offset < 0 ? -1 : a_offset;
    x_offsets[item] = x_offset;
    unaligned |= A.is_unaligned(a_offset) || x.is_unaligned(x_offset);
  }
  unaligned = __syncthreads_or(unaligned);

  A.start(a_offsets, count, unaligned);
  x.start(x_offsets, count, unaligned);
  for (int item = threadIdx.x; item < count; item += blockDim.x)
    destinations[item] = {problem, source.segment_of(first + item)};
  finish_staging();

  with_row_product<T>(plan.A.tile.cols, Triangle::Full, plan.in_packs, [&](auto product) {
#pragma unroll 1
    for (uint32_t index = threadIdx.x; index < count * plan.rows.value(); index += blockDim.x) {
      const auto [item, row] = plan.rows.divide(index);
      const int64_t a_offset = a_offsets[item];
      source.write(
          problem, destinations[item], row,
          a_offset < 0 ? 0 : product(A.item(item, a_offset), x.item(item, x_offsets[item]).data, row));
    }
  });
}

template <class T>
void launch_segments(SegmentedKernel kernel, const SegmentSource<T>& source, CudaContext& context) {
  const SegmentedGemvProblem& problem = source.problem;
  const GemvShape shape = gemv_shape(problem.batch.count * problem.segments, problem.A.view, problem.x.view);
  if (kernel == SegmentedKernel::Rows) return launch_gemv_rows<false>(source, shape, false, context);
  if (kernel == SegmentedKernel::Columns)
    return launch_gemv_columns<false>(source, shape, problem.dtype, false, context);
  const StagedSegmentsPlan plan = plan_staged_segments(problem, context.device);
  launch(named<segmented_staged_kernel<T>>(), plan.launch, context, source, plan);
}

}  // namespace
}  // namespace glass::gpu

void glass::run_on_cuda(const Step<SegmentedGemvProblem>& step, CudaContext& context) {
  const SegmentedGemvProblem& problem = step;
  const SegmentedKernel kernel = step.kernel;
  if (kernel == SegmentedKernel::Deterministic) return gpu::launch_deterministic(problem, context);
  if (kernel == SegmentedKernel::Grouped) return gpu::launch_grouped(problem, context);
  if (kernel == SegmentedKernel::Batched) return gpu::launch_batched(problem, context);
  gpu::with_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    gpu::with_result_writer<T>(problem, context, [&](const gpu::ResultWriter<T>& write) {
      gpu::launch_segments(kernel, gpu::SegmentSource<T>{problem, WideDivisor(problem.segments), write},
                           context);
    });
  });
}
