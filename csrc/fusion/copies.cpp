#include "fusion/copies.h"

#include <algorithm>

namespace glass::fusion {

static_assert(device::kSymbolCapacity == kMostSymbols);

std::optional<device::GlobalTensor> plan_copy(void* data, const Window& item, int64_t item_stride,
                                              int64_t step_stride, const TileLayout& tile) {
  struct Dim {
    int64_t size, pitch, stride;
  };
  // Innermost first. A tile's rows are its last dimension of more than one element.
  Dim dims[kMostRank + 1];
  int rank = 0;
  int64_t elements = 1;
  for (int dim = item.rank() - 1; dim >= 0; elements *= item.shape[dim--]) {
    if (item.shape[dim] == 1) continue;
    const Dim next{item.shape[dim],
                   elements < tile.columns ? elements : elements / tile.columns * tile.row_pitch,
                   item.strides[dim]};
    if (Dim& last = dims[std::max(rank - 1, 0)];
        rank > 0 && next.pitch == last.size * last.pitch && next.stride == last.size * last.stride) {
      last.size *= next.size;
    } else {
      dims[rank++] = next;
    }
  }
  const int inner_rank = rank;
  if (tile.items > 1) dims[rank++] = {tile.items, tile.item_pitch, item_stride};
  if (rank > device::kMostCopyDims) return {};

  const int64_t size = size_of(tile.stored);
  const auto is_aligned = [&](int64_t bytes) {
    const auto starts =
        reinterpret_cast<uintptr_t>(data) | step_stride * size | tile.items * item_stride * size;
    return starts % bytes == 0;
  };
  device::GlobalTensor tensor{data, item_stride, step_stride, false, false, rank, {}};
  tensor.is_dense = item.is_dense() && (tile.items == 1 || item_stride == elements) &&
                    is_aligned(device::dense_chunk_bytes(tile.items * elements * size));

  const int64_t pack = device::kWidestChunk / size;
  tensor.in_packs = inner_rank > 0 && dims[0].stride == 1 && dims[0].size % pack == 0 &&
                    is_aligned(device::kWidestChunk) &&
                    std::all_of(dims + 1, dims + rank,
                                [&](const Dim& dim) { return (dim.stride | dim.pitch) % pack == 0; });
  if (tensor.in_packs) dims[0] = {dims[0].size / pack, pack, pack};
  // A dimension that is broadcast goes last, so that neighbouring lanes still read neighbouring elements.
  std::stable_sort(dims, dims + rank, [](const Dim& a, const Dim& b) {
    return static_cast<uint64_t>(a.stride) - 1 < static_cast<uint64_t>(b.stride) - 1;
  });
  for (int dim = 0; dim < rank; ++dim)
    tensor.dims[dim] = {detail::Divisor(dims[dim].size), static_cast<int32_t>(dims[dim].pitch),
                        dims[dim].stride};
  return tensor;
}

}  // namespace glass::fusion
