// What the host and a generated kernel both know.
#pragma once

#include "glass/detail/arithmetic.cuh"

namespace glass::fusion::device {

using namespace detail;

inline constexpr int kSymbolCapacity = 8;
inline constexpr int kMostCopyDims = 7;
inline constexpr int kWidestChunk = 16;

// The widest access that moves this many bytes in whole chunks.
GLASS_HOST_DEVICE constexpr int dense_chunk_bytes(int64_t bytes) {
  return static_cast<int>(bytes % kWidestChunk == 0 ? kWidestChunk : bytes & -bytes);
}

// A tensor, and how a warp copies a group of its items. Strides and pitches count elements.
struct GlobalTensor {
  struct Dim {
    Divisor size;
    int32_t pitch;   // in the tile
    int64_t stride;  // in global memory
  };

  void* data;
  int64_t item_stride, step_stride;
  // A whole group is one aligned run in row-major order, so no index need be taken apart.
  bool is_dense;
  // Otherwise the warp walks these dimensions in the order of memory. The group's items are one of them.
  bool in_packs;
  int32_t rank;
  Dim dims[kMostCopyDims];
};

struct Sizes {
  int64_t batch;
  int64_t steps[kSymbolCapacity];
};

template <int kTensors>
struct Arguments : Sizes {
  GlobalTensor tensors[kTensors];
};

}  // namespace glass::fusion::device
