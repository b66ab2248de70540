// A long, thin matrix is a batch of short ones, which is how the staged kernels get to serve it.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <stdexcept>

#include "core/gpu/staging.h"

namespace glass::gpu {

enum class Along : uint8_t { Rows, Columns };

// As many lines as fit in `budget`. They are a multiple of 32, so that a slice ends on a sector.
inline int64_t lines_per_slice(int64_t line_bytes, int budget = kStagedBytes) {
  return std::max<int64_t>(1, budget / line_bytes / kWarpSize) * kWarpSize;
}

// These two give a batch, and each of its views, a new innermost dimension.
inline void insert_innermost(Batch& batch, int64_t size) {
  std::copy_backward(batch.sizes, batch.sizes + kMaxBatchRank, std::end(batch.sizes));
  batch.sizes[0] = Divisor(size);
  batch.rank = batch.count == 1 ? 1 : batch.rank + 1;
  batch.count *= static_cast<uint32_t>(size);
}

inline void insert_innermost(View& view, int64_t stride) {
  auto& strides = view.batch_strides.of;
  std::copy_backward(strides, strides + kMaxBatchRank, std::end(strides));
  strides[0] = stride;
}

// Cuts `cut` into slices of `length` rows or columns, which become the innermost batch dimension, and over
// which `whole` is broadcast. Calls `visit` with the problem of the full slices, and again for a last,
// shorter one.
template <class Problem, class Visit>
void for_each_slicing(const Problem& problem, int element_bytes, Along along, int64_t length,
                      std::initializer_list<View Problem::*> cut,
                      std::initializer_list<View Problem::*> whole, Visit visit) {
  const auto extent = along == Along::Rows ? &View::rows : &View::cols;
  const auto stride = along == Along::Rows ? &View::row_stride : &View::col_stride;
  const int64_t total = problem.out.*extent;
  const int64_t slices = total / length;
  if (slices * problem.batch.count > kMaxBatchCount) throw std::length_error("the result is too large");

  Problem sliced = problem;
  for (const auto member : cut) {
    View& view = sliced.*member;
    view.*extent = length;
    insert_innermost(view, length * view.*stride);
  }
  for (const auto member : whole) insert_innermost(sliced.*member, 0);
  insert_innermost(sliced.batch, slices);
  visit(sliced);

  if (total % length == 0) return;
  Problem rest = problem;
  for (const auto member : cut) {
    View& view = rest.*member;
    view.*extent = total % length;
    if (view.data) view.data = static_cast<char*>(view.data) + slices * length * view.*stride * element_bytes;
  }
  visit(rest);
}

}  // namespace glass::gpu
