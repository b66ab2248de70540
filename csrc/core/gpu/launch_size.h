// What every plan produces, and the facts about GPUs that all of them use.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "core/backend.h"
#include "core/view.h"
#include "glass/detail/transfer.cuh"

namespace glass::gpu {

inline constexpr int kMaxThreads = 256;
inline constexpr int kSectorBytes = 32;
inline constexpr int kCacheLineBytes = 128;
inline constexpr int kPacksPerCacheLine = kCacheLineBytes / kPackBytes;

// About as many threads as keep the memory system busy, each with a few loads in flight.
inline int64_t saturating_threads(const DeviceLimits& device) {
  return device.multiprocessors * int64_t{1024};
}

// The largest power of two, up to kPackBytes, that divides all of `byte_counts`.
inline int common_alignment(std::initializer_list<int64_t> byte_counts) {
  int64_t bits = kPackBytes;
  for (const int64_t count : byte_counts) bits |= count;
  return static_cast<int>(bits & -bits);
}

// The elements from the first of a view's matrix to its last.
inline int64_t reach(const View& view) {
  return (view.rows - 1) * view.row_stride + (view.cols - 1) * view.col_stride + 1;
}

// The same for the whole batch.
inline int64_t reach(const View& view, const Batch& batch) {
  return batch.offset(batch.count - 1, view.batch_strides) + reach(view);
}

// The alignment in bytes that the first elements of all items have.
inline int item_alignment(const View& view, const Batch& batch, int element_bytes) {
  int alignment = common_alignment({reinterpret_cast<intptr_t>(view.data)});
  for (int dim = 0; dim < batch.rank; ++dim) {
    if (batch.sizes[dim].value() == 1) continue;
    alignment = common_alignment({alignment, view.batch_strides.of[dim] * element_bytes});
  }
  return alignment;
}

// The widest access, in bytes, by which all rows can be walked from end to end.
inline int row_access_bytes(const View& view, const Batch& batch, int element_bytes) {
  if (view.col_stride != 1) return element_bytes;
  return common_alignment({item_alignment(view, batch, element_bytes), view.cols * element_bytes,
                           view.rows > 1 ? view.row_stride * element_bytes : 0});
}

}  // namespace glass::gpu
