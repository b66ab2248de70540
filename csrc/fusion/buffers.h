// Where a kernel keeps values: in registers, or in tiles of its warp's shared memory.
#pragma once

#include <deque>

#include "fusion/graph.h"

namespace glass::fusion {

// The arguments of device::Tile.
struct TileLayout {
  // For `items` teams of `lanes`. Pitches are padded against bank conflicts.
  TileLayout(const Shape& shape, Stored stored, int items, int lanes);

  // The tile's element for each of an item's.
  Window window() const { return {{rows, columns}, {row_pitch, 1}}; }
  int64_t bytes() const;
  bool operator==(const TileLayout& other) const;

  Stored stored;
  int64_t items, rows, columns, row_pitch, item_pitch;
};

struct Buffer {
  std::string name;
  TileLayout layout;
  bool is_in_registers = false;
  int slots = 1;
  // The statements between which it holds something.
  int first = 0, last = 0;
  int64_t offset = 0;
};

struct MemoryUse {
  int64_t shared_bytes = 0, register_words = 0;
};

// Gives each tile its offset. Those that are never in use together may overlap.
MemoryUse allocate(std::deque<Buffer>& buffers);

// The warps that a multiprocessor with this much shared memory can hold.
int resident_warps(int64_t shared_bytes_per_warp, int64_t shared_bytes = 228 << 10);

}  // namespace glass::fusion
