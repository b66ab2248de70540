// Describes a tensor to a generated kernel, which copies a group of its items at a time.
#pragma once

#include "fusion/buffers.h"
#include "fusion/device/arguments.jit.cuh"

namespace glass::fusion {

// `item` has the strides of one item at one step. Empty if it has too many dimensions that cannot be joined.
std::optional<device::GlobalTensor> plan_copy(void* data, const Window& item, int64_t item_stride,
                                              int64_t step_stride, const TileLayout& tile);

}  // namespace glass::fusion
