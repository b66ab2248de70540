// Operands pass through shared memory, so that global memory is read and written in its own order.
#pragma once

#include "fusion/device/warp.jit.cuh"
#include "glass/detail/size.cuh"

namespace glass::fusion::device {

// One value for each item of a group, or with one item, a value that all share. An item is kRows x kColumns.
template <class S, int ITEMS, int kRows, int kColumns, int kRowPitch, int ITEM_PITCH>
struct Tile {
  using Stored = S;
  static constexpr int kItems = ITEMS, kItemPitch = ITEM_PITCH, kSize = kRows * kColumns;

  S *first, *own;

  template <class Team>
  GLASS_HOST_DEVICE Tile(const Team& team, int offset)
      : first(reinterpret_cast<S*>(team.warp.memory() + offset)),
        own(first + (kItems > 1 ? team.item() * kItemPitch : 0)) {}

  GLASS_HOST_DEVICE S& operator[](int position) const { return own[position]; }

  // Of the group's e-th element.
  GLASS_HOST_DEVICE static int position_of(int e) {
    return e + e / kSize * (kItemPitch - kRows * kRowPitch) + e / kColumns * (kRowPitch - kColumns);
  }
};

// Few tensors have more. Those with fewer are padded with dimensions of one element.
inline constexpr int kUnrolledCopyDims = 3;

template <int kBytes>
using Bytes = std::integral_constant<int, kBytes>;

// Calls `move(bytes, local, global)` for each chunk of a group's items at step t.
template <class Tile, class Move>
GLASS_HOST_DEVICE void for_each_chunk(const Warp& warp, const Tile& tile, const GlobalTensor& tensor,
                                      Group group, int64_t t, Move move) {
  using S = typename Tile::Stored;
  constexpr int kElements = Tile::kItems * Tile::kSize;
  S* const start = static_cast<S*>(tensor.data) + group.first * tensor.item_stride + t * tensor.step_stride;
  if (tensor.is_dense && group.count >= Tile::kItems) {
    constexpr int kChunk = dense_chunk_bytes(kElements * sizeof(S)) / sizeof(S), kStep = kChunk * Warp::kSize;
    GLASS_UNROLL_BY(kElements <= 12 * kStep ? 12 : 4)
    for (int done = 0; done < kElements; done += kStep) {
      const int e = done + static_cast<int>(warp.rank()) * kChunk;
      if (kElements % kStep == 0 || e < kElements)
        move(Bytes<kChunk * sizeof(S)>{}, tile.first + Tile::position_of(e), start + e);
    }
    return;
  }
  const uint32_t chunks = tensor.in_packs ? kElements * sizeof(S) / kWidestChunk : kElements;
  GLASS_NO_UNROLL
  for (uint32_t chunk = warp.rank(); chunk < chunks; chunk += Warp::kSize) {
    S* global = start;
    int position = 0;
    uint32_t rest = chunk;
    const auto walk = [&](const GlobalTensor::Dim& dim) {
      const auto [outer, index] = dim.size.divide(rest);
      global += index * dim.stride;
      position += static_cast<int>(index) * dim.pitch;
      rest = outer;
    };
    repeat(StaticSize<kUnrolledCopyDims>{}, [&](int dim) { walk(tensor.dims[dim]); });
    GLASS_NO_UNROLL
    for (int dim = kUnrolledCopyDims; dim < tensor.rank; ++dim) walk(tensor.dims[dim]);
    if (position >= group.count * Tile::kItemPitch) continue;
    if (tensor.in_packs) {
      move(Bytes<kWidestChunk>{}, tile.first + position, global);
    } else {
      move(Bytes<sizeof(S)>{}, tile.first + position, global);
    }
  }
}

// The tile may be read after the warp's finish_loads().
template <class Tile>
GLASS_HOST_DEVICE void load(const Warp& warp, const Tile& tile, const GlobalTensor& tensor,
                            Group group = {0, 1}, int64_t t = 0) {
  for_each_chunk(warp, tile, tensor, group, t, [&](auto bytes, void* local, const void* global) {
    warp.template start_load<bytes.value>(local, global);
  });
}

template <class Tile>
GLASS_HOST_DEVICE void clear(const Warp& warp, const Tile& tile) {
  GLASS_NO_UNROLL
  for (int i = warp.rank(); i < Tile::kItems * Tile::kItemPitch; i += Warp::kSize) tile.first[i] = {};
}

// For a step that may lie outside the sequence.
template <class Tile>
GLASS_HOST_DEVICE void load_or_clear(const Warp& warp, const Tile& tile, const GlobalTensor& tensor,
                                     Group group, int64_t t, int64_t length) {
  0 <= t&& t < length ? load(warp, tile, tensor, group, t) : clear(warp, tile);
}

// Starts and ends on a barrier.
template <class Tile>
GLASS_HOST_DEVICE void store(const Warp& warp, const Tile& tile, const GlobalTensor& tensor, Group group,
                             int64_t t = 0) {
  warp.sync();
  for_each_chunk(warp, tile, tensor, group, t, [&](auto bytes, const void* local, void* global) {
    warp.template store<bytes.value>(local, global);
  });
  warp.sync();
}

// Runs `body(t, slot)` at each step, while `fetch(t, slot)` loads the next step's tiles into the other slot.
template <bool kBackwards, class Fetch, class Body>
GLASS_HOST_DEVICE void scan(const Warp& warp, int64_t length, Fetch&& fetch, Body&& body) {
  const auto step_at = [&](int64_t done) { return kBackwards ? length - 1 - done : done; };
  GLASS_NO_UNROLL
  for (int64_t done = -1; done < length; ++done) {
    warp.finish_loads();
    if (done + 1 < length) fetch(step_at(done + 1), static_cast<int>((done + 1) & 1));
    if (done >= 0) body(step_at(done), static_cast<int>(done & 1));
  }
  warp.sync();
}

// Adds value(e), summed over the group's items, to sums[e]. The terms pass through a tile, in which each lane
// adds up a column, or with few columns a part of one. The order never changes.
template <int kSize, class Team, class Terms, class T, class Value>
GLASS_HOST_DEVICE void accumulate(const Team& team, Group group, const Terms& terms, T* sums, Value&& value) {
  if constexpr (Team::kItems == 1) {
    for (int e = team.rank(); e < kSize; e += Team::kLanes) sums[e] += value(e);
    return team.sync();
  }
  constexpr int kColumns = Terms::kSize, kOwn = ceil_div(kColumns, Team::kLanes);
  constexpr int kWidth = next_power_of_two(kColumns);
  constexpr int kParts = Warp::kSize / kWidth < Team::kItems ? Warp::kSize / kWidth : Team::kItems;
  const int lane = static_cast<int>(team.warp.rank()), column = lane % kWidth, part = lane / kWidth;
  team.warp.sync();
  if (group.count < Team::kItems) {
    clear(team.warp, terms);
    team.warp.sync();
  }
  GLASS_UNROLL_BY(Team::kLanes == 1 ? kSize : 1)
  for (int first = 0; first < kSize; first += kColumns) {
    const auto for_each_own = [&](auto visit) {
      repeat(StaticSize<kOwn>{}, [&](int i) {
        const int e = i * Team::kLanes + team.rank();
        if (e < kColumns && first + e < kSize) visit(i, e);
      });
    };
    T own[kOwn];
    for_each_own([&](int i, int e) { own[i] = value(first + e); });
    if (team.item() < group.count) for_each_own([&](int i, int e) { terms[e] = own[i]; });
    team.warp.sync();

    const bool has_column = column < kColumns && first + column < kSize && part < kParts;
    T total = 0;
    if (has_column) {
      // Unrolled whole, a large sum would not fit in the instruction cache.
      GLASS_UNROLL_BY(kSize > 4 * kColumns ? 8 : Team::kItems)
      for (int item = 0; item < Team::kItems; item += kParts)
        total += terms.first[(item + part) * Terms::kItemPitch + column];
    }
    if constexpr (kParts > 1) {
      GLASS_UNROLL
      for (int gap = kWidth; gap < kWidth * kParts; gap *= 2) total += team.warp.shuffle(total, lane ^ gap);
    }
    if (has_column && part == 0) sums[first + column] += total;
    team.warp.sync();
  }
}

// This block's partial sums of a sequence at step t.
template <class T>
GLASS_HOST_DEVICE T* sums_at(const Warp& warp, const GlobalTensor& tensor, int64_t t) {
  return static_cast<T*>(tensor.data) + warp.block() * tensor.item_stride + t * tensor.step_stride;
}

}  // namespace glass::fusion::device
