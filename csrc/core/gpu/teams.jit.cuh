// What the kernels that are compiled for their size have in common. Each gives an item to a team, which is
// one thread or a tile of lanes.
#pragma once

#include "glass/detail/transfer.cuh"

namespace glass::gpu {

using namespace detail;

inline constexpr int kMostTeamThreads = 128;

// Rounds `elements` up to an odd number of whole packs. Lines that far apart start in different banks.
GLASS_HOST_DEVICE constexpr int odd_packs(int elements, int element_bytes) {
  const int pack = kPackBytes / element_bytes;
  return (ceil_div(elements, pack) | 1) * pack;
}

#ifdef __CUDACC_RTC__
// For __launch_bounds__, where 0 leaves it to the compiler. Except for sm_90, that would spill part of a
// thread's small matrix in order to fit one more block.
constexpr int least_blocks(int lanes) { return __CUDA_ARCH__ != 900 && lanes == 1 ? 1 : 0; }
#endif

}  // namespace glass::gpu
