#include "matmul/block.cuh"
#include "segmented/grouped_plan.h"
#include "segmented/segments.cuh"

namespace glass::gpu {
namespace {

// A counting sort of one window by matrix, each matrix's segments padded with -1 to whole groups. Their order
// varies from run to run, but no segment's result depends on its place.
__global__ void __launch_bounds__(kMaxThreads)
    group_segments_kernel(const IndexList matrix_of, const int64_t segments, const int matrices,
                          const int group_size, const int slots_per_window, int32_t* const all_slots) {
  // The last bin is for the segments without a valid matrix.
  int* counts = reinterpret_cast<int*>(shared_memory());
  int* starts = counts + matrices + 1;
  int32_t* slots = all_slots + int64_t{blockIdx.x} * slots_per_window;
  const int64_t first = int64_t{blockIdx.x} * kWindow + threadIdx.x;

  int bins[kSegmentsPerGroupingThread], ranks[kSegmentsPerGroupingThread];
#pragma unroll
  for (int i = 0; i < kSegmentsPerGroupingThread; ++i) {
    const int64_t matrix = matrix_of[min(first + i * kMaxThreads, segments - 1)];
    bins[i] = matrix >= 0 && matrix < matrices ? static_cast<int>(matrix) : matrices;
  }
  for (int bin = threadIdx.x; bin <= matrices; bin += kMaxThreads) counts[bin] = 0;
  for (int slot = threadIdx.x; slot < slots_per_window; slot += kMaxThreads) slots[slot] = -1;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kSegmentsPerGroupingThread; ++i) {
    if (first + i * kMaxThreads < segments) ranks[i] = atomicAdd(&counts[bins[i]], 1);
  }
  __syncthreads();
  for (int bin = threadIdx.x; bin <= matrices; bin += kMaxThreads) {
    int start = 0;
    for (int earlier = 0; earlier < bin; ++earlier) start += (counts[earlier] + group_size - 1) & -group_size;
    starts[bin] = start;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kSegmentsPerGroupingThread; ++i) {
    if (first + i * kMaxThreads < segments)
      slots[starts[bins[i]] + ranks[i]] = static_cast<int32_t>(first + i * kMaxThreads);
  }
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads, sizeof(T) == 8 ? 2 : 3)
    segmented_grouped_kernel(const __grid_constant__ SegmentedGemvProblem problem,
                             const __grid_constant__ GroupedPlan plan, const int32_t* const all_slots,
                             const ResultWriter<T> write) {
  const auto [item_and_group, row_tile] = plan.row_tiles.divide(blockIdx.x);
  const auto [item, group] = plan.groups.divide(item_and_group);
  const int32_t* slots = all_slots + group * plan.group_size;
  if (slots[0] < 0) return;
  const int64_t matrix = locate(problem, problem.A, {static_cast<uint32_t>(item), slots[0]});
  auto* x_offsets = reinterpret_cast<int64_t*>(shared_memory());
  auto* destinations = reinterpret_cast<Destination<T>*>(x_offsets + plan.group_size);
  if (const int member = threadIdx.x; member < plan.group_size) {
    const Segment segment{static_cast<uint32_t>(item), slots[member]};
    const bool is_padding = segment.index < 0;
    const bool has_product =
        !is_padding && (locate(problem, problem.A, segment) | locate(problem, problem.x, segment)) >= 0;
    x_offsets[member] = has_product ? locate(problem, problem.x, segment) : -1;
    destinations[member] = is_padding ? Destination<T>() : Destination<T>(problem, segment);
  }
  __syncthreads();

  const View& A = problem.A.view;
  const Factors& factors = plan.factors;
  const int64_t first_row = row_tile * plan.A.rows, top = min(first_row, A.rows - plan.A.rows);
  const auto [layer, index] = factors.blocks_per_result.divide(threadIdx.x);
  const bool active = static_cast<int>(layer) < plan.layers;
  const SharedItems<T> vectors = items_at<T>(factors.A.tile), columns = items_at<T>(factors.B.tile);
  ProductBlock<T, kQuad> block(factors, index);
  for (int64_t col = 0; matrix >= 0 && col < A.cols; col += plan.A.cols) {
    const int64_t left = min(col, A.cols - plan.A.cols);
    stage_scattered(plan.a_transfer, columns.first.data, 1,
                    [&](uint32_t) { return matrix + top * A.row_stride + left * A.col_stride; });
    stage_scattered(plan.x_transfer, vectors.first.data, plan.group_size, [&](uint32_t member) {
      return x_offsets[member] < 0 ? -1 : x_offsets[member] + left * problem.x.view.row_stride;
    });
    finish_staging();
    const int term = factors.A.tile.cols;
    if (active)
      block.add_terms(factors, vectors, columns, static_cast<int>(col - left) / term + layer,
                      plan.A.cols / term, plan.layers);
    __syncthreads();
  }

  const int elements = plan.group_size * plan.A.rows;
  auto* of_layers = reinterpret_cast<Compute<T>*>(shared_memory() + plan.table_bytes);
  if (active) block.spill(factors, of_layers + layer * elements);
  __syncthreads();
  for (int element = threadIdx.x; element < elements; element += blockDim.x) {
    const auto [member, tile_row] = plan.tile_rows.divide(element);
    if (top + tile_row < first_row) continue;
    write(problem, destinations[member], top + tile_row,
          x_offsets[member] < 0 ? 0 : sum_of_layers(of_layers + element, plan.layers, elements));
  }
}

}  // namespace

void launch_grouped(const SegmentedGemvProblem& problem, const GroupedPlan& plan, CudaContext& context) {
  auto* slots =
      static_cast<int32_t*>(context.workspace(plan.groups.value() * plan.group_size * sizeof(int32_t)));
  launch(group_segments_kernel, plan.grouping, context, problem.A.index, problem.segments,
         static_cast<int>(problem.A.limit), plan.group_size, plan.groups_per_window * plan.group_size, slots);
  with_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    with_result_writer<T>(problem, context, [&](const ResultWriter<T>& write) {
      launch(segmented_grouped_kernel<T>, plan.launch, context, problem, plan,
             static_cast<const int32_t*>(slots), write);
    });
  });
}

}  // namespace glass::gpu
