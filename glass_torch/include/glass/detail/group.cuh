// Each public routine is defined once, with a last parameter `Group group = {}` that says who runs it.
// A run-time-size overload, if any, holds the logic, and the others pass constants for inlining to fold.
#pragma once

#include "config.cuh"
#include "scope.cuh"

namespace glass::detail {

/// Maps a group to its scope. A scope is its own; <glass-cgrps.cuh> adds the cooperative groups.
template <class Group, class = void>
struct ScopeTraits {};

template <class Group>
struct ScopeTraits<Group, std::void_t<decltype(Group::kMaxLanes)>> {
  using Scope = Group;
};

/// Ill-formed for anything but a group, which stops `Group` from swallowing another overload's argument.
template <class Group>
using ScopeOf = typename ScopeTraits<Group>::Scope;

struct ThisBlock;

#ifdef __CUDACC__

#ifndef __CUDACC_RTC__
[[gnu::error("glass: only glass::thread:: routines run on the host")]] void block_routine_called_on_host();
#endif

struct ThisBlock : BlockScope {
  // The routines are __host__ __device__ for the thread scope's sake, and nvcc does not check what such a
  // template goes on to call.
  GLASS_HOST_DEVICE ThisBlock() {
#ifndef __CUDA_ARCH__
    block_routine_called_on_host();
#endif
  }
};

/// A WarpScope that allows for the short last warp of a block whose size is not a multiple of 32.
struct ThisWarp : WarpScope {
  GLASS_DEVICE uint32_t size() const {
    const BlockScope block;
    const uint32_t remaining = block.size() - block.rank() / kWarpLanes * kWarpLanes;
    return remaining < kWarpLanes ? remaining : kWarpLanes;
  }
};

#endif  // __CUDACC__

template <bool TRAILING_SYNC, class Scope>
GLASS_HOST_DEVICE void finish(const Scope& scope) {
  if constexpr (TRAILING_SYNC) scope.sync();
}

}  // namespace glass::detail

/// The last template parameters of every public routine.
#define GLASS_GROUP class Group = ::glass::detail::ThisBlock, class Scope = ::glass::detail::ScopeOf<Group>
