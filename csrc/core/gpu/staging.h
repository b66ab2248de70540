// Plans the copies between global and shared memory that glass/detail/transfer.cuh describes.
#pragma once

#include <algorithm>

#include "core/gpu/launch_size.h"
#include "core/view.h"

namespace glass::gpu {

// Enough to keep a dozen blocks on a multiprocessor, so that some are always loading while others compute.
inline constexpr int kStagedBytes = 16 * 1024;
inline constexpr int kStagedThreads = 128;

// The widest access, in bytes, by which all rows can be walked from end to end.
inline int row_access_bytes(const Tile& tile) {
  const int64_t bytes = tile.element_bytes;
  if (tile.col_pitch != 1) return tile.element_bytes;
  return common_alignment(
      {tile.alignment, tile.bytes_per_item(), tile.cols * bytes, tile.rows > 1 ? tile.row_pitch * bytes : 0});
}

inline Access access_to(const Tile& tile) {
  const auto rows_are_vec4s = [](const Tile& rows) {
    return rows.cols % kVec4 == 0 &&
           row_access_bytes(rows) >= std::min(kVec4 * rows.element_bytes, kPackBytes);
  };
  if (rows_are_vec4s(tile)) return Access::RowVec4;
  return rows_are_vec4s(tile.transposed()) ? Access::ColumnVec4 : Access::Elements;
}

// Padding against bank conflicts, for the pitches that neighbouring threads step by. A padded pitch is an odd
// number of packs, so pack accesses never conflict and scalar ones at most four ways. Any padding rules out
// the flat copy, so pad items only if a warp works on several at once.
struct Padding {
  bool lines = false;
  bool items = false;
  bool vec4s = false;  // leaves room to round both extents up to a multiple of four
  // Instead, lines an odd number of elements apart: no conflicts at all, but no copies in packs.
  bool odd = false;
};

// One dense row that is repeated, such as a bias, is best copied by rows too.
inline bool is_staged_by_rows(const View& view) {
  return view.is_row_major() || (view.cols > 1 && view.row_stride == 0 && view.col_stride == 1);
}

inline Tile lay_out(const View& view, int element_bytes, Padding padding, bool shared_by_batch) {
  const auto padded = [&](int pitch, bool wanted) {
    return wanted && pitch * element_bytes % (2 * kPackBytes) == 0 ? pitch + kPackBytes / element_bytes
                                                                   : pitch;
  };
  const bool row_major = is_staged_by_rows(view);
  const View by_line = row_major ? view : view.transposed();
  Tile tile;
  tile.rows = static_cast<int>(by_line.rows);
  tile.cols = static_cast<int>(by_line.cols);
  tile.element_bytes = element_bytes;
  tile.col_pitch = 1;
  const int multiple = padding.vec4s ? kVec4 : 1;
  tile.row_pitch = padding.odd ? tile.cols | 1 : padded(round_up(tile.cols, multiple), padding.lines);
  const int pitch = padded(round_up(tile.rows, multiple) * tile.row_pitch, padding.items && !padding.odd);
  tile.item_pitch = shared_by_batch ? 0 : pitch;
  tile.matrix_bytes = pitch * element_bytes;
  return row_major ? tile : tile.transposed();
}

// Whether the whole batch is one run without gaps, row after row.
inline bool is_packed_by_rows(const View& view, const Batch& batch) {
  return (view.cols == 1 || view.col_stride == 1) && (view.rows == 1 || view.row_stride == view.cols) &&
         batch.has_uniform_stride(view.batch_strides, view.rows * view.cols);
}

// Lines up to this long are copied whole: memory is fetched in pieces of this size anyway.
inline constexpr int kFetchBytes = 64;

// The bytes that one copy instruction moves along the rows of both sides. There is no asynchronous copy of
// under 4 bytes, so those go element by element.
inline int chunk_bytes(const View& global, const Batch& batch, const Tile& local, int max_chunk_bytes) {
  const int bytes = local.element_bytes;
  const int widest =
      std::min({row_access_bytes(global, batch, bytes), row_access_bytes(local), max_chunk_bytes});
  return widest < 4 ? bytes : std::max(bytes, widest);
}

// Whether a matrix is one run without gaps, row after row, on both sides.
inline bool is_one_run(const View& global, const Tile& local) {
  const bool dense_rows = global.cols == 1 || (global.col_stride == 1 && local.col_pitch == 1);
  return dense_rows &&
         (global.rows == 1 || (global.row_stride == global.cols && local.row_pitch == local.cols));
}

// Without the L1 cache, short lines that land apart are fetched several times, and all reads of a broadcast
// operand queue at one slice of the L2 cache.
inline bool suits_l1(const View& global, const Batch& batch, const Tile& local) {
  const bool is_broadcast =
      (batch.count > 1 && global.batch_strides.of[0] == 0) || (global.rows > 1 && global.row_stride == 0);
  return is_broadcast || local.cols * local.element_bytes < kCacheLineBytes;
}

// Plans the copy between `view` and `tile`, of which only `part` is needed. `max_chunk_bytes` is for items
// whose alignment the batch strides do not tell.
inline Transfer plan_transfer(const View& view, const Batch& batch, const Tile& tile,
                              Triangle part = Triangle::Full, int max_chunk_bytes = kPackBytes) {
  // Turn both sides so that the lines to copy are their rows.
  const bool row_major = is_staged_by_rows(view);
  View global = row_major ? view : view.transposed();
  Tile local = row_major ? tile : tile.transposed();
  const int bytes = tile.element_bytes;
  const bool dense = is_one_run(global, local);

  Transfer transfer;
  transfer.item_elements = local.rows * local.cols;
  transfer.packed = is_packed_by_rows(global, batch);
  transfer.flat = dense && (tile.item_pitch == 0 || tile.item_pitch == transfer.item_elements) &&
                  batch.has_uniform_stride(view.batch_strides, tile.item_pitch);

  // Skip what lies outside a triangle only if the lines are long, and are copied asynchronously.
  if (global.cols * bytes > kFetchBytes &&
      (transfer.flat || chunk_bytes(global, batch, local, max_chunk_bytes) >= 4))
    transfer.part = row_major ? part : transposed(part);
  // A dense matrix that is copied whole is one long line, which may allow wider chunks.
  if (dense && transfer.part == Triangle::Full) {
    global.cols = local.cols = transfer.item_elements;
    global.rows = local.rows = 1;
    global.col_stride = local.col_pitch = 1;
  }

  transfer.data = view.data;
  transfer.misalignment = static_cast<int>(reinterpret_cast<uintptr_t>(view.data) % kPackBytes);
  transfer.batch_strides = view.batch_strides;
  transfer.evenly_spaced = batch.has_uniform_stride(view.batch_strides, view.batch_strides.of[0]);
  transfer.line_stride = global.row_stride;
  transfer.element_stride = global.col_stride;
  transfer.item_pitch = tile.item_pitch;
  transfer.line_pitch = local.row_pitch;
  transfer.element_pitch = local.col_pitch;
  transfer.lines = local.rows;
  transfer.chunk = transfer.flat && transfer.part != Triangle::Full
                       ? 1
                       : chunk_bytes(global, batch, local, max_chunk_bytes) / bytes;
  transfer.chunks_per_line = Divisor(local.cols / transfer.chunk);
  transfer.chunks_per_item = Divisor(transfer.item_elements / transfer.chunk);
  transfer.through_l1 = suits_l1(global, batch, local);
  return transfer;
}

// In a kernel that only streams, padded lines of any length are copied faster through the L1 cache.
inline void copy_lines_through_l1(Transfer& transfer) { transfer.through_l1 |= transfer.lines > 1; }

inline bool is_widened(DType dtype) { return dtype != compute_dtype(dtype); }

// A transfer between `dtype` in global memory and its compute type in the tile.
inline Transfer plan_converting_transfer(const View& view, DType dtype, const Batch& batch, const Tile& tile,
                                         Triangle part = Triangle::Full) {
  if (!is_widened(dtype)) return plan_transfer(view, batch, tile, part);
  // Elements twice as wide at twice the address fall into the same chunks.
  View widened = view;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): only its alignment is used.
  widened.data = reinterpret_cast<void*>(2 * reinterpret_cast<uintptr_t>(view.data));
  Transfer transfer = plan_transfer(widened, batch, tile);
  // There is code for whole packs and for single elements.
  if (transfer.chunk == 2) transfer = plan_transfer(widened, batch, tile, Triangle::Full, tile.element_bytes);
  transfer.data = view.data;
  transfer.converted_from = dtype;
  return transfer;
}

// For a kernel that is compiled at run time, which has no code for other chunks.
inline void keep_to_packs_or_elements(Transfer& transfer, int element_bytes) {
  if (transfer.chunk == 1 || transfer.chunk * element_bytes == kPackBytes) return;
  transfer.chunks_per_line = Divisor(int64_t{transfer.chunks_per_line.value()} * transfer.chunk);
  transfer.chunks_per_item = Divisor(transfer.item_elements);
  transfer.chunk = 1;
}

// A flat tile starts as far from a pack boundary as its source, so that any source moves in packs.
inline Staged mirror_alignment(Tile tile, const Transfer& transfer) {
  if (transfer.flat) tile.alignment = common_alignment({transfer.misalignment, tile.bytes_per_item()});
  return {tile, transfer};
}

enum class Use : uint8_t { Read, Overwritten };

inline bool is_staged_once(const View& view, const Batch& batch, Use use) {
  return use == Use::Read && batch.count > 1 && batch.is_shared(view.batch_strides);
}

inline Staged plan_staging(const View& view, int element_bytes, const Batch& batch, Padding padding,
                           Use use = Use::Read, Triangle part = Triangle::Full) {
  const Tile tile = lay_out(view, element_bytes, padding, is_staged_once(view, batch, use));
  return mirror_alignment(tile, plan_transfer(view, batch, tile, part));
}

inline Staged plan_widened_staging(const View& view, DType dtype, const Batch& batch, Padding padding,
                                   Use use, Triangle part = Triangle::Full) {
  const Tile tile = lay_out(view, size_of(compute_dtype(dtype)), padding, is_staged_once(view, batch, use));
  return mirror_alignment(tile, plan_converting_transfer(view, dtype, batch, tile, part));
}

// Gives each tile its offset, after the first `reserved` bytes, and returns the bytes used in all.
inline int place(std::initializer_list<Tile*> tiles, int items, int reserved = 0) {
  int end = round_up(reserved, kPackBytes);
  for (Tile* tile : tiles) {
    tile->offset = end;
    const int mirror_slack = tile->alignment < kPackBytes ? kPackBytes : 0;
    end += round_up(tile->matrix_bytes + (items - 1) * tile->bytes_per_item(), kPackBytes) + mirror_slack;
  }
  return end;
}

// Rounds a block's items down so that they end on a sector, and two blocks never fetch or write the same one.
inline int64_t in_whole_sectors(int64_t items) { return items < 32 ? items : items - items % 8; }

// As many items as fit `budget`, but few enough that a small batch still spreads over the whole GPU.
inline int items_per_block(int64_t count, int bytes_per_item, const DeviceLimits& device,
                           int budget = kStagedBytes) {
  const int64_t fitting = budget / std::max(bytes_per_item, 4);
  const int64_t spread = ceil_div<int64_t>(count, int64_t{2} * device.multiprocessors);
  return static_cast<int>(in_whole_sectors(std::max<int64_t>(1, std::min(fitting, spread))));
}

// For a kernel that only streams. Few blocks with a large matrix fit on a multiprocessor, so each needs more
// threads to copy it.
inline int streaming_threads(const Tile& matrix) {
  return matrix.bytes_per_item() > kStagedBytes ? kMaxThreads : kStagedThreads;
}

// Enough threads for `tasks`, and never so few that staging is slow.
inline int staged_threads(int64_t tasks) {
  return static_cast<int>(
      std::clamp<int64_t>(round_up<int64_t>(tasks, kWarpSize), kStagedThreads, kMaxThreads));
}

}  // namespace glass::gpu
