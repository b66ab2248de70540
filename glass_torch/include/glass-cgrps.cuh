// Lets every routine of <glass.cuh> take a cooperative group as its last argument:
//
//   const auto tile = cooperative_groups::tiled_partition<8>(cooperative_groups::this_thread_block());
//   glass::cgrps::trsv<float, 6>(A, x, tile);
//
// Without one, the group is the thread block. This header is separate because <cooperative_groups.h> is
// slow to compile.
#pragma once

#include <cooperative_groups.h>

#include <cstdint>
#include <type_traits>
#include <utility>

#include "glass.cuh"

namespace glass::detail {

template <class Group>
struct MaxLanes : std::integral_constant<uint32_t, 0> {};

template <unsigned SIZE, class Parent>
struct MaxLanes<cooperative_groups::thread_block_tile<SIZE, Parent>>
    : std::integral_constant<uint32_t, (SIZE <= kWarpLanes ? SIZE : 0)> {};

template <>
struct MaxLanes<cooperative_groups::coalesced_group> : std::integral_constant<uint32_t, kWarpLanes> {};

template <class Group>
struct GroupScope {
  static constexpr uint32_t kMaxLanes = MaxLanes<Group>::value;
  GLASS_DEVICE uint32_t rank() const { return uint32_t(group.thread_rank()); }
  GLASS_DEVICE uint32_t size() const { return uint32_t(group.size()); }
  GLASS_DEVICE void sync() const { group.sync(); }
  template <class T>
  GLASS_DEVICE T shuffle(T value, uint32_t source_lane) const {
    return group.shfl(value, source_lane);
  }

  Group group;
};

template <class Group>
struct ScopeTraits<Group,
                   std::enable_if_t<std::is_integral_v<decltype(std::declval<Group>().thread_rank())>>> {
  using Scope = GroupScope<Group>;
};

}  // namespace glass::detail

namespace glass::cgrps {

using namespace block;

}  // namespace glass::cgrps
