// stage() and unstage() for kernels that keep 16-bit operands as float32 in shared memory.
#pragma once

#include "staging.cuh"

namespace glass::detail {
namespace widening {

// Either 16-bit type. Telling them apart for each element costs less than a second copy of every loop.
using Bits = uint16_t;

GLASS_DEVICE float widen_bits(Bits bits, DType dtype) {
  return dtype == DType::Float16 ? widen(Half{bits}) : widen(BFloat16{bits});
}

GLASS_DEVICE Bits narrow_to_bits(float value, DType dtype) {
  return dtype == DType::Float16 ? convert<Half>(value).bits : convert<BFloat16>(value).bits;
}

struct Place {
  const Bits* global;
  float* shared;
};

// These copies pass through registers, so each thread asks for several chunks before it waits for one.
template <int kChunk, class PlaceOf>
GLASS_DEVICE void widen_chunks(uint32_t chunks, DType dtype, PlaceOf place_of) {
  constexpr int kInFlight = 8;
#pragma unroll 1
  for (uint32_t first = threadIdx.x; first < chunks; first += kInFlight * blockDim.x) {
    Pack<Bits, kChunk> loaded[kInFlight];
    float* targets[kInFlight];
#pragma unroll
    for (int c = 0; c < kInFlight; ++c) {
      if (first + c * blockDim.x >= chunks) break;
      const Place place = place_of(first + c * blockDim.x);
      loaded[c] = Pack<Bits, kChunk>::load(place.global);
      targets[c] = place.shared;
    }
#pragma unroll
    for (int c = 0; c < kInFlight; ++c) {
      if (first + c * blockDim.x >= chunks) break;
      Pack<float, kChunk> widened;
#pragma unroll
      for (int i = 0; i < kChunk; ++i) widened[i] = widen_bits(loaded[c][i], dtype);
      widened.store(targets[c]);
    }
  }
}

GLASS_DEVICE void widen_items(const Transfer& transfer, const Batch& batch, ItemRun run, float* tile) {
  constexpr int kPack = kPackSize<float>;
  const DType dtype = transfer.converted_from;
  const int count = transfer.item_pitch == 0 ? 1 : run.count;
  if (transfer.flat) {
    const Bits* global = staging::start_of_flat_run<Bits>(transfer, run);
    const staging::PackedRun<kPack> packed(global, count * transfer.item_elements);
    widen_chunks<kPack>((packed.tail - packed.head) / kPack, dtype, [&](int pack) {
      return Place{global + packed.head + pack * kPack, tile + packed.head + pack * kPack};
    });
    return packed.for_each_loose_element([&](int i) { tile[i] = widen_bits(global[i], dtype); });
  }
  const auto widen_in_chunks_of = [&](auto size) {
    widen_chunks<size.value>(count * transfer.chunks_per_item.value(), dtype, [&](uint32_t chunk) {
      const auto [item, in_item] = transfer.chunks_per_item.divide(chunk);
      const auto [line, in_line] = transfer.chunks_per_line.divide(in_item);
      const int element = in_line * size.value;
      return Place{
          static_cast<const Bits*>(transfer.data) + batch.offset(run.first + item, transfer.batch_strides) +
              line * transfer.line_stride + element * transfer.element_stride,
          tile + item * transfer.item_pitch + line * transfer.line_pitch + element * transfer.element_pitch};
    });
  };
  if (transfer.chunk == kPack) return widen_in_chunks_of(std::integral_constant<int, kPack>{});
  widen_in_chunks_of(std::integral_constant<int, 1>{});
}

}  // namespace widening

// One element that is not staged. `dtype` tells the 16-bit types apart.
template <class Stored>
GLASS_DEVICE Compute<Stored> widen_as(Stored value, DType dtype) {
  if constexpr (std::is_same_v<Stored, widening::Bits>) {
    return widening::widen_bits(value, dtype);
  } else {
    return value;
  }
}

template <class Stored>
GLASS_DEVICE Stored narrow_as(Compute<Stored> value, DType dtype) {
  if constexpr (std::is_same_v<Stored, widening::Bits>) {
    return widening::narrow_to_bits(value, dtype);
  } else {
    return value;
  }
}

template <class Stored>
GLASS_DEVICE SharedItems<Compute<Stored>> stage_widened(const Staged& operand, const Batch& batch,
                                                        ItemRun run) {
  if constexpr (std::is_same_v<Stored, widening::Bits>) {
    const SharedItems<float> items = reserve<float>(operand, run);
    prefetch_later_run<Stored>(operand.transfer, batch, run);
    widening::widen_items(operand.transfer, batch, run, items.first.data);
    return items;
  } else {
    return stage<Stored>(operand, batch, run);
  }
}

template <class Stored>
GLASS_DEVICE void unstage_narrowed(const SharedItems<Compute<Stored>>& items, const Transfer& transfer,
                                   const Batch& batch, ItemRun run) {
  unstage_as<Stored>(items, transfer, batch, run, [&](Compute<Stored> value) {
    return narrow_as<Stored>(value, transfer.converted_from);
  });
}

}  // namespace glass::detail
