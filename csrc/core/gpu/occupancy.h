// Sizes the blocks of the compute-bound staged kernels (products, solves and factorisations) for occupancy.
#pragma once

#include <algorithm>

#include "core/gpu/staging.h"

namespace glass::gpu {

struct ItemWork {
  int bytes;      // of shared memory
  int64_t tasks;  // each for one thread
  bool widens = false;
  bool factors = false;
};

struct BlockShape {
  int items, threads;
};

// As many items as give `most_threads` a task each, doubled for as long as they fit.
inline BlockShape fill_threads(const ItemWork& work, int most_threads, int64_t fitting) {
  int64_t items = in_whole_sectors(std::clamp<int64_t>(most_threads / work.tasks, 1, fitting));
  const int64_t threads = std::min<int64_t>(round_up<int64_t>(items * work.tasks, kWarpSize), kMaxThreads);
  while (2 * items <= fitting) items *= 2;
  return {static_cast<int>(items), static_cast<int>(threads)};
}

// These kernels are bound by the instructions issued, of which each warp spends hundreds on staging whether
// or not it has a task. So a block has few warps, and tasks that fill them.
inline BlockShape shape_compute_bound_block(int64_t count, const ItemWork& work, const DeviceLimits& device) {
  // A factorisation's registers would not let a sixth block in. Small items with a thread each still
  // keep a seventh busy. The driver keeps some memory for each.
  constexpr int kSmallItemBytes = 2048;
  const int resident_blocks = work.factors ? 5 : work.tasks == 1 && work.bytes < kSmallItemBytes ? 7 : 6;
  constexpr int kReservedBytes = 896;
  const int budget = std::max(kStagedBytes, device.shared_bytes_per_block / resident_blocks - kReservedBytes);
  const int fitting = items_per_block(count, work.bytes, device, budget);
  // If all blocks run at once, only the time that one takes matters.
  if (count <= int64_t{fitting} * 3 * device.multiprocessors)
    return {fitting, staged_threads(fitting * work.tasks)};

  // Four warps load the four schedulers evenly.
  const BlockShape shape = fill_threads(work, 4 * kWarpSize, fitting);

  // With less than a warp's work a block mostly copies, and copies that widen hold a thread each.
  const bool mostly_copies = work.widens || shape.items * work.tasks < kWarpSize;
  return {shape.items, std::max(shape.threads, mostly_copies ? kStagedThreads : 2 * kWarpSize)};
}

// Such a block has no loads in flight for most of its life, and too few others fit beside it to keep the
// memory busy. So it also fetches the operands of a block that will start soon. That fetches whole matrices,
// so a triangle is left alone unless the caller can afford the rest.
inline void plan_l2_prefetch(Transfer& transfer, const Batch& batch, int items, const DeviceLimits& device,
                             bool affords_whole = false) {
  const int64_t ahead = int64_t{items} * device.multiprocessors;
  if (transfer.packed && (affords_whole || transfer.part == Triangle::Full) && ahead < batch.count)
    transfer.prefetch_distance = static_cast<uint32_t>(ahead);
}

}  // namespace glass::gpu
