// The copies that transfer.cuh describes. All threads of a block call each function here.
#pragma once

#include "async_copy.cuh"
#include "transfer.cuh"

namespace glass::detail {

// Programmatic dependent launch. Every kernel starts with this. From sm_90 on a kernel is set up while the
// one before it ends, which saves about a microsecond, and must not touch global memory until this returns.
GLASS_DEVICE void sync_dependent_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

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
  GLASS_DEVICE SharedItems transposed() const { return {first.transposed(), item_pitch}; }
};

template <class T>
GLASS_DEVICE SharedItems<T> items_at(const Tile& tile, int shift_bytes = 0) {
  return {{reinterpret_cast<T*>(shared_memory() + tile.offset + shift_bytes), tile.row_pitch, tile.col_pitch},
          tile.item_pitch};
}

namespace staging {

// A kernel that is compiled while its caller waits keeps only the paths that matter for many small items. The
// others would add a second to its compiling.
#ifdef __CUDACC_RTC__
inline constexpr bool kCompact = true;
#else
inline constexpr bool kCompact = false;
#endif

// Where the items of a run start.
struct BatchOffsets {
  const Transfer& transfer;
  const Batch& batch;
  ItemRun run;

  GLASS_DEVICE int64_t operator()(uint32_t item) const {
    return batch.offset(run.first + item, transfer.batch_strides);
  }
};

// The lines that hold a wanted element of the chunk which starts at `element`.
GLASS_DEVICE Range<int> wanted_lines(const Transfer& transfer, int element) {
  if constexpr (kCompact) return {0, transfer.lines};
  return {is_lower(transfer.part) ? element : 0,
          is_upper(transfer.part) ? min(element + transfer.chunk, transfer.lines) : transfer.lines};
}

// A thread moves the same chunk of every `items_at_once`-th item.
template <class Stored, class T, class ItemOffset, class Move>
GLASS_DEVICE void step_through_items(const Transfer& transfer, T* tile, int count, int items_at_once,
                                     ItemOffset item_offset, Move move) {
  const int shared_step = items_at_once * transfer.item_pitch;
#pragma unroll 1
  for (uint32_t index = threadIdx.x; index < items_at_once * transfer.chunks_per_item.value();
       index += blockDim.x) {
    const auto [first, in_item] = transfer.chunks_per_item.divide(index);
    const auto [line, in_line] = transfer.chunks_per_line.divide(in_item);
    const int element = in_line * transfer.chunk;
    const Range<int> lines = wanted_lines(transfer, element);
    if (static_cast<int>(line) < lines.begin || static_cast<int>(line) >= lines.end) continue;
    Stored* global =
        static_cast<Stored*>(transfer.data) + line * transfer.line_stride + element * transfer.element_stride;
    T* shared =
        tile + first * transfer.item_pitch + line * transfer.line_pitch + element * transfer.element_pitch;
    if (std::is_same_v<ItemOffset, BatchOffsets> && transfer.evenly_spaced) {
      const int64_t global_step = items_at_once * transfer.batch_strides.of[0];
      global += item_offset(first);
#pragma unroll 1
      for (int item = first; item < count;
           item += items_at_once, global += global_step, shared += shared_step)
        move(global, shared);
    } else {
#pragma unroll 1
      for (int item = first; item < count; item += items_at_once, shared += shared_step) {
        if (const int64_t start = item_offset(item); start >= 0) move(global + start, shared);
      }
    }
  }
}

// The block takes the items in turn, and a thread moves the same chunk of several lines of each.
template <class Stored, class T, class ItemOffset, class Move>
GLASS_DEVICE void step_through_lines(const Transfer& transfer, T* tile, int count, ItemOffset item_offset,
                                     Move move) {
  const auto [first, in_line] = transfer.chunks_per_line.divide(threadIdx.x);
  const int lines_at_once = max(transfer.chunks_per_line.divide(blockDim.x).quotient, 1u);
  if (static_cast<int>(first) >= lines_at_once) return;
  const int length = transfer.chunks_per_line.value() * transfer.chunk;
  // It starts from the triangle's long edge, and stops at the diagonal.
  const int top = is_lower(transfer.part) ? transfer.lines - 1 - first : first;
  const int step = is_lower(transfer.part) ? -lines_at_once : lines_at_once;
  const int64_t global_step = step * transfer.line_stride;
  const int shared_step = step * transfer.line_pitch;
#pragma unroll 1
  for (int item = 0; item < count; ++item) {
    const int64_t start = item_offset(item);
    if (start < 0) continue;
#pragma unroll 1
    for (int element = in_line * transfer.chunk; element < length; element += blockDim.x * transfer.chunk) {
      const Range<int> lines = wanted_lines(transfer, element);
      Stored* global = static_cast<Stored*>(transfer.data) + start + top * transfer.line_stride +
                       element * transfer.element_stride;
      T* shared =
          tile + item * transfer.item_pitch + top * transfer.line_pitch + element * transfer.element_pitch;
      int left = lines.end - lines.begin - first;
#pragma unroll 1
      for (; left > 3 * lines_at_once; left -= 4 * lines_at_once) {
#pragma unroll
        for (int i = 0; i < 4; ++i, global += global_step, shared += shared_step) move(global, shared);
      }
#pragma unroll 1
      for (; left > 0; left -= lines_at_once, global += global_step, shared += shared_step)
        move(global, shared);
    }
  }
}

// Calls `move(global, shared)` for the first element of each wanted chunk. `item_offset(i)` is where item i
// starts, or negative for an item that is to be left out.
//
// Dividing an index for every chunk would cost more than the memory access. So a thread finds its first chunk
// once, and then steps through the items or through the lines, whichever gives it more steps.
template <class Stored, class T, class ItemOffset, class Move>
GLASS_DEVICE void for_each_chunk(const Transfer& transfer, T* tile, int count, ItemOffset item_offset,
                                 Move move) {
  constexpr int kMinItemsToStep = 4;
  const int items_at_once = transfer.chunks_per_item.divide(blockDim.x).quotient;
  const bool many_items = count >= kMinItemsToStep &&
                          (transfer.lines == 1 || count * blockDim.x >= transfer.chunks_per_item.value());
  if constexpr (!kCompact) {
    if (items_at_once == 0 && !many_items)
      return step_through_lines<Stored>(transfer, tile, count, item_offset, move);
  }
  step_through_items<Stored>(transfer, tile, count, max(items_at_once, 1), item_offset, move);
}

// Calls `body` with the size of a chunk in bytes as a compile-time constant. Compact code has only packs
// and single elements.
template <class T, int kBytes = kPackBytes, class Body>
GLASS_DEVICE void with_chunk_bytes(const Transfer& transfer, Body body) {
  if constexpr (kBytes > sizeof(T)) {
    constexpr int kNarrower = kBytes > 4 && !kCompact ? kBytes / 2 : sizeof(T);
    if (transfer.chunk * sizeof(T) < kBytes) return with_chunk_bytes<T, kNarrower>(transfer, body);
  }
  body(std::integral_constant<int, kBytes>{});
}

// The aligned packs of a dense run, and the elements around them.
template <int kPack>
struct PackedRun {
  int head, tail, length;

  template <class T>
  GLASS_DEVICE PackedRun(const T* run, int elements) : length(elements) {
    head = min(length, static_cast<int>(-(reinterpret_cast<uintptr_t>(run) / sizeof(T)) % kPack));
    tail = length - ((length - head) & (kPack - 1));
  }

  template <class Move>
  GLASS_DEVICE void for_each_pack(Move move) const {
#pragma unroll 1
    for (int i = head + threadIdx.x * kPack; i < tail; i += blockDim.x * kPack) move(i);
  }

  template <class Move>
  GLASS_DEVICE void for_each_loose_element(Move move) const {
    const int thread = threadIdx.x;
    if (thread < head) move(thread);
    if (tail + thread < length) move(tail + thread);
  }
};

template <class T>
GLASS_DEVICE T* start_of_flat_run(const Transfer& transfer, ItemRun run) {
  return static_cast<T*>(transfer.data) + int64_t{run.first} * transfer.item_pitch;
}

// Whether any of the `pack` elements of a flat run from `index` on lies in the wanted triangle.
GLASS_DEVICE bool touches_part(const Transfer& transfer, int index, int pack) {
  const auto [line, element] =
      transfer.chunks_per_line.divide(transfer.chunks_per_item.divide(index).remainder);
  if (is_upper(transfer.part)) return element + pack > line;
  return element <= line || element + pack > transfer.chunks_per_line.value();
}

}  // namespace staging

// Starts copying `count` items that lie anywhere; see for_each_chunk for `item_offset`.
template <class T, class ItemOffset>
GLASS_DEVICE void stage_scattered(const Transfer& transfer, T* tile, int count, ItemOffset item_offset) {
  staging::with_chunk_bytes<T>(transfer, [&](auto bytes) {
    constexpr int kBytes = decltype(bytes)::value;
    const auto copy_with = [&](auto copy) {
      staging::for_each_chunk<const T>(transfer, tile, count, item_offset, copy);
    };
    if constexpr (kBytes == kPackBytes && !staging::kCompact) {
      if (!transfer.through_l1) return copy_with(CachingCopy<kBytes, false>(transfer.evict_first));
    }
    copy_with(CachingCopy<kBytes, true>(transfer.evict_first));
  });
}

// The tile of `operand`, with nothing copied into it.
template <class T>
GLASS_DEVICE SharedItems<T> reserve(const Staged& operand, ItemRun run) {
  const Transfer& transfer = operand.transfer;
  const uint32_t start = transfer.misalignment + run.first * transfer.item_pitch * uint32_t{sizeof(T)};
  return items_at<T>(operand.tile, transfer.flat ? start % kPackBytes : 0);
}

template <class T>
GLASS_DEVICE void start_copying(const Transfer& transfer, const Batch& batch, ItemRun run, T* tile) {
  const int count = transfer.item_pitch == 0 ? 1 : run.count;
  if (!transfer.flat)
    return stage_scattered(transfer, tile, count, staging::BatchOffsets{transfer, batch, run});
  const T* global = staging::start_of_flat_run<T>(transfer, run);
  const staging::PackedRun<kPackSize<T>> packed(global, count * transfer.item_elements);
  if (staging::kCompact || transfer.part == Triangle::Full) {
    packed.for_each_pack([&](int i) { copy_async<kPackBytes>(tile + i, global + i); });
  } else {
    packed.for_each_pack([&](int i) {
      if (staging::touches_part(transfer, i, kPackSize<T>)) copy_async<kPackBytes>(tile + i, global + i);
    });
  }
  packed.for_each_loose_element([&](int i) { copy_async<sizeof(T)>(tile + i, global + i); });
}

template <class Stored>
GLASS_DEVICE void prefetch_later_run(const Transfer& transfer, const Batch& batch, ItemRun run) {
  const uint32_t first = run.first + transfer.prefetch_distance;
  if (transfer.prefetch_distance == 0 || threadIdx.x != 0 || first >= batch.count) return;
  prefetch(static_cast<const Stored*>(transfer.data) + int64_t{first} * transfer.item_elements,
           min(batch.count - first, run.count) * transfer.item_elements * uint32_t{sizeof(Stored)});
}

// Starts copying the run's items into the tile. They may be read after finish_staging().
template <class T>
GLASS_DEVICE SharedItems<T> stage(const Staged& operand, const Batch& batch, ItemRun run) {
  const SharedItems<T> items = reserve<T>(operand, run);
  start_copying(operand.transfer, batch, run, items.first.data);
  prefetch_later_run<T>(operand.transfer, batch, run);
  return items;
}

// Copies a tile out, after a barrier. `narrow` turns its elements into those of global memory.
template <class Stored, class T, class Narrow>
GLASS_DEVICE void unstage_as(const SharedItems<T>& items, const Transfer& transfer, const Batch& batch,
                             ItemRun run, Narrow narrow) {
  __syncthreads();
  const T* tile = items.first.data;
  const auto move = [&](auto size, Stored* global, const T* shared) {
    const auto values = Pack<T, size.value>::load(shared);
    Pack<Stored, size.value> stored;
#pragma unroll
    for (int i = 0; i < size.value; ++i) stored[i] = narrow(values[i]);
    stored.store(global);
  };
  if (!transfer.flat) {
    return staging::with_chunk_bytes<T>(transfer, [&](auto bytes) {
      using Size = std::integral_constant<int, decltype(bytes)::value / sizeof(T)>;
      staging::for_each_chunk<Stored>(transfer, tile, run.count, staging::BatchOffsets{transfer, batch, run},
                                      [&](Stored* global, const T* shared) { move(Size{}, global, shared); });
    });
  }
  Stored* global = staging::start_of_flat_run<Stored>(transfer, run);
  const staging::PackedRun<kPackSize<T>> packed(global, run.count * transfer.item_elements);
  const auto move_element = [&](int i) { global[i] = narrow(tile[i]); };
  if (misalignment(tile + packed.head) == 0) {
    packed.for_each_pack(
        [&](int i) { move(std::integral_constant<int, kPackSize<T>>{}, global + i, tile + i); });
    packed.for_each_loose_element(move_element);
  } else {
    for (int i = threadIdx.x; i < packed.length; i += blockDim.x) move_element(i);
  }
}

template <class T>
GLASS_DEVICE void unstage(const SharedItems<T>& items, const Transfer& transfer, const Batch& batch,
                          ItemRun run) {
  unstage_as<T>(items, transfer, batch, run, [](T value) { return value; });
}

}  // namespace glass::detail
