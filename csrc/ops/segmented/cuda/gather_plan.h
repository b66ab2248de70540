// How the matrices or vectors that indices pick are copied into shared memory.
#pragma once

#include "core/gpu/staging.h"
#include "ops/segmented/problem.h"

namespace glass::gpu {

// The elements from the first of all segments to their last.
inline int64_t reach(const SegmentedView& operand, const Batch& batch) {
  return reach(operand.view, batch) + (operand.limit - 1) * operand.step;
}

struct Gather {
  Tile tile;
  // A dense item that is not aligned is copied as the aligned packs that it touches, its window. It then
  // starts part of the way into its slot.
  bool in_windows = false;
  Divisor packs_per_window;
  int64_t operand_elements = 0;
  // Without windows, a block picks one of these once it has read its offsets, which are usually aligned.
  Transfer aligned, unaligned;
};

inline Gather plan_gather(const SegmentedProblem& problem, const SegmentedView& operand, Padding padding) {
  const int bytes = size_of(problem.dtype);
  const View& view = operand.view;
  const int step_alignment = common_alignment({operand.step * bytes});
  Gather gather;
  gather.tile = lay_out(view, bytes, padding, false);
  gather.aligned = plan_transfer(view, problem.batch, gather.tile);
  gather.unaligned = plan_transfer(view, problem.batch, gather.tile, Triangle::Full, step_alignment);
  gather.operand_elements = reach(operand, problem.batch);

  const int64_t elements = view.rows * view.cols;
  // Reads of the same few lines would queue at their slices of the L2 cache.
  constexpr int64_t kMaxHotBytes = 1 << 20, kMinHotReads = 8;
  const bool is_hot =
      gather.operand_elements <= kMaxHotBytes / bytes &&
      gather.operand_elements * kMinHotReads / elements <= problem.batch.count * problem.segments;
  if (is_hot) gather.aligned.through_l1 = true;
  const bool dense = gather.aligned.lines == 1 && gather.aligned.element_stride == 1;
  // A small item's window is mostly waste, so it gets one only to avoid 2-byte copies, which are not
  // asynchronous. The vectors of a batch lie close together, so their windows cost no extra memory traffic.
  const int min_window_bytes = view.cols == 1 && problem.batch.count > 1 ? kPackBytes : kFetchBytes;
  const int known_chunk =
      (problem.addressing == Addressing::Rows ? gather.unaligned : gather.aligned).chunk * bytes;
  gather.in_windows = !is_hot && dense && known_chunk < kPackBytes &&
                      (elements * bytes >= min_window_bytes || (known_chunk < 4 && elements > 1));
  if (gather.in_windows) {
    const int alignment = std::min(step_alignment, item_alignment(view, problem.batch, bytes));
    const int64_t packs = ceil_div<int64_t>(elements * bytes + kPackBytes - alignment, kPackBytes);
    gather.packs_per_window = Divisor(packs);
    gather.tile.matrix_bytes = static_cast<int>(packs) * kPackBytes;
    gather.tile.item_pitch = gather.tile.matrix_bytes / bytes;
    gather.tile.alignment = alignment;
  }
  return gather;
}

}  // namespace glass::gpu
