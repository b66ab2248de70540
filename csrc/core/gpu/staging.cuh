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

// Starts a copy from global to shared memory. cp.async cannot move fewer than 4 bytes, so those move at once.
template <int kBytes>
GLASS_DEVICE void copy_async(void* shared, const void* global) {
  if constexpr (kBytes >= 4) {
    __pipeline_memcpy_async(shared, global, kBytes);
  } else {
    *static_cast<Word<kBytes>*>(shared) = *static_cast<const Word<kBytes>*>(global);
  }
}

GLASS_DEVICE void finish_staging() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
}

namespace staging {

// Where the items of a run start.
struct BatchOffsets {
  const Transfer& transfer;
  const Batch& batch;
  ItemRun run;

  GLASS_DEVICE int64_t operator()(uint32_t item) const {
    return batch.offset(run.first + item, transfer.batch_strides);
  }
};

// Calls `move(global, shared)` for the first element of each wanted chunk. `item_offset(i)` is where item i
// starts, or negative for an item that is to be left out. A thread takes its place apart once and then only
// steps, because a few divisions for every chunk would cost more than the memory does.
template <class Stored, class T, class ItemOffset, class Move>
GLASS_DEVICE void for_each_chunk(const Transfer& transfer, T* tile, int count, ItemOffset item_offset,
                                 Move move) {
  Stored* const data = static_cast<Stored*>(transfer.data);
  const auto wanted_lines = [&](int element) {
    return Range<int>{
        is_lower(transfer.part) ? element : 0,
        is_upper(transfer.part) ? min(element + transfer.chunk, transfer.lines) : transfer.lines};
  };

  if (const int items_at_once = transfer.chunks_per_item.divide(blockDim.x).quotient; items_at_once > 0) {
    // A thread moves the same chunk of several items.
    const auto [first, in_item] = transfer.chunks_per_item.divide(threadIdx.x);
    const auto [line, in_line] = transfer.chunks_per_line.divide(in_item);
    const int element = in_line * transfer.chunk;
    const Range<int> lines = wanted_lines(element);
    if (static_cast<int>(first) >= items_at_once || static_cast<int>(line) < lines.begin ||
        static_cast<int>(line) >= lines.end)
      return;
    Stored* global = data + line * transfer.line_stride + element * transfer.element_stride;
    T* shared =
        tile + first * transfer.item_pitch + line * transfer.line_pitch + element * transfer.element_pitch;
    const int shared_step = items_at_once * transfer.item_pitch;
    if (std::is_same_v<ItemOffset, BatchOffsets> && transfer.evenly_spaced) {
      const int64_t global_step = items_at_once * transfer.batch_strides.of[0];
      global += item_offset(first);
#pragma unroll 4
      for (int item = first; item < count;
           item += items_at_once, global += global_step, shared += shared_step)
        move(global, shared);
    } else {
#pragma unroll 1
      for (int item = first; item < count; item += items_at_once, shared += shared_step) {
        if (const int64_t start = item_offset(item); start >= 0) move(global + start, shared);
      }
    }
    return;
  }

  // A thread moves the same chunk of several lines.
  const auto [first, in_line] = transfer.chunks_per_line.divide(threadIdx.x);
  const int lines_at_once = max(transfer.chunks_per_line.divide(blockDim.x).quotient, 1u);
  if (static_cast<int>(first) >= lines_at_once) return;
  const int length = transfer.chunks_per_line.value() * transfer.chunk;
  const int64_t global_step = lines_at_once * transfer.line_stride;
  const int shared_step = lines_at_once * transfer.line_pitch;
#pragma unroll 1
  for (int item = 0; item < count; ++item) {
    const int64_t start = item_offset(item);
    if (start < 0) continue;
#pragma unroll 1
    for (int element = in_line * transfer.chunk; element < length; element += blockDim.x * transfer.chunk) {
      const Range<int> lines = wanted_lines(element);
      Stored* global = data + start + first * transfer.line_stride + element * transfer.element_stride;
      T* shared =
          tile + item * transfer.item_pitch + first * transfer.line_pitch + element * transfer.element_pitch;
#pragma unroll 4
      for (int line = first; line < lines.end;
           line += lines_at_once, global += global_step, shared += shared_step) {
        if (line >= lines.begin) move(global, shared);
      }
    }
  }
}

// Calls `body` with the size of a chunk in bytes as a compile-time constant.
template <class T, int kBytes = kPackBytes, class Body>
GLASS_DEVICE void with_chunk_bytes(const Transfer& transfer, Body body) {
  if constexpr (kBytes > sizeof(T)) {
    constexpr int kNarrower = kBytes > 4 ? kBytes / 2 : sizeof(T);
    if (transfer.chunk * sizeof(T) < kBytes) return with_chunk_bytes<T, kNarrower>(transfer, body);
  }
  body(std::integral_constant<int, kBytes>{});
}

// Calls `move_pack(i)` for each aligned pack of a dense run, and `move_element(i)` for the elements around
// them.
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

template <class T>
GLASS_DEVICE T* start_of_flat_run(const Transfer& transfer, ItemRun run) {
  return static_cast<T*>(transfer.data) + int64_t{run.first} * transfer.item_pitch;
}

}  // namespace staging

// Starts copying `count` items that lie anywhere; see for_each_chunk for `item_offset`.
template <class T, class ItemOffset>
GLASS_DEVICE void stage_scattered(const Transfer& transfer, T* tile, int count, ItemOffset item_offset) {
  staging::with_chunk_bytes<T>(transfer, [&](auto bytes) {
    staging::for_each_chunk<const T>(transfer, tile, count, item_offset, [](const T* global, T* shared) {
      copy_async<decltype(bytes)::value>(shared, global);
    });
  });
}

// The tile of `operand`, with nothing copied into it.
template <class T>
GLASS_DEVICE SharedItems<T> reserve(const Staged& operand, ItemRun run) {
  const Transfer& transfer = operand.transfer;
  return items_at<T>(operand.tile,
                     transfer.flat ? misalignment(staging::start_of_flat_run<T>(transfer, run)) : 0);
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
        global, count * transfer.item_elements,
        [&](int i) { copy_async<kPackBytes>(shared + i, global + i); },
        [&](int i) { copy_async<sizeof(T)>(shared + i, global + i); });
  } else {
    stage_scattered(transfer, shared, count, staging::BatchOffsets{transfer, batch, run});
  }
  return items;
}

// Copies a tile out, after a barrier.
template <class T>
GLASS_DEVICE void unstage(const SharedItems<T>& items, const Transfer& transfer, const Batch& batch,
                          ItemRun run) {
  __syncthreads();
  const T* tile = items.first.data;
  if (!transfer.flat) {
    return staging::with_chunk_bytes<T>(transfer, [&](auto bytes) {
      using Chunk = Pack<T, decltype(bytes)::value / sizeof(T)>;
      staging::for_each_chunk<T>(transfer, tile, run.count, staging::BatchOffsets{transfer, batch, run},
                                 [](T* global, const T* shared) { Chunk::load(shared).store(global); });
    });
  }
  T* global = staging::start_of_flat_run<T>(transfer, run);
  const int length = run.count * transfer.item_elements;
  const auto move_element = [&](int i) { global[i] = tile[i]; };
  if (misalignment(global) == misalignment(tile)) {
    staging::for_each_pack(
        global, length, [&](int i) { Pack<T>::load(tile + i).store(global + i); }, move_element);
  } else {
    for (int i = threadIdx.x; i < length; i += blockDim.x) move_element(i);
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
      staging::for_each_chunk<const Stored>(
          transfer, items.first.data, transfer.item_pitch == 0 ? 1 : run.count,
          staging::BatchOffsets{transfer, batch, run},
          [](const Stored* global, T* shared) { *shared = widen(*global); });
    }
  });
  return items;
}

template <class T>
GLASS_DEVICE void unstage_narrowed(const SharedItems<T>& items, const Transfer& transfer, const Batch& batch,
                                   ItemRun run) {
  with_stored_type<T>(transfer, [&](auto tag) {
    using Stored = typename decltype(tag)::type;
    if constexpr (std::is_same_v<Stored, T>) {
      unstage(items, transfer, batch, run);
    } else {
      __syncthreads();
      staging::for_each_chunk<Stored>(
          transfer, items.first.data, run.count, staging::BatchOffsets{transfer, batch, run},
          [](Stored* global, const T* shared) { *global = convert<Stored>(*shared); });
    }
  });
}

}  // namespace glass::gpu
