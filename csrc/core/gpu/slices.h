// A long, thin matrix is a batch of short ones, which is how the staged kernels get to serve it.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <stdexcept>

#include "core/gpu/staging.h"

namespace glass::gpu {

enum class Axis : uint8_t { Rows, Columns };

// A block's worth, in whole warps and so in whole sectors.
inline int64_t lines_per_slice(int64_t line_bytes, int budget = kStagedBytes) {
  return std::max<int64_t>(1, budget / line_bytes / kWarpSize) * kWarpSize;
}

// Cuts `cut` into slices of `length` rows or columns, which become the innermost batch dimension, and over
// which `whole` is broadcast. Calls `run` with the problem of the full slices, and again for a last, shorter
// one.
template <class Problem, class Run>
void for_each_slicing(const Problem& problem, int element_bytes, Axis axis, int64_t length,
                      std::initializer_list<View Problem::*> cut,
                      std::initializer_list<View Problem::*> whole, Run run) {
  const auto extent = axis == Axis::Rows ? &View::rows : &View::cols;
  const auto stride = axis == Axis::Rows ? &View::row_stride : &View::col_stride;
  const int64_t total = problem.out.*extent;
  const int64_t slices = total / length;
  if (slices * problem.batch.count > kMaxBatchCount) throw std::length_error("the result is too large");

  Problem sliced = problem;
  const auto insert_innermost = [&](auto& array, auto value) {
    for (int dim = problem.batch.rank; dim > 0; --dim) array[dim] = array[dim - 1];
    array[0] = value;
  };
  for (const auto member : cut) {
    View& view = sliced.*member;
    view.*extent = length;
    insert_innermost(view.batch_strides.of, length * view.*stride);
  }
  for (const auto member : whole) insert_innermost((sliced.*member).batch_strides.of, int64_t{0});
  insert_innermost(sliced.batch.sizes, Divisor(slices));
  sliced.batch.rank = problem.batch.count == 1 ? 1 : problem.batch.rank + 1;
  sliced.batch.count *= static_cast<uint32_t>(slices);
  run(sliced);

  if (total % length == 0) return;
  Problem rest = problem;
  for (const auto member : cut) {
    View& view = rest.*member;
    view.*extent = total % length;
    if (view.data) view.data = static_cast<char*>(view.data) + slices * length * view.*stride * element_bytes;
  }
  run(rest);
}

}  // namespace glass::gpu
