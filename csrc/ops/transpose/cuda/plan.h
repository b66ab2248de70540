// The launch sizes of the transposing kernels.
#pragma once

#include <algorithm>

#include "core/gpu/staging.h"
#include "ops/transpose/problem.h"

namespace glass::gpu {

// These blocks have twice the usual threads, so half as many fit on a multiprocessor. With less data in each,
// their loads and stores overlap better.
inline constexpr int kStagedTransposeBytes = 12 * 1024;

struct StagedTransposePlan {
  LaunchSize launch;
  int items_per_block = 0;
  Staged in;
  Transfer out;
  // Both are for elements under 4 bytes. On an H100, writing words is 85% faster for bytes in 3 columns.
  bool writes_words = false;  // the result has a few long rows
  bool reads_packs = false;   // the operand's long lines are not aligned, and a block takes one item
  Divisor result_rows, block_rows, packs_per_line;
};

// Gives each line of the tile the alignment that it has in global memory, once the first line has.
inline void mirror_line_alignment(Staged& in) {
  Tile& tile = in.tile;
  const int pack = kPackBytes / tile.element_bytes, length = in.transfer.item_elements / in.transfer.lines;
  if (in.transfer.lines > 1) {
    in.transfer.line_pitch = round_up(length, pack) + static_cast<int>(in.transfer.line_stride % pack);
    (tile.col_pitch == 1 ? tile.row_pitch : tile.col_pitch) = in.transfer.line_pitch;
    tile.matrix_bytes = in.transfer.lines * in.transfer.line_pitch * tile.element_bytes;
  }
  tile.alignment = tile.element_bytes;
}

inline StagedTransposePlan plan_staged_transpose(const TransposeProblem& problem,
                                                 const DeviceLimits& device) {
  const int bytes = problem.element_bytes;
  const View& out = problem.out;
  StagedTransposePlan plan;
  plan.in = plan_staging(problem.in, bytes, problem.batch, {/*lines=*/true}, Use::Overwritten);
  plan.items_per_block =
      items_per_block(problem.batch.count, plan.in.tile.matrix_bytes, device, kStagedTransposeBytes);
  if (bytes < 4) {
    const Transfer& in = plan.in.transfer;
    const int line_bytes = in.item_elements / in.lines * bytes;
    plan.reads_packs = plan.items_per_block == 1 && !in.flat && in.element_stride == 1 &&
                       in.chunk * bytes < kPackBytes && line_bytes >= kCacheLineBytes;
    if (plan.reads_packs) mirror_line_alignment(plan.in);
    plan.packs_per_line = Divisor(line_bytes / kPackBytes + 2);
    plan.writes_words = out.cols >= std::max<int64_t>(kCacheLineBytes, 4 * out.rows);
    plan.result_rows = Divisor(out.rows);
    plan.block_rows = Divisor(plan.items_per_block * out.rows);
  }
  plan.out = plan_transfer(out, problem.batch, plan.in.tile);
  plan.launch = {ceil_div<int64_t>(problem.batch.count, plan.items_per_block), kMaxThreads,
                 place({&plan.in.tile}, plan.items_per_block)};
  return plan;
}

// A tile is `lines` lines of the operand by `words` words of each. A word is an element, or 4 bytes of them.
struct TileShape {
  int lines, words;
};

GLASS_HOST_DEVICE constexpr TileShape transpose_tile(int element_bytes) {
  // Memory is slower in runs of under 256 bytes. A tile of narrow elements stays small by reading half of
  // one, and leaves the other half in the L2 cache for its neighbour.
  if (element_bytes == 1) return {256, 32};
  if (element_bytes == 2) return {128, 32};
  return element_bytes == 4 ? TileShape{64, 64} : element_bytes == 8 ? TileShape{64, 32} : TileShape{32, 32};
}

// A write to part of a sector is several times slower than one to all of it. So where the result's rows start
// inside sectors, a tile also holds this many lines of its neighbour, and shifts each row back to a boundary.
GLASS_HOST_DEVICE constexpr int transpose_halo(int element_bytes) { return kSectorBytes / element_bytes; }

inline bool rows_start_on_sectors(const View& view, const Batch& batch, int element_bytes) {
  int64_t strides = view.row_stride;
  for (int dim = 0; dim < batch.rank; ++dim) strides |= view.batch_strides.of[dim];
  return (reinterpret_cast<intptr_t>(view.data) | strides * element_bytes) % kSectorBytes == 0;
}

struct TiledTransposePlan {
  LaunchSize launch;
  WideDivisor tiles_across, tiles_down;  // of the result
  int halo = 0;
  bool reads_words = false;
  // Otherwise dense lines are read as the aligned words that they touch, if those lie within this many
  // elements.
  int64_t window_limit = 0;
};

inline TiledTransposePlan plan_tiled_transpose(const TransposeProblem& problem) {
  const int bytes = problem.element_bytes;
  const int word_bytes = std::max(bytes, 4);
  const TileShape tile = transpose_tile(bytes);
  TiledTransposePlan plan;
  plan.halo = rows_start_on_sectors(problem.out, problem.batch, bytes) ? 0 : transpose_halo(bytes);
  plan.tiles_across = WideDivisor(ceil_div<int64_t>(problem.out.cols + plan.halo, tile.lines));
  plan.tiles_down = WideDivisor(ceil_div<int64_t>(problem.out.rows, tile.words * word_bytes / bytes));
  if (problem.in.row_stride == 1) {
    plan.reads_words = row_access_bytes(problem.in.transposed(), problem.batch, bytes) >= word_bytes;
    plan.window_limit = reach(problem.in, problem.batch);
  }

  plan.launch = {problem.batch.count * plan.tiles_across.value() * plan.tiles_down.value(), kMaxThreads,
                 (tile.lines + transpose_halo(bytes)) * (tile.words + 1) * word_bytes};
  return plan;
}

// The same copy in the widest elements that its strides allow.
inline TransposeProblem widened_copy(TransposeProblem problem) {
  View &in = problem.in, &out = problem.out;
  if (!out.is_row_major()) {
    in = in.transposed();
    out = out.transposed();
  }
  const auto merge_rows = [](View& view, int64_t count) { view.cols *= count; };
  if (in.col_stride == 1 && in.row_stride == in.cols) {
    merge_rows(in, in.rows);
    merge_rows(out, out.rows);
    in.rows = out.rows = 1;
  }
  Batch& batch = problem.batch;
  const int64_t size = in.cols;
  if (in.rows == 1 && (in.col_stride == 1 || size == 1) && batch.has_uniform_stride(in.batch_strides, size) &&
      batch.has_uniform_stride(out.batch_strides, size)) {
    merge_rows(in, batch.count);
    merge_rows(out, batch.count);
    in.col_stride = out.col_stride = 1;
    batch = Batch{};
  }
  const int bytes = problem.element_bytes;
  problem.element_bytes = std::min(row_access_bytes(in, batch, bytes), row_access_bytes(out, batch, bytes));
  const int factor = problem.element_bytes / bytes;
  for (View* view : {&in, &out}) {
    view->cols /= factor;
    view->row_stride /= factor;
    for (int64_t& stride : view->batch_strides.of) stride /= factor;
  }
  return problem;
}

inline constexpr int kCopiesPerThread = 4;

struct CopyPlan {
  LaunchSize launch;
  int64_t elements = 0;
  WideDivisor rows, cols;
  bool is_one_run = false;
};

inline CopyPlan plan_copy(const TransposeProblem& problem) {
  const int64_t elements = problem.batch.count * problem.out.rows * problem.out.cols;
  return {{ceil_div<int64_t>(elements, int64_t{kCopiesPerThread} * kMaxThreads), kMaxThreads, 0},
          elements,
          WideDivisor(problem.out.rows),
          WideDivisor(problem.out.cols),
          elements == problem.out.cols && problem.in.col_stride == 1};
}

}  // namespace glass::gpu
