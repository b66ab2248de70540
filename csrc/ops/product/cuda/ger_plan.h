// The launch sizes of the kernels for outer products.
#pragma once

#include <algorithm>

#include "core/gpu/staging.h"
#include "ops/product/cuda/launchers.h"

namespace glass::gpu {

// Rows for each thread of a direct kernel: enough bytes in flight, and enough work to pay for its indices.
inline constexpr int kGerRowsInPacks = 4, kGerRowsInElements = 8;

// An addend doubles a row's bytes, so a thread needs half as many rows, which gains up to 5% on an H200.
// In 16 bits instructions are the limit, and fewer rows would add to them.
constexpr int ger_rows_with_addend(int element_bytes) { return element_bytes == 2 ? kGerRowsInPacks : 2; }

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
  int rows_per_thread = 0;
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
  plan.rows_per_thread = pack == 1                   ? kGerRowsInElements
                         : problem.A.data == nullptr ? kGerRowsInPacks
                                                     : ger_rows_with_addend(size_of(problem.dtype));
  const int64_t groups = ceil_div<int64_t>(problem.out.rows, plan.rows_per_thread);
  // Unless A is read in packs, the rows are cut into bands, so that one store by a block or two covers
  // adjacent whole rows.
  const int64_t bands =
      plan.a_in_packs ? groups : ceil_div(groups, ceil_div<int64_t>(kMaxThreads, plan.packs_per_row.value()));
  plan.row_step = WideDivisor(ceil_div(groups, bands));
  plan.row_groups = WideDivisor(bands * plan.row_step.value());
  plan.tasks = problem.batch.count * plan.row_groups.value() * plan.packs_per_row.value();
  plan.y_in_packs =
      row_access_bytes(problem.y.transposed(), problem.batch, size_of(problem.dtype)) == kPackBytes;
  // A block holds its resources until its last thread has stored, so blocks that move packs have fewer
  // threads.
  const int threads = pack > 1 ? kMaxThreads / 2 : kMaxThreads;
  plan.launch = {ceil_div<int64_t>(plan.tasks, threads), threads, 0};
  return plan;
}

// Two packs for each thread gain up to 16% on an H200, but in 16 bits they take too many registers.
constexpr int dense_ger_packs(int element_bytes) { return element_bytes == 2 ? 1 : 2; }

struct DenseGerPlan {
  LaunchSize launch;
  int64_t elements = 0;
  WideDivisor rows, cols;
};

inline DenseGerPlan plan_dense_ger(const GerProblem& problem) {
  const int64_t elements = problem.batch.count * problem.out.rows * problem.out.cols;
  const int bytes = size_of(problem.dtype);
  const int64_t packs = ceil_div<int64_t>(elements, kPackBytes / bytes);
  constexpr int kThreads = kMaxThreads / 2;
  return {{ceil_div<int64_t>(packs, int64_t{kThreads} * dense_ger_packs(bytes)), kThreads, 0},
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
