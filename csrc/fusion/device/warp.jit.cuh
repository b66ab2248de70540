// Who runs a generated kernel. A block is one warp, which takes a group of items at a time and gives each to
// a team of lanes. So no barrier is wider than a warp. On the CPU a warp has one lane.
#pragma once

#include "fusion/device/arguments.jit.cuh"
#include "glass/detail/scope.cuh"

#ifdef __CUDACC__
#include "glass/detail/staging.cuh"
#else
#include <math.h>
#endif

#define GLASS_PRAGMA(text) _Pragma(#text)

namespace glass::fusion::device {

#if defined(__CUDACC__)

struct Warp : ConvergedTileScope<kWarpLanes> {
  static constexpr int kSize = kWarpLanes;

  template <int kLanes>
  GLASS_DEVICE ConvergedTileScope<kLanes> tile() const {
    return {};
  }
  GLASS_DEVICE int64_t block() const { return blockIdx.x; }
  GLASS_DEVICE char* memory() const { return shared_memory(); }

  template <class Visit>
  GLASS_DEVICE void for_own_groups(int64_t groups, Visit&& visit) const {
    GLASS_NO_UNROLL
    for (int64_t group = blockIdx.x; group < groups; group += gridDim.x) visit(group);
  }

  template <int kBytes>
  GLASS_DEVICE void start_load(void* local, const void* global) const {
    copy_async<kBytes>(local, global);
  }
  GLASS_DEVICE void finish_loads() const { finish_staging(*this); }

  template <int kBytes>
  GLASS_DEVICE void store(const void* local, void* global) const {
    *static_cast<Word<kBytes>*>(global) = *static_cast<const Word<kBytes>*>(local);
  }
};

#define GLASS_TABLE static __device__ const
#define GLASS_UNROLL_BY(count) GLASS_PRAGMA(unroll(count))
#define GLASS_KERNEL(name, tensors, resident_blocks)                         \
  extern "C" __global__ void __launch_bounds__(Warp::kSize, resident_blocks) \
      name(const __grid_constant__ Arguments<tensors> arguments) {           \
    sync_dependent_launch();                                                 \
    run(Warp{}, arguments);                                                  \
  }

#else

struct HostBlock {
  int64_t index, count;
  char* scratch;

  int64_t block() const { return index; }
  char* memory() const { return scratch; }

  template <class Visit>
  void for_own_groups(int64_t groups, Visit&& visit) const {
    const int64_t share = ceil_div(groups, count);
    for (int64_t group = index * share; group < groups && group < (index + 1) * share; ++group) visit(group);
  }

  template <int kBytes>
  void start_load(void* local, const void* global) const {
    memcpy(local, global, kBytes);
  }

  template <int kBytes>
  void store(const void* local, void* global) const {
    memcpy(global, local, kBytes);
  }
};

// A test may bring a warp of host threads.
#ifdef GLASS_HOST_WARP
#include GLASS_HOST_WARP
#else
struct Warp : HostBlock, ThreadScope {
  static constexpr int kSize = 1;

  template <int kLanes>
  ThreadScope tile() const {
    return {};
  }
  void finish_loads() const {}

  template <class Body>
  static void launch(const HostBlock& block, Body body) {
    body(Warp{block, {}});
  }
};
#endif

#define GLASS_TABLE static const
#define GLASS_UNROLL_BY(count)
#define GLASS_KERNEL(name, tensors, resident_blocks)                                                        \
  extern "C" void name(const Arguments<tensors>& arguments, int64_t block, int64_t blocks, char* scratch) { \
    Warp::launch({block, blocks, scratch}, [&](const Warp& warp) { run(warp, arguments); });                \
  }

#endif

// The lanes that work on one item. One lane keeps its values in registers, and so needs no barrier. Several
// keep them in shared memory, and every routine ends on one.
template <int LANES>
struct Team {
  static constexpr int kLanes = LANES, kItems = Warp::kSize / LANES;

  const Warp& warp;

  GLASS_HOST_DEVICE int rank() const { return static_cast<int>(warp.rank() % kLanes); }
  GLASS_HOST_DEVICE int item() const { return static_cast<int>(warp.rank() / kLanes); }
  GLASS_HOST_DEVICE auto lanes() const { return warp.template tile<kLanes>(); }
  GLASS_HOST_DEVICE void sync() const {
    if constexpr (kLanes > 1) warp.sync();
  }
};

// Teams beyond `count` compute too, on whatever their memory holds. Their results go nowhere.
struct Group {
  int64_t first;
  int count;
};

template <class Team, class Body>
GLASS_HOST_DEVICE void for_each_group(const Team& team, int64_t batch, Body&& body) {
  team.warp.for_own_groups(ceil_div<int64_t>(batch, Team::kItems), [&](int64_t index) {
    const int64_t first = index * Team::kItems;
    team.warp.sync();
    body(Group{first, static_cast<int>(batch - first < Team::kItems ? batch - first : Team::kItems)});
  });
}

}  // namespace glass::fusion::device
