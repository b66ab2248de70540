// Which kernel computes a rank-one update, and at what size.
#pragma once

#include <utility>

#include "core/gpu/slices.h"
#include "core/gpu/staging.h"
#include "ger/problem.h"

namespace glass::gpu {

enum class GerKernel : uint8_t {
  Staged,        // small matrices, built in shared memory and written out in packs
  StagedSlices,  // the same for a tall matrix with short rows, cut into slices
  Packs,         // straight to global memory, a thread for a pack of each of a few rows
  Elements,      // the same with single elements, for rows that are not aligned
};

// The kernels write along rows, so a column-major result is computed as its transpose.
inline GerProblem with_row_major_result(GerProblem problem) {
  if (problem.out.is_row_major()) return problem;
  problem.A = problem.A.transposed();
  problem.out = problem.out.transposed();
  problem.keep = transposed(problem.keep);
  std::swap(problem.x, problem.y);
  return problem;
}

// Rows for each thread of a direct kernel: enough bytes in flight, and enough work to pay for its indices.
GLASS_HOST_DEVICE constexpr int ger_rows_per_thread(int pack) { return pack == 1 ? 8 : 4; }

inline GerKernel choose_ger_kernel(const GerProblem& problem) {
  const int bytes = size_of(problem.dtype);
  const auto in_packs = [&](const View& view) {
    return view.data == nullptr || row_access_bytes(view, problem.batch, bytes) == kPackBytes;
  };
  const bool aligned = in_packs(problem.out) && in_packs(problem.A);
  const int64_t row_bytes = problem.out.cols * bytes;
  const int64_t matrix_bytes = problem.out.rows * row_bytes;
  // With nothing to read but the vectors, a thread of the direct kernels is too short-lived to fill the
  // memory, which shows once there are many waves. Staging 16-bit elements takes twice the instructions.
  constexpr int64_t kManyWavesBytes = 16 << 20;
  if (problem.A.data == nullptr && bytes >= 4 && row_bytes <= 8 * kFetchBytes &&
      matrix_bytes >= kManyWavesBytes / problem.batch.count) {
    if (matrix_bytes <= 2 * kStagedBytes) return GerKernel::Staged;
    if (problem.keep == Triangle::Full) return GerKernel::StagedSlices;
  }
  // Each of their stores covers a quarter of a matrix, or a row of a flat one. That should be whole cache
  // lines, or many.
  constexpr int64_t kLineBytes = kPacksPerCacheLine * kPackBytes;
  const bool flat = problem.out.rows < ger_rows_per_thread(kPackBytes / bytes);
  if (aligned && (matrix_bytes % (4 * kLineBytes) == 0 || matrix_bytes >= kStagedBytes ||
                  (flat && row_bytes >= kLineBytes)))
    return GerKernel::Packs;
  // Single elements of so few rows would leave too few bytes in flight.
  if (flat && matrix_bytes <= kStagedBytes) return GerKernel::Staged;
  if (row_bytes > 8 * kFetchBytes) return GerKernel::Elements;
  if (matrix_bytes <= 2 * kStagedBytes) return GerKernel::Staged;
  return row_bytes < 4 * kFetchBytes && problem.keep == Triangle::Full ? GerKernel::StagedSlices
                                                                       : GerKernel::Elements;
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
  plan.launch = {ceil_div<int64_t>(batch.count, plan.items_per_block), kStagedThreads,
                 place({&plan.x.tile, &plan.y.tile, &plan.result.tile}, plan.items_per_block)};
  return plan;
}

struct DirectGerPlan {
  LaunchSize launch;
  int64_t tasks = 0;
  // A thread's rows are `row_step` apart, so that neighbouring threads write neighbouring packs.
  WideDivisor packs_per_row, row_groups, row_step;
  bool y_in_packs = false;
  // A is column-major, so a thread's rows are adjacent instead, and it reads them together.
  bool a_in_packs = false;
};

inline DirectGerPlan plan_direct_ger(const GerProblem& problem, int pack) {
  DirectGerPlan plan;
  plan.packs_per_row = WideDivisor(problem.out.cols / pack);
  plan.a_in_packs =
      pack == 1 && problem.A.data != nullptr && problem.out.rows % ger_rows_per_thread(1) == 0 &&
      row_access_bytes(problem.A.transposed(), problem.batch, size_of(problem.dtype)) == kPackBytes;
  const int64_t groups = ceil_div<int64_t>(problem.out.rows, ger_rows_per_thread(pack));
  // Otherwise each of a block's stores covers one band of whole rows.
  const int64_t bands =
      plan.a_in_packs ? groups : ceil_div(groups, ceil_div<int64_t>(kMaxThreads, plan.packs_per_row.value()));
  plan.row_step = WideDivisor(ceil_div(groups, bands));
  plan.row_groups = WideDivisor(bands * plan.row_step.value());
  plan.tasks = problem.batch.count * plan.row_groups.value() * plan.packs_per_row.value();
  plan.y_in_packs =
      row_access_bytes(problem.y.transposed(), problem.batch, size_of(problem.dtype)) == kPackBytes;
  plan.launch = {ceil_div<int64_t>(plan.tasks, kMaxThreads), kMaxThreads, 0};
  return plan;
}

}  // namespace glass::gpu
