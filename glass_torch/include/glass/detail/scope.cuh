// A scope is the set of threads that work on one problem. It has rank(), size() and the barrier sync().
// A scope inside one warp also has shuffle(value, source_lane), and a kMaxLanes that is not zero.
//
// Every thread of a scope calls a body, with the same sizes. A body has only the barriers that it needs
// between its own steps: any before it or after it are the caller's.
#pragma once

#include "config.cuh"
#include "size.cuh"

namespace glass::detail {

inline constexpr uint32_t kWarpLanes = 32;

struct ThreadScope {
  static constexpr uint32_t kMaxLanes = 0;
  GLASS_HOST_DEVICE constexpr uint32_t rank() const { return 0; }
  GLASS_HOST_DEVICE constexpr uint32_t size() const { return 1; }
  GLASS_HOST_DEVICE constexpr void sync() const {}
};

struct BlockScope;

#ifdef __CUDACC__

/// All threads of a block of any shape, ranked in the order in which they are packed into warps.
struct BlockScope {
  static constexpr uint32_t kMaxLanes = 0;
  GLASS_DEVICE uint32_t rank() const {
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  }
  GLASS_DEVICE uint32_t size() const { return blockDim.x * blockDim.y * blockDim.z; }
  GLASS_DEVICE void sync() const { __syncthreads(); }
};

/// An aligned run of `LANES` lanes, all of which must exist. The tiles of a warp may diverge.
template <uint32_t LANES>
struct TileScope {
  static_assert(LANES > 0 && kWarpLanes % LANES == 0, "glass: a tile has 1, 2, 4, 8, 16 or 32 lanes");
  static constexpr uint32_t kMaxLanes = LANES;
  GLASS_DEVICE uint32_t rank() const { return BlockScope{}.rank() % LANES; }
  GLASS_DEVICE constexpr uint32_t size() const { return LANES; }
  GLASS_DEVICE uint32_t mask() const {
    return (~0u >> (kWarpLanes - LANES)) << (BlockScope{}.rank() & (kWarpLanes - LANES));
  }
  GLASS_DEVICE void sync() const { __syncwarp(mask()); }
  template <class T>
  GLASS_DEVICE T shuffle(T value, uint32_t source_lane) const {
    return __shfl_sync(mask(), value, source_lane, LANES);
  }
};

using WarpScope = TileScope<kWarpLanes>;

/// The same where all the tiles of a warp run the same code together, which makes their barriers and
/// reductions those of the warp. The block has one dimension.
template <uint32_t LANES>
struct ConvergedTileScope {
  static constexpr uint32_t kMaxLanes = LANES;
  GLASS_DEVICE uint32_t rank() const { return threadIdx.x % LANES; }
  GLASS_DEVICE constexpr uint32_t size() const { return LANES; }
  GLASS_DEVICE void sync() const { __syncwarp(); }
  template <class T>
  GLASS_DEVICE T shuffle(T value, uint32_t source_lane) const {
    return __shfl_sync(~0u, value, source_lane, LANES);
  }
};

#endif  // __CUDACC__

/// Calls `visit(i)` for each i < n, on the thread of rank i % scope.size().
template <class Scope, class Size, class Visit>
GLASS_HOST_DEVICE void for_each_index(const Scope& scope, Size n, Visit&& visit) {
  using I = Index<Size>;
  if constexpr (std::is_same_v<Scope, ThreadScope>) {
    repeat(n, visit);
  } else {
    for (I i = I(scope.rank()); i < I(n); i += I(scope.size())) visit(i);
  }
}

/// The same for first <= i < n.
template <class Scope, class Size, class Visit>
GLASS_HOST_DEVICE void for_each_index_from(const Scope& scope, Index<Size> first, Size n, Visit&& visit) {
  using I = Index<Size>;
  if constexpr (std::is_same_v<Scope, ThreadScope>) {
    repeat_between<Size>(first, n, visit);
  } else {
    for_each_index(scope, I(n) - first, [&](I i) { visit(first + i); });
  }
}

/// Calls `visit(i, j)` for each i < m and j < n. Neighbouring threads get neighbouring values of i.
template <class Scope, class Rows, class Columns, class Visit>
GLASS_HOST_DEVICE void for_each_entry(const Scope& scope, Rows m, Columns n, Visit&& visit) {
  using I = Index<Rows, Columns>;
  if constexpr (std::is_same_v<Scope, ThreadScope> || std::is_same_v<Columns, StaticSize<1>>) {
    repeat(n, [&](I j) { for_each_index(scope, m, [&](I i) { visit(i, j); }); });
  } else if (I(m) > 0) {
    // Stepping with a carry keeps the divisions out of the loop.
    const I row_step = I(scope.size()) % I(m);
    const I column_step = I(scope.size()) / I(m);
    for (I i = I(scope.rank()) % I(m), j = I(scope.rank()) / I(m); j < I(n);) {
      visit(i, j);
      i += row_step;
      j += column_step;
      if (i >= I(m)) {
        i -= I(m);
        ++j;
      }
    }
  }
}

}  // namespace glass::detail
