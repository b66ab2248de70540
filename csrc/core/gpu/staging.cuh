// The copies that staging.h plans. All threads of a block call each function here.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "core/gpu/launch.cuh"
#include "core/gpu/scalars.cuh"
#include "core/gpu/staging.h"

namespace glass::gpu {

// The consecutive items that one block works on.
struct ItemRun {
  uint32_t first;
  int count;
};

GLASS_DEVICE ItemRun items_of_block(uint32_t total, int items_per_block) {
  const uint32_t first = blockIdx.x * items_per_block;
  return {first, static_cast<int>(min(total - first, static_cast<uint32_t>(items_per_block)))};
}

// One matrix in shared memory. Pitches may be negative.
template <class T>
struct SharedMatrix {
  T* data;
  int row_pitch, col_pitch;

  GLASS_DEVICE T& operator()(int row, int col) const { return data[row * row_pitch + col * col_pitch]; }
  GLASS_DEVICE SharedMatrix transposed() const { return {data, col_pitch, row_pitch}; }
};

template <class T>
struct SharedItems {
  SharedMatrix<T> first;
  int item_pitch;

  GLASS_DEVICE SharedMatrix<T> operator[](int item) const {
    return {first.data + item * item_pitch, first.row_pitch, first.col_pitch};
  }
};

template <class T>
GLASS_DEVICE SharedItems<T> items_at(const Tile& tile, int shift_bytes = 0) {
  return {{reinterpret_cast<T*>(shared_memory() + tile.offset + shift_bytes), tile.row_pitch, tile.col_pitch},
          tile.item_pitch};
}

// Starts a copy of 4, 8 or 16 bytes from global to shared memory.
GLASS_DEVICE void copy_async(void* shared, const void* global, int bytes) {
  if (bytes == 16) {
    __pipeline_memcpy_async(shared, global, 16);
  } else if (bytes == 8) {
    __pipeline_memcpy_async(shared, global, 8);
  } else {
    __pipeline_memcpy_async(shared, global, 4);
  }
}

GLASS_DEVICE void finish_staging() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
}

namespace staging {

// A chunk's place in both memories, in elements.
struct Chunk {
  int64_t global;
  int shared;
  bool wanted;
};

// `item_offset(i)` is where item i of the run starts, or negative for an item that is to be left out.
template <class ItemOffset>
GLASS_DEVICE Chunk locate_chunk(const Transfer& transfer, uint32_t index, ItemOffset item_offset) {
  const auto [item, in_item] = transfer.chunks_per_item.divide(index);
  const auto [line, in_line] = transfer.chunks_per_line.divide(in_item);
  const uint32_t element = in_line * transfer.chunk;
  const int64_t start = item_offset(item);
  const bool outside = (is_lower(transfer.part) && element > line) ||
                       (is_upper(transfer.part) && element + transfer.chunk <= line);
  return {start + line * transfer.line_stride + element * transfer.element_stride,
          static_cast<int>(item * transfer.item_pitch + line * transfer.line_pitch + element * transfer.element_pitch),
          start >= 0 && !outside};
}

// For what cp.async cannot do: elements narrower than 4 bytes, and conversion.
template <class Stored, class T, class ItemOffset>
GLASS_DEVICE void load_elements(const Transfer& transfer, T* shared, uint32_t chunks, ItemOffset item_offset) {
  constexpr int kInFlight = 4;
  // Two 1-byte elements may make one chunk.
  for (int element = 0; element < transfer.chunk; ++element) {
    const Stored* global = static_cast<const Stored*>(transfer.data) + element;
    for (uint32_t first = threadIdx.x; first < chunks; first += kInFlight * blockDim.x) {
      Stored values[kInFlight];
      int places[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const uint32_t index = first + i * blockDim.x;
        const Chunk chunk = locate_chunk(transfer, min(index, chunks - 1), item_offset);
        places[i] = chunk.wanted && index < chunks ? chunk.shared + element : -1;
        if (places[i] >= 0) values[i] = global[chunk.global];
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (places[i] >= 0) shared[places[i]] = convert<T>(values[i]);
      }
    }
  }
}

// Calls `move_pack(i)` for each aligned pack of a dense run, and `move_element(i)` for the elements around them.
template <class T, class MovePack, class MoveElement>
GLASS_DEVICE void for_each_pack(const T* run, int length, MovePack move_pack, MoveElement move_element) {
  constexpr int kPack = kPackSize<T>;
  const int head = min(length, (kPackBytes - misalignment(run)) % kPackBytes / static_cast<int>(sizeof(T)));
  const int tail = length - (length - head) % kPack;
  const int thread = threadIdx.x;
  for (int i = head + thread * kPack; i < tail; i += blockDim.x * kPack) move_pack(i);
  if (thread < head) move_element(thread);
  if (tail + thread < length) move_element(tail + thread);
}

GLASS_DEVICE auto batch_offsets(const Transfer& transfer, const Batch& batch, ItemRun run) {
  return [&transfer, &batch, run](uint32_t item) {
    const int64_t offset = batch.offset(run.first + item, transfer.batch_strides);
    __builtin_assume(offset >= 0);
    return offset;
  };
}

template <class T>
GLASS_DEVICE T* start_of_flat_run(const Transfer& transfer, ItemRun run) {
  return static_cast<T*>(transfer.data) + int64_t{run.first} * transfer.item_pitch;
}

}  // namespace staging

// Starts copying `count` items that lie anywhere; see locate_chunk for `item_offset`.
template <class T, class ItemOffset>
GLASS_DEVICE void stage_scattered(const Transfer& transfer, T* shared, int count, ItemOffset item_offset) {
  const uint32_t chunks = count * transfer.chunks_per_item.value();
  const int bytes = transfer.chunk * sizeof(T);
  if constexpr (sizeof(T) < 4) {
    if (bytes < 4) return staging::load_elements<T>(transfer, shared, chunks, item_offset);
  }
  for (uint32_t index = threadIdx.x; index < chunks; index += blockDim.x) {
    const staging::Chunk chunk = staging::locate_chunk(transfer, index, item_offset);
    if (chunk.wanted) copy_async(shared + chunk.shared, static_cast<const T*>(transfer.data) + chunk.global, bytes);
  }
}

// The tile of `operand`, with nothing copied into it.
template <class T>
GLASS_DEVICE SharedItems<T> reserve(const Staged& operand, ItemRun run) {
  const Transfer& transfer = operand.transfer;
  return items_at<T>(operand.tile, transfer.flat ? misalignment(staging::start_of_flat_run<T>(transfer, run)) : 0);
}

// Starts copying the run's items into the tile. They may be read after finish_staging().
template <class T>
GLASS_DEVICE SharedItems<T> stage(const Staged& operand, const Batch& batch, ItemRun run) {
  const Transfer& transfer = operand.transfer;
  const SharedItems<T> items = reserve<T>(operand, run);
  T* shared = items.first.data;
  const int count = transfer.item_pitch == 0 ? 1 : run.count;
  if (transfer.flat) {
    const T* global = staging::start_of_flat_run<T>(transfer, run);
    staging::for_each_pack(
        global, count * transfer.item_elements, [&](int i) { copy_async(shared + i, global + i, kPackBytes); },
        [&](int i) {
          if constexpr (sizeof(T) >= 4) {
            copy_async(shared + i, global + i, sizeof(T));
          } else {
            shared[i] = global[i];
          }
        });
  } else {
    stage_scattered(transfer, shared, count, staging::batch_offsets(transfer, batch, run));
  }
  return items;
}

// Copies a tile out, after a barrier.
template <class T, class Stored = T>
GLASS_DEVICE void unstage(const SharedItems<T>& items, const Transfer& transfer, const Batch& batch, ItemRun run) {
  __syncthreads();
  const T* shared = items.first.data;
  if constexpr (std::is_same_v<T, Stored>) {
    if (transfer.flat) {
      T* global = staging::start_of_flat_run<T>(transfer, run);
      const int length = run.count * transfer.item_elements;
      const auto move_element = [&](int i) { global[i] = shared[i]; };
      if (misalignment(global) == misalignment(shared)) {
        staging::for_each_pack(
            global, length, [&](int i) { Pack<T>::load(shared + i).store(global + i); }, move_element);
      } else {
        for (int i = threadIdx.x; i < length; i += blockDim.x) move_element(i);
      }
      return;
    }
  }
  const uint32_t chunks = run.count * transfer.chunks_per_item.value();
  for (uint32_t index = threadIdx.x; index < chunks; index += blockDim.x) {
    const auto chunk = staging::locate_chunk(transfer, index, staging::batch_offsets(transfer, batch, run));
    Stored* global = static_cast<Stored*>(transfer.data) + chunk.global;
    if constexpr (std::is_same_v<T, Stored>) {
      if (transfer.chunk == kPackSize<T>) {
        Pack<T>::load(shared + chunk.shared).store(global);
        continue;
      }
    }
#pragma unroll 1
    for (int i = 0; i < transfer.chunk; ++i) global[i] = convert<Stored>(shared[chunk.shared + i]);
  }
}

// Calls `body` with a tag of the type that a converting transfer has in global memory.
template <class T, class Body>
GLASS_DEVICE void with_stored_type(const Transfer& transfer, Body body) {
  if constexpr (std::is_same_v<T, float>) {
    if (transfer.converted_from == DType::Float16) return body(Tag<__half>{});
    if (transfer.converted_from == DType::BFloat16) return body(Tag<__nv_bfloat16>{});
  }
  body(Tag<T>{});
}

// stage() and unstage() for plan_widened_staging: one float32 kernel serves the 16-bit types too.
template <class T>
GLASS_DEVICE SharedItems<T> stage_widened(const Staged& operand, const Batch& batch, ItemRun run) {
  const Transfer& transfer = operand.transfer;
  const SharedItems<T> items = reserve<T>(operand, run);
  with_stored_type<T>(transfer, [&](auto tag) {
    using Stored = typename decltype(tag)::type;
    if constexpr (std::is_same_v<Stored, T>) {
      stage<T>(operand, batch, run);
    } else {
      const uint32_t chunks = (transfer.item_pitch == 0 ? 1 : run.count) * transfer.chunks_per_item.value();
      staging::load_elements<Stored>(transfer, items.first.data, chunks, staging::batch_offsets(transfer, batch, run));
    }
  });
  return items;
}

template <class T>
GLASS_DEVICE void unstage_narrowed(const SharedItems<T>& items, const Transfer& transfer, const Batch& batch,
                                   ItemRun run) {
  with_stored_type<T>(transfer, [&](auto tag) { unstage<T, typename decltype(tag)::type>(items, transfer, batch, run); });
}

}  // namespace glass::gpu
