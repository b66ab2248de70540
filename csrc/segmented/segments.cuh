// Finding a segment's operands, and writing its result.
#pragma once

#include <cassert>

#include "core/gpu/reduction.cuh"
#include "segmented/plan.h"

namespace glass::gpu {

struct Segment {
  uint32_t item;
  int64_t index;
};

// Where a segment's part of `operand` starts, in elements, or -1 if it is to be skipped.
GLASS_DEVICE int64_t locate(const SegmentedProblem& problem, const SegmentedView& operand, Segment segment) {
  const int64_t index = operand.index[segment.index];
  if (index < 0 || index >= operand.limit) {
    assert(index == -1 && problem.addressing == Addressing::Rows && "glass_torch: offset or index out of range");
    return -1;
  }
  return problem.batch.offset(segment.item, operand.view.batch_strides) + index * operand.step;
}

template <class T>
GLASS_DEVICE T* pointer_to(const SegmentedProblem& problem, const SegmentedView& operand, Segment segment) {
  const int64_t offset = locate(problem, operand, segment);
  return offset < 0 ? nullptr : static_cast<T*>(operand.view.data) + offset;
}

// s_scale * s for one row of a segment, or 0 without them.
template <class T>
GLASS_DEVICE Compute<T> scaled_addend(const SegmentedGemvProblem& problem, Segment segment, int64_t row) {
  if (problem.s.view.data == nullptr) return 0;
  const T* s = pointer_to<T>(problem, problem.s, segment);
  const T* scale = pointer_to<T>(problem, problem.s_scale, segment);
  return s != nullptr && scale != nullptr ? widen(*scale) * widen(s[row * problem.s.view.row_stride]) : Compute<T>(0);
}

// Writes or adds elements of the result, or of this block's copy of it.
template <class T>
struct ResultWriter {
  void* data;
  bool accumulate;
  Divisor copies;
  int64_t elements_per_copy;

  GLASS_DEVICE void operator()(int64_t offset, Compute<T> value) const {
    if (accumulate) {
      atomicAdd(static_cast<Compute<T>*>(data) + copies.divide(blockIdx.x).remainder * elements_per_copy + offset, value);
    } else {
      static_cast<T*>(data)[offset] = convert<T>(value);
    }
  }
};

template <class T>
struct AddToResult {
  T* result;

  // Elements that no segment addresses may be another tensor's, and must not even be rewritten.
  GLASS_DEVICE void operator()(int64_t offset, T total) const {
    if (total != T(0)) result[offset] += total;
  }
};

// Calls `run` with the writer for the problem, and afterwards sums the copies of the result if it made any.
template <class T, class Run>
void with_result_writer(const SegmentedProblem& problem, CudaContext& context, Run run) {
  const Replication plan = plan_replication(problem);
  if (plan.copies == 1) return run(ResultWriter<T>{problem.out.view.data, problem.accumulate, {}, 0});
  const auto copies = PartialSums<Compute<T>>::allocate(plan.elements, plan.copies, context);
  fill_bytes(copies.data, 0, plan.elements * plan.copies * sizeof(Compute<T>), context);
  run(ResultWriter<T>{copies.data, true, Divisor(plan.copies), plan.elements});
  finish_sums(copies, AddToResult<Compute<T>>{static_cast<Compute<T>*>(problem.out.view.data)}, context);
}

void launch_ordered(const SegmentedGemvProblem& problem, CudaContext& context);
void launch_ordered(const SegmentedGerProblem& problem, CudaContext& context);

}  // namespace glass::gpu
