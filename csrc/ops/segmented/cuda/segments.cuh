// Finding a segment's operands, and writing its result.
#pragma once

#include <cassert>

#include "core/gpu/reduction.cuh"
#include "ops/segmented/cuda/plan.h"

namespace glass::gpu {

struct Segment {
  uint32_t item;
  int64_t index;
};

// A list that is read once is marked as such, or it would push the gathered vectors out of the L2 cache.
GLASS_DEVICE int64_t read_index(const IndexList& list, int64_t segment, bool once) {
  if (!once || list.data == nullptr) return list[segment];
  if (list.is_int64) return __ldcs(static_cast<const int64_t*>(list.data) + segment * list.stride);
  return __ldcs(static_cast<const int32_t*>(list.data) + segment * list.stride);
}

// Where a segment's part of `operand` starts, in elements, or -1 if it is to be skipped.
GLASS_DEVICE int64_t locate(const SegmentedProblem& problem, const SegmentedView& operand, Segment segment) {
  const int64_t index = read_index(operand.index, segment.index, /*once=*/problem.batch.count == 1);
  if (index < 0 || index >= operand.limit) {
    assert(index == -1 && problem.addressing == Addressing::Rows &&
           "glass_torch: offset or index out of range");
    return -1;
  }
  return problem.batch.offset(segment.item, operand.view.batch_strides) + index * operand.step;
}

template <class T>
GLASS_DEVICE T* pointer_to(const SegmentedProblem& problem, const SegmentedView& operand, Segment segment) {
  const int64_t offset = locate(problem, operand, segment);
  return offset < 0 ? nullptr : static_cast<T*>(operand.view.data) + offset;
}

// Where a segment's result goes, and what is added to its product on the way.
template <class T>
struct Destination {
  int64_t out = -1;
  const T* y = nullptr;
  const T* s = nullptr;
  Compute<T> s_scale = 0;

  Destination() = default;

  GLASS_DEVICE Destination(const SegmentedGemvProblem& problem, Segment segment)
      : out(locate(problem, problem.out, segment)) {
    if (problem.y.view.data != nullptr) y = pointer_to<T>(problem, problem.y, segment);
    if (problem.s.view.data == nullptr) return;
    s = pointer_to<T>(problem, problem.s, segment);
    s_scale = widen(
        problem.s_scale.view.item<T>(problem.batch, segment.item)[segment.index * problem.s_scale.step]);
  }

  GLASS_DEVICE Compute<T> value(const SegmentedGemvProblem& problem, int64_t row, Compute<T> product) const {
    Compute<T> sum = static_cast<Compute<T>>(problem.alpha) * product;
    if (y != nullptr)
      sum += static_cast<Compute<T>>(problem.beta) * widen(y[row * problem.y.view.row_stride]);
    if (s != nullptr) sum += s_scale * widen(s[row * problem.s.view.row_stride]);
    return sum;
  }
};
static_assert(sizeof(Destination<double>) == kDestinationBytes &&
              sizeof(Destination<float>) == kDestinationBytes);

// Writes or adds elements of the result, or of this block's copy of it.
template <class T>
struct ResultWriter {
  void* data;
  bool accumulate;
  Divisor copies;
  int64_t elements_per_copy;

  GLASS_DEVICE Compute<T>* sums() const {
    return static_cast<Compute<T>*>(data) + copies.divide(blockIdx.x).remainder * elements_per_copy;
  }

  GLASS_DEVICE void operator()(int64_t offset, Compute<T> value) const {
    if (accumulate) {
      atomicAdd(sums() + offset, value);
    } else {
      static_cast<T*>(data)[offset] = convert<T>(value);
    }
  }

  // Four adjacent elements, in one instruction if they are aligned for it.
  GLASS_DEVICE void operator()(int64_t offset, const Compute<T> (&values)[kVec4]) const {
    if (T* target = static_cast<T*>(data) + offset;
        !accumulate && misalignment(target) % Pack<T, kVec4>::kWordBytes == 0) {
      return Pack<T, kVec4>{
          {convert<T>(values[0]), convert<T>(values[1]), convert<T>(values[2]), convert<T>(values[3])}}
          .store(target);
    }
#if __CUDA_ARCH__ >= 900
    if constexpr (std::is_same_v<Compute<T>, float>) {
      if (accumulate && misalignment(sums() + offset) == 0) {
        atomicAdd(reinterpret_cast<float4*>(sums() + offset),
                  make_float4(values[0], values[1], values[2], values[3]));
        return;
      }
    }
#endif
#pragma unroll
    for (int i = 0; i < kVec4; ++i) (*this)(offset + i, values[i]);
  }

  GLASS_DEVICE void operator()(const SegmentedGemvProblem& problem, const Destination<T>& destination,
                               int64_t row, Compute<T> product) const {
    if (destination.out >= 0)
      (*this)(destination.out + row * problem.out.view.row_stride, destination.value(problem, row, product));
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

void launch_grouped(const SegmentedGemvProblem& problem, CudaContext& context);
void launch_batched(const SegmentedGemvProblem& problem, CudaContext& context);
void launch_deterministic(const SegmentedGemvProblem& problem, CudaContext& context);
void launch_deterministic(const SegmentedGerProblem& problem, CudaContext& context);

}  // namespace glass::gpu
