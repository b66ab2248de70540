#include "ops/product/cuda/matmul_block.cuh"
#include "ops/product/cuda/mma.cuh"
#include "ops/segmented/cuda/grouped_plan.h"
#include "ops/segmented/cuda/segments.cuh"

namespace glass::gpu {
namespace {

// A counting sort of one window by matrix, each matrix's segments padded with -1 to whole groups. Their order
// varies from run to run, but no segment's result depends on its place.
__global__ void __launch_bounds__(kGroupingThreads)
    group_segments_kernel(const IndexList matrix_of, const int64_t segments, const int matrices,
                          const int group_size, const int slots_per_window, int32_t* const all_slots) {
  sync_dependent_launch();
  // The last bin is for the segments without a valid matrix.
  int* counts = reinterpret_cast<int*>(shared_memory());
  int* filled = counts + matrices + 1;
  int* starts = filled + 1;
  int32_t* slots = all_slots + int64_t{blockIdx.x} * slots_per_window;
  const int64_t first = int64_t{blockIdx.x} * kWindow + threadIdx.x;

  int bins[kSegmentsPerGroupingThread], ranks[kSegmentsPerGroupingThread];
  // The type is chosen outside the loop, so that all its loads are in flight together.
  const auto read_bins = [&](const auto* indices) {
#pragma unroll
    for (int i = 0; i < kSegmentsPerGroupingThread; ++i) {
      const auto matrix = indices[min(first + i * kGroupingThreads, segments - 1) * matrix_of.stride];
      bins[i] = matrix >= 0 && matrix < matrices ? static_cast<int>(matrix) : matrices;
    }
  };
  matrix_of.is_int64 ? read_bins(static_cast<const int64_t*>(matrix_of.data))
                     : read_bins(static_cast<const int32_t*>(matrix_of.data));
  for (int* count = counts + threadIdx.x; count <= filled; count += kGroupingThreads) *count = 0;
  for (int slot = threadIdx.x; slot < slots_per_window; slot += kGroupingThreads) slots[slot] = -1;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kSegmentsPerGroupingThread; ++i) {
    if (first + i * kGroupingThreads < segments) ranks[i] = atomicAdd(&counts[bins[i]], 1);
  }
  __syncthreads();
  for (int bin = threadIdx.x; bin <= matrices; bin += kGroupingThreads)
    starts[bin] = atomicAdd(filled, (counts[bin] + group_size - 1) & -group_size);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kSegmentsPerGroupingThread; ++i) {
    if (first + i * kGroupingThreads < segments)
      slots[starts[bins[i]] + ranks[i]] = static_cast<int32_t>(first + i * kGroupingThreads);
  }
}

// Fills in, for each segment of a group, where its vector is and where its result goes. An offset of -1 means
// that its product counts as 0.
template <class T>
GLASS_DEVICE void locate_members(const SegmentedGemvProblem& problem, const GroupedPlan& plan, uint32_t item,
                                 const int32_t* slots, int64_t* x_offsets, Destination<T>* destinations) {
  if (const int member = threadIdx.x; member < plan.group_size) {
    const Segment segment{item, slots[member]};
    const bool is_padding = segment.index < 0;
    const bool has_matrix = !is_padding && locate(problem, problem.A, segment) >= 0;
    const int64_t x = is_padding ? -1 : locate(problem, problem.x, segment);
    x_offsets[member] = has_matrix ? x : -1;
    destinations[member] = is_padding ? Destination<T>() : Destination<T>(problem, segment);
  }
  __syncthreads();
}

// Multiplies the rows from `top` on of the matrix at offset `matrix` by the group's vectors, staging one tile
// of columns at a time. Each sliced-K group of threads leaves its own partial sums in `sums`.
template <class T, class Block>
GLASS_DEVICE void multiply_group(const SegmentedGemvProblem& problem, const GroupedPlan& plan, int64_t matrix,
                                 int64_t top, const int64_t* x_offsets, Compute<T>* sums) {
  const View& A = problem.A.view;
  const Factors& factors = plan.factors;
  const SharedItems<T> vectors = items_at<T>(factors.A.tile), columns = items_at<T>(factors.B.tile);
  const int k_slice_pitch = plan.group_size * plan.sums_pitch;
  for (int64_t col = 0; matrix >= 0 && col < A.cols; col += plan.A.cols) {
    // The last tile is moved back to end with the matrix, and skips the terms that it repeats.
    const int64_t left = min(col, A.cols - plan.A.cols);
    stage_scattered(plan.a_transfer, columns.first.data, 1,
                    [&](uint32_t) { return matrix + top * A.row_stride + left * A.col_stride; });
    stage_scattered(plan.x_transfer, vectors.first.data, plan.group_size, [&](uint32_t member) {
      return x_offsets[member] < 0 ? -1 : x_offsets[member] + left * problem.x.view.row_stride;
    });
    finish_staging();
    const int term = factors.A.tile.cols;
#pragma unroll 1
    for (uint32_t task = threadIdx.x / Block::kThreads;
         task < plan.k_slices * factors.blocks_per_result.value(); task += blockDim.x / Block::kThreads) {
      const auto [k_slice, index] = factors.blocks_per_result.divide(task);
      Block block(factors, index);
      block.add_terms(factors, vectors, columns,
                      (col == left ? 0 : static_cast<int>(col - left) / term) + k_slice, plan.terms_per_tile,
                      plan.k_slices);
      const SharedMatrix<Compute<T>> totals{sums + k_slice * k_slice_pitch, plan.sums_pitch, 1};
      if (col == 0) {
        block.for_each_element(factors,
                               [&](int member, int row, Compute<T> sum) { totals(member, row) = sum; });
      } else {
        block.for_each_element(factors,
                               [&](int member, int row, Compute<T> sum) { totals(member, row) += sum; });
      }
    }
    __syncthreads();
  }
}

// Adds up the partial sums and writes them, four rows to a thread. The first `repeated_rows` belong to the
// block before.
template <class T>
GLASS_DEVICE void write_group(const SegmentedGemvProblem& problem, const GroupedPlan& plan, int64_t top,
                              int repeated_rows, const int64_t* x_offsets, const Destination<T>* destinations,
                              const Compute<T>* sums, const ResultWriter<T>& write) {
  const auto alpha = static_cast<Compute<T>>(problem.alpha);
  const int k_slice_pitch = plan.group_size * plan.sums_pitch;
  const bool plain =
      problem.y.view.data == nullptr && problem.s.view.data == nullptr && problem.out.view.row_stride == 1;
#pragma unroll 1
  for (uint32_t task = threadIdx.x; task < plan.group_size * plan.vec4s_per_member.value();
       task += blockDim.x) {
    const auto [member, vec4] = plan.vec4s_per_member.divide(task);
    const int64_t out = destinations[member].out;
    if (out < 0) continue;
    Compute<T> totals[kVec4] = {};
    const int k_slices = x_offsets[member] < 0 ? 0 : plan.k_slices;
#pragma unroll 1
    for (int k_slice = 0; k_slice < k_slices; ++k_slice) {
      const auto part = Pack<Compute<T>, kVec4>::load(sums + k_slice * k_slice_pitch +
                                                      member * plan.sums_pitch + vec4 * kVec4);
#pragma unroll
      for (int i = 0; i < kVec4; ++i) totals[i] += part[i];
    }
    const int row = vec4 * kVec4;
    if (plain && row >= repeated_rows && row + kVec4 <= plan.A.rows) {
#pragma unroll
      for (Compute<T>& total : totals) total *= alpha;
      write(out + top + row, totals);
    } else {
#pragma unroll
      for (int i = 0; i < kVec4; ++i) {
        if (row + i >= repeated_rows && row + i < plan.A.rows)
          write(problem, destinations[member], top + row + i, totals[i]);
      }
    }
  }
}

// A block multiplies one tile of a matrix's rows by the vectors of one group of segments.
template <class T, class Block>
__global__ void __launch_bounds__(kMaxThreads, sizeof(T) == 8         ? 2
                                               : Block::kThreads == 1 ? 3
                                                                      : 4)
    segmented_grouped_kernel(const __grid_constant__ SegmentedGemvProblem problem,
                             const __grid_constant__ GroupedPlan plan, const int32_t* const all_slots,
                             const ResultWriter<T> write) {
  sync_dependent_launch();
  const auto [item_and_group, row_tile] = plan.row_tiles.divide(blockIdx.x);
  const auto [item, group] = plan.groups.divide(item_and_group);
  const int32_t* slots = all_slots + group * plan.group_size;
  if (slots[0] < 0) return;  // the group is empty
  const int64_t matrix = locate(problem, problem.A, {static_cast<uint32_t>(item), slots[0]});
  auto* x_offsets = reinterpret_cast<int64_t*>(shared_memory());
  auto* destinations = reinterpret_cast<Destination<T>*>(x_offsets + plan.group_size);
  locate_members(problem, plan, static_cast<uint32_t>(item), slots, x_offsets, destinations);

  // The last tile of rows is moved up to end with the matrix.
  const int64_t first_row = row_tile * plan.A.rows, top = min(first_row, problem.A.view.rows - plan.A.rows);
  auto* sums = reinterpret_cast<Compute<T>*>(shared_memory() + plan.sums_offset);
  multiply_group<T, Block>(problem, plan, matrix, top, x_offsets, sums);
  write_group(problem, plan, top, static_cast<int>(first_row - top), x_offsets, destinations, sums, write);
}

}  // namespace

void launch_grouped(const SegmentedGemvProblem& problem, CudaContext& context) {
  const GroupedPlan plan = plan_grouped(problem, context.device);
  auto* slots =
      static_cast<int32_t*>(context.workspace(plan.groups.value() * plan.group_size * sizeof(int32_t)));
  launch(named<group_segments_kernel>(), plan.grouping, context, problem.A.index, problem.segments,
         static_cast<int>(problem.A.limit), plan.group_size, plan.groups_per_window * plan.group_size, slots);
  with_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    with_result_writer<T>(problem, context, [&](const ResultWriter<T>& write) {
      auto kernel = named<segmented_grouped_kernel<T, ProductBlock<T, kVec4>>>();
      if constexpr (sizeof(T) == 2) {
        if (plan.on_tensor_cores) kernel = named<segmented_grouped_kernel<T, WarpBlock<T>>>();
      }
      launch(kernel, plan.launch, context, problem, plan, static_cast<const int32_t*>(slots), write);
    });
  });
}

}  // namespace glass::gpu
