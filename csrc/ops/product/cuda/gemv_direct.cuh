// What the two kernels that read global memory directly have in common.
//
// They are written over a source, which lets segments use them too. It has:
//   Element                  the operands' type
//   operands(item)           -> GemvOperands
//   store(item, row, sum)    finishes one element of the result
#pragma once

#include "core/gpu/diagonals.cuh"
#include "core/gpu/reduction.cuh"
#include "ops/product/cuda/gemv_plan.h"

namespace glass::gpu {

template <class T>
struct GemvOperands {
  const T* A;  // null if the item's product counts as 0
  const T* x;
};

// Takes a kernel's sums: straight to the source, or to a workspace from which a second launch finishes them.
template <class Source>
struct GemvSink {
  using Sum = Compute<typename Source::Element>;

  Source source;
  PartialSums<Sum> partials;
  WideDivisor rows;

  void hold_splits(int64_t items, int64_t k_splits, CudaContext& context) {
    partials = partials.allocate(items * rows.value(), static_cast<int>(k_splits), context);
  }

  void finish(CudaContext& context) const {
    if (partials.data != nullptr) finish_sums(partials, *this, context);
  }

  GLASS_DEVICE void put(int64_t item, int64_t row, int64_t k_split, Sum sum) const {
    if (partials.data != nullptr) {
      partials(static_cast<int>(k_split), item * rows.value() + row) = sum;
    } else {
      source.store(item, row, sum);
    }
  }

  GLASS_DEVICE void operator()(int64_t index, Sum total) const {
    const auto [item, row] = rows.divide(index);
    source.store(item, row, total);
  }
};

// `overwrites_x` holds every result back until all of x has been read.
template <class Source, class Plan, class Kernel>
void launch_direct(Kernel kernel, const Source& source, const GemvShape& shape, const Plan& plan,
                   bool overwrites_x, CudaContext& context) {
  GemvSink<Source> sink{source, {}, WideDivisor(shape.rows)};
  const int64_t k_splits = plan.split.k_splits.value();
  if (k_splits > 1 || overwrites_x) sink.hold_splits(shape.items, k_splits, context);
  launch(kernel, plan.launch, context, sink, shape, plan);
  sink.finish(context);
}

GLASS_DEVICE Range<int64_t> columns_of_split(const ColumnSplit& split, int64_t k_split, int64_t cols) {
  const int64_t begin = k_split * split.cols_per_split;
  return {begin, min(begin + split.cols_per_split, cols)};
}

// Narrows `columns` to those that any of the rows from `first_row` to `last_row` has in the triangle.
GLASS_DEVICE Range<int64_t> clip_to(Triangle part, Range<int64_t> columns, int64_t first_row,
                                    int64_t last_row) {
  return {is_upper(part) ? max(columns.begin, first_row) : columns.begin,
          is_lower(part) ? min(columns.end, last_row + 1) : columns.end};
}

}  // namespace glass::gpu
