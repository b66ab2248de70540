// The ways in which a block's threads are split into teams that each take one problem.
#pragma once

#include <cstdint>
#include <glass-cgrps.cuh>
#include <string>
#include <vector>

namespace cg = cooperative_groups;

enum class Namespace { Thread, Warp, Block, Groups };

struct Launch {
  dim3 threads;
  uint32_t teams;
};

// Each team's first launch is the one most likely to race, and is the only one run with --quick.

struct Thread {
  struct Group {
    __device__ uint32_t thread_rank() const { return 0; }
    __device__ uint32_t size() const { return 1; }
    __device__ void sync() const {}
  };
  static constexpr Namespace kNamespace = Namespace::Thread;
  static std::string name() { return "thread"; }
  static std::vector<Launch> launches() { return {{7, 7}, {33, 33}}; }
  __device__ static Group group() { return {}; }
  __device__ static uint32_t index() { return threadIdx.x; }
};

struct Warp {
  struct Group {
    __device__ uint32_t thread_rank() const { return cg::this_thread_block().thread_rank() % 32; }
    __device__ uint32_t size() const { return min(32u, cg::this_thread_block().size() - index() * 32); }
    __device__ void sync() const { __syncwarp(); }
  };
  static constexpr Namespace kNamespace = Namespace::Warp;
  static std::string name() { return "warp"; }
  static std::vector<Launch> launches() {
    return {{71, 3}, {1, 1}, {7, 1}, {32, 1}, {33, 2}, {256, 8}, {dim3(8, 4, 2), 2}};
  }
  __device__ static Group group() { return {}; }
  __device__ static uint32_t index() { return cg::this_thread_block().thread_rank() / 32; }
};

struct Block {
  using Group = cg::thread_block;
  static constexpr Namespace kNamespace = Namespace::Block;
  static std::string name() { return "block"; }
  static std::vector<Launch> launches() {
    return {{dim3(5, 7, 2), 1}, {1, 1}, {7, 1}, {32, 1}, {33, 1}, {256, 1}, {dim3(8, 4, 2), 1}};
  }
  __device__ static Group group() { return cg::this_thread_block(); }
  __device__ static uint32_t index() { return 0; }
};

struct BlockGroup : Block {
  static constexpr Namespace kNamespace = Namespace::Groups;
  static std::string name() { return "thread_block"; }
};

template <uint32_t LANES>
struct Tile {
  using Group = cg::thread_block_tile<LANES, cg::thread_block>;
  static constexpr Namespace kNamespace = Namespace::Groups;
  static std::string name() { return "tile" + std::to_string(LANES); }
  static std::vector<Launch> launches() { return {{dim3(8, 4, 2), 64 / LANES}, {LANES, 1}}; }
  __device__ static Group group() { return cg::tiled_partition<LANES>(cg::this_thread_block()); }
  __device__ static uint32_t index() { return cg::this_thread_block().thread_rank() / LANES; }
};

/// Three groups: every third lane of the first warp, the rest of that warp, and the whole second warp.
struct Coalesced {
  using Group = cg::coalesced_group;
  static constexpr Namespace kNamespace = Namespace::Groups;
  static std::string name() { return "coalesced_group"; }
  static std::vector<Launch> launches() { return {{64, 3}}; }
  __device__ static Group group() { return cg::binary_partition(Tile<32>::group(), index() == 0); }
  __device__ static uint32_t index() { return threadIdx.x >= 32 ? 2 : threadIdx.x % 3 != 0; }
};

/// The head of the lambda that a team runs. Needs `Team` and `T`; provides `group` and the operands `p`.
#define ON_TEAM [] __device__([[maybe_unused]] typename Team::Group group, Operands<T> p)

/// Calls `routine<options>(...)` as a user of Team's scope would spell it.
#define CALL(routine, options, ...)                                             \
  [&] {                                                                         \
    if constexpr (Team::kNamespace == Namespace::Thread) {                      \
      return glass::thread::routine<UNPARENTHESISE options>(__VA_ARGS__);       \
    } else if constexpr (Team::kNamespace == Namespace::Warp) {                 \
      return glass::warp::routine<UNPARENTHESISE options>(__VA_ARGS__);         \
    } else if constexpr (Team::kNamespace == Namespace::Block) {                \
      return glass::routine<UNPARENTHESISE options>(__VA_ARGS__);               \
    } else {                                                                    \
      return glass::cgrps::routine<UNPARENTHESISE options>(__VA_ARGS__, group); \
    }                                                                           \
  }()

/// For the checks of every flag. Flags act on indices alone, so a few teams and types cover them.
template <class Visit>
void for_main_teams(Visit visit) {
  visit(Block{}, float{});
  visit(Block{}, double{});
  visit(Warp{}, float{});
}

template <class Visit>
void for_all_teams(Visit visit) {
  for_main_teams(visit);
  visit(Warp{}, double{});
  visit(Thread{}, float{});
  visit(BlockGroup{}, double{});
  visit(Tile<4>{}, float{});
  visit(Tile<8>{}, double{});
  visit(Tile<16>{}, float{});
  visit(Coalesced{}, float{});
}
