// Which kernel computes a rank-one update, and at what size.
#pragma once

#include <optional>

#include "core/gpu/slices.h"
#include "core/gpu/staging.h"
#include "ops/product/cuda/low_latency.h"
#include "ops/product/problem.h"

namespace glass::gpu {

// What each special case gains over the next best kernel, on an H100:
//
//   Dense          37%   bfloat16, 1,001 x 1,001
//   StagedSlices   53%   bfloat16, 100,000 x 3
//   Packs         132%   bfloat16, 4,096 x 4,096, without A
//   LowLatency     18%   float32, 256 matrices of 6 x 6
enum class GerKernel : uint8_t {
  Dense,         // a result without gaps, a thread for each pack of it, wherever its rows end
  Staged,        // small matrices, built in shared memory and written out in packs
  StagedSlices,  // the same for a tall, column-major A with short rows, cut into slices
  Packs,         // straight to global memory, a thread for a pack of each of a few rows
  Elements,      // the same with single elements, for rows that are not aligned
  LowLatency,    // so little work that only the latency counts
};

// The kernels write along rows, so a column-major result is computed as its transpose.
inline GerProblem with_row_major_result(const GerProblem& problem) {
  return problem.out.is_row_major() ? problem : transposed(problem);
}

// Rows for each thread of a direct kernel: enough bytes in flight, and enough work to pay for its indices.
GLASS_HOST_DEVICE constexpr int ger_rows_per_thread(int pack) { return pack == 1 ? 8 : 4; }

inline bool is_flat(const GerProblem& problem) {
  return problem.out.rows < ger_rows_per_thread(kPackBytes / size_of(problem.dtype));
}

inline constexpr int64_t kMaxStagedRowBytes = 8 * kFetchBytes;

// The kernel that builds the result in shared memory, if one can.
inline std::optional<GerKernel> staged_ger_kernel(const GerProblem& problem) {
  const int64_t row_bytes = problem.out.cols * size_of(problem.dtype);
  const int64_t matrix_bytes = problem.out.rows * row_bytes;
  // A column-major A slows the direct kernels, so it may take, with x, as much as any GPU's block has.
  const bool by_columns = problem.A.data != nullptr && !problem.A.is_row_major();
  const bool fits =
      matrix_bytes <= 2 * kStagedBytes ||
      (by_columns && matrix_bytes + problem.out.rows * size_of(problem.dtype) <= 3 * kStagedBytes);
  // In single elements, a few long rows would leave too few bytes in flight.
  if (row_bytes <= kMaxStagedRowBytes ? fits : is_flat(problem) && matrix_bytes <= kStagedBytes)
    return GerKernel::Staged;
  if (by_columns && row_bytes < kMaxStagedRowBytes / 2 && problem.keep == Triangle::Full)
    return GerKernel::StagedSlices;
  return std::nullopt;
}

// Each store of GerKernel::Packs covers a quarter of a matrix, or a row of a flat one. That should be whole
// cache lines, or many.
inline bool suits_packs(const GerProblem& problem) {
  const int bytes = size_of(problem.dtype);
  for (const View& view : {problem.out, problem.A}) {
    if (view.data != nullptr && row_access_bytes(view, problem.batch, bytes) < kPackBytes) return false;
  }
  const int64_t row_bytes = problem.out.cols * bytes, matrix_bytes = problem.out.rows * row_bytes;
  return matrix_bytes % (4 * kCacheLineBytes) == 0 || matrix_bytes >= kStagedBytes ||
         (is_flat(problem) && row_bytes >= kCacheLineBytes);
}

inline bool allows_dense_kernel(const GerProblem& problem) {
  const Batch& batch = problem.batch;
  const auto is_one_aligned_run = [&](const View& view) {
    return view.data == nullptr ||
           (is_packed_by_rows(view, batch) && reinterpret_cast<uintptr_t>(view.data) % kPackBytes == 0);
  };
  const auto is_dense = [](const View& vector) {
    return vector.rows <= INT32_MAX && (vector.rows == 1 || vector.row_stride == 1);
  };
  return batch.rank == 1 && problem.keep == Triangle::Full && is_one_aligned_run(problem.out) &&
         is_one_aligned_run(problem.A) && is_dense(problem.x) && is_dense(problem.y);
}

// The best of the kernels that take any layout.
inline GerKernel general_ger_kernel(const GerProblem& problem) {
  return suits_packs(problem) ? GerKernel::Packs : staged_ger_kernel(problem).value_or(GerKernel::Elements);
}

// GerKernel::Dense loads two vector elements for each of the result's. The wait for A hides that, except in
// 16 bits, where it wins only if the others move single elements or have little more matrix than vectors.
inline bool prefers_dense_kernel(const GerProblem& problem, GerKernel other) {
  const bool has_addend = problem.A.data != nullptr;
  if (size_of(problem.dtype) > 2) return has_addend && other != GerKernel::Packs;
  const View& out = problem.out;
  return other == GerKernel::Elements ||
         (has_addend && (out.rows == 1 || out.rows * out.cols < kVec4 * kVec4));
}

inline GerKernel choose_ger_kernel(const GerProblem& problem, const DeviceLimits& device) {
  constexpr int64_t kMaxLowLatencyElements = 768;
  if (is_latency_bound(problem.batch, problem.out, kMaxLowLatencyElements, device))
    return GerKernel::LowLatency;
  const GerKernel general = general_ger_kernel(problem);
  return allows_dense_kernel(problem) && prefers_dense_kernel(problem, general) ? GerKernel::Dense : general;
}

inline LowLatencyProduct low_latency_product(const GerProblem& problem) {
  return low_latency_product(problem.batch, problem.x, problem.y.transposed(), problem.A, problem.out,
                             problem.alpha, problem.beta, problem.keep);
}

template <class Run>
void for_each_slice(const GerProblem& problem, Run run) {
  const int bytes = size_of(problem.dtype);
  for_each_slicing(problem, bytes, Axis::Rows, lines_per_slice(problem.out.cols * bytes),
                   {&GerProblem::A, &GerProblem::x, &GerProblem::out}, {&GerProblem::y}, run);
}

struct StagedGerPlan {
  LaunchSize launch;
  int items_per_block = 0;
  Staged x, y;
  Staged result;  // starts as A, if there is one
  Transfer out;
  // A thread takes every `threads_per_row`-th element of one row.
  Divisor rows, threads_per_row;
};

inline StagedGerPlan plan_staged_ger(const GerProblem& problem, const DeviceLimits& device) {
  const int bytes = size_of(problem.dtype);
  const Batch& batch = problem.batch;
  // Enough to pay for finding the row, and few enough that a small batch still has many threads.
  constexpr int kElementsPerThread = 16;
  StagedGerPlan plan;
  plan.x = plan_staging(problem.x, bytes, batch, {});
  plan.y = plan_staging(problem.y, bytes, batch, {});
  plan.result = plan_staging(problem.A.data ? problem.A : problem.out, bytes, batch, {/*lines=*/true},
                             Use::Overwritten);
  plan.out = plan_transfer(problem.out, batch, plan.result.tile);
  plan.rows = Divisor(problem.out.rows);
  plan.threads_per_row = Divisor(ceil_div<int64_t>(problem.out.cols, kElementsPerThread));
  const int item_bytes =
      plan.x.tile.bytes_per_item() + plan.y.tile.bytes_per_item() + plan.result.tile.bytes_per_item();
  plan.items_per_block = items_per_block(batch.count, item_bytes, device);
  plan.launch = {ceil_div<int64_t>(batch.count, plan.items_per_block), streaming_threads(plan.result.tile),
                 place({&plan.x.tile, &plan.y.tile, &plan.result.tile}, plan.items_per_block)};
  return plan;
}

struct DirectGerPlan {
  LaunchSize launch;
  int64_t tasks = 0;
  // A thread's rows are `row_step` apart, so that neighbouring threads write neighbouring packs.
  WideDivisor packs_per_row, row_groups, row_step;
  bool y_in_packs = false;
  // A is column-major, so a thread's rows are adjacent instead, and it reads them together. That gains 57%
  // in float32 at order 4,096.
  bool a_in_packs = false;
};

inline DirectGerPlan plan_direct_ger(const GerProblem& problem, int pack) {
  DirectGerPlan plan;
  plan.packs_per_row = WideDivisor(problem.out.cols / pack);
  plan.a_in_packs =
      pack == 1 && problem.A.data != nullptr &&
      row_access_bytes(problem.A.transposed(), problem.batch, size_of(problem.dtype)) == kPackBytes;
  const int64_t groups = ceil_div<int64_t>(problem.out.rows, ger_rows_per_thread(pack));
  // Otherwise each store of a block or two covers one band of whole rows.
  const int64_t bands =
      plan.a_in_packs ? groups : ceil_div(groups, ceil_div<int64_t>(kMaxThreads, plan.packs_per_row.value()));
  plan.row_step = WideDivisor(ceil_div(groups, bands));
  plan.row_groups = WideDivisor(bands * plan.row_step.value());
  plan.tasks = problem.batch.count * plan.row_groups.value() * plan.packs_per_row.value();
  plan.y_in_packs =
      row_access_bytes(problem.y.transposed(), problem.batch, size_of(problem.dtype)) == kPackBytes;
  // A block's place is free only once its last thread has stored, so blocks that move many bytes are small.
  const int threads = pack > 1 ? kMaxThreads / 2 : kMaxThreads;
  plan.launch = {ceil_div<int64_t>(plan.tasks, threads), threads, 0};
  return plan;
}

struct DenseGerPlan {
  LaunchSize launch;
  int64_t elements = 0;
  WideDivisor rows, cols;
};

inline DenseGerPlan plan_dense_ger(const GerProblem& problem) {
  const int64_t elements = problem.batch.count * problem.out.rows * problem.out.cols;
  const int64_t packs = ceil_div<int64_t>(elements, kPackBytes / size_of(problem.dtype));
  constexpr int kThreads = kMaxThreads / 2;
  return {{ceil_div<int64_t>(packs, kThreads), kThreads, 0},
          elements,
          WideDivisor(problem.out.rows),
          WideDivisor(problem.out.cols)};
}

struct GerGradientsPlan {
  LaunchSize launch;
  int width = 0, band_rows = 0;  // of a tile, the former in packs
  int64_t tiles = 0;
  WideDivisor strips, bands;
};

inline GerGradientsPlan plan_ger_gradients(const GerGradientsProblem& problem, const DeviceLimits& device) {
  const int64_t packs = problem.G.cols * size_of(problem.dtype) / kPackBytes, rows = problem.G.rows;
  GerGradientsPlan plan;
  plan.width = static_cast<int>(std::min<int64_t>(next_power_of_two(packs), kWarpSize));
  plan.strips = WideDivisor(ceil_div<int64_t>(packs, plan.width));
  // Taller tiles leave fewer partial sums, but there must be enough of them to fill the GPU.
  constexpr int64_t kFewestRows = 16, kMostRows = 128;
  const int64_t strips = problem.batch.count * plan.strips.value();
  const int64_t affordable = rows * strips * kWarpSize / saturating_threads(device);
  plan.band_rows = static_cast<int>(std::clamp(next_power_of_two(affordable), kFewestRows, kMostRows));
  plan.bands = WideDivisor(ceil_div<int64_t>(rows, plan.band_rows));
  plan.tiles = strips * plan.bands.value();
  plan.launch = {ceil_div<int64_t>(plan.tiles * kWarpSize, kStagedThreads), kStagedThreads, 0};
  return plan;
}

}  // namespace glass::gpu
