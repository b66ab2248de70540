#include "fusion/buffers.h"

#include <algorithm>
#include <tuple>

#include "fusion/device/arguments.jit.cuh"

namespace glass::fusion {
namespace {

constexpr int64_t kPack = device::kWidestChunk;

// Pitches that are an odd number of units start in different banks.
int64_t in_odd_units(int64_t bytes, int64_t unit) { return (detail::ceil_div(bytes, unit) | 1) * unit; }

}  // namespace

TileLayout::TileLayout(const Shape& shape, Stored stored, int items, int lanes)
    : stored(stored), items(items), rows(1), columns(product(shape)), row_pitch(columns) {
  const int64_t size = size_of(stored), last = row_length(shape);
  if (lanes > 1 && last < columns && last * size % (2 * kPack) == 0) {
    rows = columns / last;
    columns = last;
    row_pitch = columns + kPack / size;
  }
  item_pitch = rows * row_pitch;
  // Padding keeps to whole packs, so that copies can too.
  const int64_t unit = std::max(kPack, lanes * size);
  if (items > 1 && item_pitch * size % kPack == 0 && item_pitch * size >= unit)
    item_pitch = in_odd_units(item_pitch * size, unit) / size;
}

int64_t TileLayout::bytes() const { return detail::round_up(items * item_pitch * size_of(stored), kPack); }

bool TileLayout::operator==(const TileLayout& other) const {
  const auto all = [](const TileLayout& of) {
    return std::tuple(of.stored, of.items, of.rows, of.columns, of.row_pitch, of.item_pitch);
  };
  return all(*this) == all(other);
}

MemoryUse allocate(std::deque<Buffer>& buffers) {
  MemoryUse use;
  std::vector<Buffer*> tiles;
  std::map<int, int64_t> change_in_words;
  for (Buffer& buffer : buffers) {
    if (!buffer.is_in_registers) {
      tiles.push_back(&buffer);
      continue;
    }
    change_in_words[buffer.first] += buffer.layout.item_pitch * size_of(buffer.layout.stored) / 4;
    change_in_words[buffer.last + 1] -= buffer.layout.item_pitch * size_of(buffer.layout.stored) / 4;
  }
  int64_t words = 0;
  for (const auto& [statement, change] : change_in_words)
    use.register_words = std::max(use.register_words, words += change);

  // The largest go first, each into the lowest gap that it fits.
  const auto bytes = [](const Buffer* tile) { return tile->slots * tile->layout.bytes(); };
  std::stable_sort(tiles.begin(), tiles.end(), [&](auto* a, auto* b) { return bytes(a) > bytes(b); });
  std::multimap<int64_t, const Buffer*> placed;
  for (Buffer* tile : tiles) {
    for (const auto& [offset, other] : placed) {
      if (offset >= tile->offset + bytes(tile)) break;
      if (other->first <= tile->last && tile->first <= other->last)
        tile->offset = std::max(tile->offset, offset + bytes(other));
    }
    placed.emplace(tile->offset, tile);
    use.shared_bytes = std::max(use.shared_bytes, tile->offset + bytes(tile));
  }
  return use;
}

int resident_warps(int64_t shared_bytes_per_warp, int64_t shared_bytes) {
  constexpr int64_t kReservedBytes = 1024, kMostBlocks = 32;
  return static_cast<int>(
      std::clamp<int64_t>(shared_bytes / (shared_bytes_per_warp + kReservedBytes), 1, kMostBlocks));
}

}  // namespace glass::fusion
