// The copies that gather_plan.h plans. An offset counts elements, and is negative for an item to leave out.
#pragma once

#include "core/gpu/launch.cuh"
#include "ops/segmented/cuda/gather_plan.h"

namespace glass::gpu {

template <class T>
class Gatherer {
 public:
  GLASS_DEVICE explicit Gatherer(const Gather& plan) : plan_(plan), items_(items_at<T>(plan.tile)) {}

  GLASS_DEVICE bool is_unaligned(int64_t offset) const {
    return !plan_.in_windows && offset >= 0 && (offset & (plan_.aligned.chunk - 1)) != 0;
  }

  // The whole block calls this. The items may be read after finish_staging().
  GLASS_DEVICE void start(const int64_t* offsets, int count, bool any_unaligned) const {
    if (plan_.in_windows) return copy_windows(offsets, count);
    stage_scattered(any_unaligned ? plan_.unaligned : plan_.aligned, items_.first.data, count,
                    [&](uint32_t item) { return offsets[item]; });
  }

  GLASS_DEVICE SharedMatrix<T> item(int index, int64_t offset) const {
    SharedMatrix<T> matrix = items_[index];
    matrix.data += plan_.in_windows ? shift(offset) : 0;
    return matrix;
  }

 private:
  static constexpr int kPack = kPackSize<T>;

  GLASS_DEVICE int shift(int64_t offset) const {
    return (plan_.aligned.misalignment / uint32_t{sizeof(T)} + static_cast<uint32_t>(offset)) % kPack;
  }

  GLASS_DEVICE void copy_windows(const int64_t* offsets, int count) const {
    const T* data = static_cast<const T*>(plan_.aligned.data);
    const CachingCopy<kPackBytes, false> copy(plan_.aligned.evict_first);
#pragma unroll 1
    for (uint32_t index = threadIdx.x; index < count * plan_.packs_per_window.value(); index += blockDim.x) {
      const auto [item, pack] = plan_.packs_per_window.divide(index);
      const int64_t offset = offsets[item];
      const int in_item = pack * kPack - shift(offset);
      if (offset < 0 || in_item >= plan_.aligned.item_elements) continue;
      const int64_t first = offset + in_item;
      T* target = items_.first.data + index * kPack;
      if (first >= 0 && first + kPack <= plan_.operand_elements) {
        copy(data + first, target);
      } else {
#pragma unroll 1
        for (int i = 0; i < kPack; ++i) {
          if (first + i >= 0 && first + i < plan_.operand_elements) target[i] = data[first + i];
        }
      }
    }
  }

  const Gather& plan_;
  SharedItems<T> items_;
};

}  // namespace glass::gpu
