// The outer products of segments, which are the gradient of their matrices.
#include <utility>

#include "segmented/segments.cuh"

namespace glass::gpu {
namespace {

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    segmented_outer_kernel(const __grid_constant__ SegmentedGerProblem problem, const OuterPlan plan,
                           const WideDivisor segments, const ResultWriter<T> write) {
  const int64_t task = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (task >= plan.tasks) return;
  const auto [run_and_group, col] = plan.cols.divide(task);
  const auto [run, group] = plan.row_groups.divide(run_and_group);
  const View& out = problem.out.view;
  const int64_t top = group * kOuterRows;
  const auto rows = static_cast<int>(min(out.rows - top, int64_t{kOuterRows}));
  const int64_t corner = top * out.row_stride + col * out.col_stride;

  Compute<T> sums[kOuterRows] = {};
  int64_t destination = -1;
  const auto flush = [&] {
#pragma unroll
    for (int r = 0; r < kOuterRows; ++r) {
      if (destination >= 0 && r < rows)
        write(destination + corner + r * out.row_stride, static_cast<Compute<T>>(problem.alpha) * sums[r]);
      sums[r] = 0;
    }
  };
  const int64_t end = min((run + 1) * plan.run_length, plan.products);
#pragma unroll 1
  for (int64_t product = run * plan.run_length; product < end; ++product) {
    const auto [result_and_position, term] = plan.terms.divide(product);
    const auto [result, position] = segments.divide(result_and_position);
    const Segment segment{static_cast<uint32_t>(result * problem.batch.terms + term),
                          problem.order ? problem.order[position] : position};
    const T* x = pointer_to<T>(problem, problem.x, segment);
    const T* y = pointer_to<T>(problem, problem.y, segment);
    const int64_t offset = locate(problem, problem.out, segment);
    if (offset != destination) flush();
    destination = offset;
    if (x == nullptr || y == nullptr) continue;
    const Compute<T> right = widen(y[col * problem.y.view.row_stride]);
#pragma unroll
    for (int r = 0; r < kOuterRows; ++r) {
      if (r < rows) sums[r] += widen(x[(top + r) * problem.x.view.row_stride]) * right;
    }
  }
  flush();
}

// The kernels write along rows, so a column-major result is computed as its transpose.
SegmentedGerProblem with_row_major_result(SegmentedGerProblem problem) {
  const View& out = problem.out.view;
  // With offsets even a single row counts as column-major if it has gaps, which the ordered sums must know
  // of.
  const bool by_offset = problem.addressing == Addressing::Offsets;
  if (by_offset ? out.col_stride == problem.out.step : out.is_row_major()) return problem;
  problem.out.view = problem.out.view.transposed();
  std::swap(problem.x, problem.y);
  return problem;
}

void launch_outer(const SegmentedGerProblem& problem, CudaContext& context) {
  if (choose_segmented_kernel(problem) == SegmentedKernel::Ordered) return launch_ordered(problem, context);
  const OuterPlan plan = plan_outer(problem, context.device);
  with_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    with_result_writer<T>(problem, context, [&](const ResultWriter<T>& write) {
      launch(segmented_outer_kernel<T>, plan.launch, context, problem, plan, WideDivisor(problem.segments),
             write);
    });
  });
}

}  // namespace
}  // namespace glass::gpu

void glass::run_on_cuda(const SegmentedGerProblem& problem, CudaContext& context) {
  gpu::launch_outer(gpu::with_row_major_result(problem), context);
}
