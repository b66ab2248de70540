// Sizes the blocks of the compute-bound staged kernels (products, solves and factorisations) for occupancy.
#pragma once

#include <algorithm>

#include "core/gpu/staging.h"
#include "core/gpu/teams.jit.cuh"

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

// These kernels are bound by instruction issue, and every warp spends hundreds of instructions on staging
// even if it has no task. So a block gets few warps, and enough tasks to fill them.
inline BlockShape shape_compute_bound_block(int64_t count, const ItemWork& work, const DeviceLimits& device) {
  // Shared memory is divided among the blocks that should be resident on a multiprocessor: six as a rule,
  // five where a factorisation's registers allow no more, and seven for small items with a thread each.
  constexpr int kSmallItemBytes = 2048;
  const int resident_blocks = work.factors ? 5 : work.tasks == 1 && work.bytes < kSmallItemBytes ? 7 : 6;
  constexpr int kReservedBytes = 896;  // that the driver keeps for each block
  const int budget = std::max(kStagedBytes, device.shared_bytes_per_block / resident_blocks - kReservedBytes);
  const int fitting = items_per_block(count, work.bytes, device, budget);
  // If all blocks run at once, only the time that one takes matters.
  if (count <= int64_t{fitting} * 3 * device.multiprocessors)
    return {fitting, staged_threads(fitting * work.tasks)};

  // Four warps load the four schedulers evenly. Take as many items as give each of their threads a task, and
  // double them for as long as they fit.
  int64_t items = in_whole_sectors(std::clamp<int64_t>(kStagedThreads / work.tasks, 1, fitting));
  const int64_t threads = std::min<int64_t>(round_up<int64_t>(items * work.tasks, kWarpSize), kMaxThreads);
  while (2 * items <= fitting) items *= 2;

  // A block that mostly copies needs more threads. That is so if it has less than a warp of tasks, or if its
  // copies widen, which is not asynchronous.
  const bool mostly_copies = work.widens || items * work.tasks < kWarpSize;
  return {static_cast<int>(items),
          std::max(static_cast<int>(threads), mostly_copies ? kStagedThreads : 2 * kWarpSize)};
}

// A block that gives each item to one thread, or to a tile of `lanes`.
inline BlockShape shape_block_of_teams(int64_t count, int item_bytes, int lanes, const DeviceLimits& device) {
  // Small blocks overlap each other's copies and arithmetic best, so large items get fewer warps.
  constexpr int kMostBlockBytes = 24 << 10;
  int threads = kMostTeamThreads;
  while (threads > kWarpSize && threads / lanes * item_bytes > kMostBlockBytes) threads /= 2;
  if (lanes > 1) return {threads / lanes, threads};
  // A thread takes several small items, to pay for the block's set-up.
  return {threads * std::max(1, items_per_block(count, item_bytes, device) / threads), threads};
}

// A compute-bound block has no loads in flight for most of its life, and too few others fit beside it to keep
// the memory busy. So it also fetches the operands of a block that will start soon. That fetches whole
// matrices, so a triangle is left alone unless the caller can afford the rest.
inline void plan_l2_prefetch(Transfer& transfer, const Batch& batch, int items, const DeviceLimits& device,
                             bool affords_whole = false) {
  const int64_t ahead = int64_t{items} * device.multiprocessors;
  if (transfer.packed && (affords_whole || transfer.part == Triangle::Full) && ahead < batch.count)
    transfer.prefetch_distance = static_cast<uint32_t>(ahead);
}

}  // namespace glass::gpu
