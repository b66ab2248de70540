// Reductions over the lanes of a scope. Every lane gets the same result.
#pragma once

#include "branchless.cuh"
#include "scope.cuh"

namespace glass::detail {

/// `combine` is commutative. It need not be associative.
template <class Lanes, class T, class Combine>
GLASS_HOST_DEVICE T reduce_over(const Lanes& lanes, const T& own, Combine combine) {
  T value = own;
  if constexpr (!std::is_same_v<Lanes, ThreadScope>) {
    if ((lanes.size() & (lanes.size() - 1)) == 0) {
      for (uint32_t gap = 1; gap < lanes.size(); gap *= 2)
        value = combine(value, lanes.shuffle(value, lanes.rank() ^ gap));
    } else {
      value = lanes.shuffle(own, 0);
      for (uint32_t lane = 1; lane < lanes.size(); ++lane) value = combine(value, lanes.shuffle(own, lane));
    }
  }
  return value;
}

template <class Lanes, class T>
GLASS_HOST_DEVICE T sum_over(const Lanes& lanes, const T& own) {
  return reduce_over(lanes, own, [](const T& a, const T& b) { return a + b; });
}

template <class Lanes>
GLASS_HOST_DEVICE uint32_t max_over(const Lanes& lanes, uint32_t value) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<Lanes, ConvergedTileScope<kWarpLanes>>) {
    return __reduce_max_sync(~0u, value);
  } else if constexpr (std::is_same_v<Lanes, ConvergedTileScope<kWarpLanes / 2>>) {
    // The instruction has one result for a warp.
    const bool is_low = threadIdx.x % kWarpLanes < lanes.size();
    const uint32_t low = __reduce_max_sync(~0u, is_low ? value : 0),
                   high = __reduce_max_sync(~0u, is_low ? 0 : value);
    return is_low ? low : high;
  } else
#endif
  {
    for (uint32_t gap = 1; gap < lanes.size(); gap *= 2) {
      const uint32_t other = lanes.shuffle(value, (lanes.rank() + gap) % lanes.size());
      value = other > value ? other : value;
    }
    return value;
  }
}

/// For magnitudes, which have the order of their bits.
template <class Lanes, class T>
GLASS_HOST_DEVICE T largest_over(const Lanes& lanes, const T& own) {
  if constexpr (std::is_same_v<T, float> && !std::is_same_v<Lanes, ThreadScope>) {
    uint32_t bits;
    memcpy(&bits, &own, sizeof(T));
    bits = max_over(lanes, bits);
    T largest;
    memcpy(&largest, &bits, sizeof(T));
    return largest;
  } else {
    return reduce_over(lanes, own, [](const T& a, const T& b) { return larger_of(a, b); });
  }
}

/// Tiles that run together must agree, so for them this covers the whole warp.
template <class Lanes>
GLASS_HOST_DEVICE bool any_over(const Lanes& lanes, bool own) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<Lanes, ConvergedTileScope<Lanes::kMaxLanes>>) {
    return __any_sync(~0u, own);
  } else
#endif
  {
    return max_over(lanes, own) != 0;
  }
}

}  // namespace glass::detail
