// Small problems are staged: a block copies a run of consecutive items into shared memory with wide,
// coalesced accesses, and computes there in whatever order suits the algorithm. The host describes each copy
// with these structs, and staging.cuh carries it out.
#pragma once

#include "pack.cuh"
#include "view.cuh"

namespace glass::detail {

// Where a block keeps its items of one operand. Pitches count elements.
struct Tile {
  int offset = 0;  // in bytes
  int rows = 0, cols = 0;
  int item_pitch = 0;  // 0 if all items are one matrix, which is then staged once
  int row_pitch = 0, col_pitch = 0;
  int element_bytes = 0;
  int matrix_bytes = 0;
  int alignment = kPackBytes;  // of the first item

  GLASS_HOST_DEVICE int bytes_per_item() const { return item_pitch * element_bytes; }

  GLASS_HOST_DEVICE Tile transposed() const {
    return {offset, cols, rows, item_pitch, col_pitch, row_pitch, element_bytes, matrix_bytes, alignment};
  }
};

// Up to this order a thread holds a whole vector or triangle in registers, with code for each size.
inline constexpr int kMaxTinyOrder = 8;

// How the kernels that work in register tiles can read shared memory: by elements, or by vec4s.
enum class Access : uint8_t { Elements, RowVec4, ColumnVec4 };

// How a tile is copied from or to global memory. A line is a row or a column, whichever is denser there.
struct Transfer {
  void* data = nullptr;
  BatchStrides batch_strides;
  bool evenly_spaced = false;  // all items are one innermost batch stride apart
  int64_t line_stride = 0, element_stride = 0;
  int item_pitch = 0, line_pitch = 0, element_pitch = 0;
  int lines = 0, item_elements = 0;
  // Both sides are one dense run with the same order, so no index need be taken apart.
  bool flat = false;
  int misalignment = 0;  // of a flat run's first item, in bytes of the tile
  // Otherwise lines move in chunks of this many elements.
  int chunk = 1;
  Divisor chunks_per_item, chunks_per_line;
  Triangle part = Triangle::Full;  // with lines as rows; packs and chunks outside it are skipped
  bool through_l1 = false;         // narrower chunks than a pack always are
  bool evict_first = false;        // from the L2 cache, so as not to displace what is read again
  // If not 0, a block asks the L2 cache for the run that starts this many items after its own.
  uint32_t prefetch_distance = 0;
  bool packed = false;  // in global memory the whole batch is one dense run
  // The solvers keep 16-bit operands as float32 in shared memory; this is then the type in global memory.
  DType converted_from = DType::Float32;
};

struct Staged {
  Tile tile;
  Transfer transfer;
};

}  // namespace glass::detail
