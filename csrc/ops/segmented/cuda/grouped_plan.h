// Where a few matrices are picked by many segments, segments with the same matrix are gathered into groups,
// and a group is one small matrix product: its vectors are the rows of the left factor, and the matrix is the
// right one.
#pragma once

#include <algorithm>

#include "ops/product/cuda/matmul_plan.h"
#include "ops/segmented/cuda/plan.h"

namespace glass::gpu {

// One block groups a window of consecutive segments, so that no sort of the whole list is needed.
inline constexpr int kGroupingThreads = 1024;
inline constexpr int kSegmentsPerGroupingThread = 4;
inline constexpr int kWindow = kSegmentsPerGroupingThread * kGroupingThreads;

inline constexpr int kSmallestGroup = 8, kLargestGroup = 32;

struct GroupedPlan {
  LaunchSize grouping, launch;
  int group_size = 0;
  int groups_per_window = 0;  // room for the worst case; the unused ones are empty
  WideDivisor groups, row_tiles;

  // A block takes some of the matrix's rows, and goes along them a tile at a time. The last tile in either
  // direction is moved back to end with the matrix, so that all tiles have one shape.
  Tile A, x;
  Transfer a_transfer, x_transfer;
  // A tile is cut into terms of a few columns, which `k_slices` groups of threads share out (sliced-K).
  Factors factors;
  bool on_tensor_cores = false;
  int terms_per_tile = 1, k_slices = 1;
  // Each group keeps its sums in shared memory, a row for each member.
  int sums_offset = 0, sums_pitch = 0;
  Divisor vec4s_per_member;
};

// The columns in a term, or 0 if there is no even way to cut them.
inline int64_t columns_per_term(int64_t cols) {
  constexpr int64_t kWholeRow = 128;
  if (cols > 32 && cols % kVec4 == 0) return cols % 16 == 0 ? 16 : kVec4;
  return cols <= kWholeRow ? cols : 0;
}

// Chooses how much of the matrix and of the group's vectors a block stages at a time.
inline void plan_group_tiles(const SegmentedGemvProblem& problem, GroupedPlan& plan) {
  const int bytes = size_of(problem.dtype);
  const int64_t term = columns_per_term(problem.A.view.cols);
  View A = problem.A.view, x = problem.x.view;
  const int a_alignment =
      common_alignment({problem.A.step * bytes,
                        row_access_bytes(A.is_row_major() ? A : A.transposed(), problem.batch, bytes)});
  const int x_alignment =
      common_alignment({problem.x.step * bytes, row_access_bytes(x.transposed(), problem.batch, bytes)});
  constexpr int64_t kTileBytes = 16384, kSumBytes = 32768;
  const int64_t tile_elements = kTileBytes / bytes;
  A.rows = std::min({A.rows, kSumBytes / size_of(compute_dtype(problem.dtype)) / plan.group_size,
                     round_up<int64_t>(tile_elements / term, 8)});
  const int64_t fitting_cols = tile_elements / std::max<int64_t>(A.rows, plan.group_size);
  A.cols = x.rows = term == A.cols ? term : std::min(A.cols, std::max<int64_t>(1, fitting_cols / 16) * 16);
  plan.A = lay_out(A, bytes, {/*lines=*/true}, false);
  plan.x = lay_out(x, bytes, {/*lines=*/true}, false);
  plan.a_transfer = plan_transfer(A, problem.batch, plan.A, Triangle::Full, a_alignment);
  plan.x_transfer = plan_transfer(x, problem.batch, plan.x, Triangle::Full, x_alignment);
  plan.vec4s_per_member = Divisor(ceil_div<int64_t>(A.rows, kVec4));
  plan.sums_pitch = static_cast<int>(plan.vec4s_per_member.value() | 1) * kVec4;
  plan.row_tiles = WideDivisor(ceil_div(problem.A.view.rows, A.rows));
}

// Views those tiles as the factors of a sum of small products, and shares that among the block's threads.
inline void plan_group_product(const SegmentedGemvProblem& problem, const DeviceLimits& device,
                               GroupedPlan& plan) {
  const int64_t term = columns_per_term(problem.A.view.cols);
  Tile &left = plan.factors.A.tile, &right = plan.factors.B.tile;
  left = plan.x;
  left.rows = plan.group_size;
  left.row_pitch = plan.x.item_pitch;
  left.col_pitch = 1;
  right = plan.A.transposed();
  left.cols = right.rows = left.item_pitch = static_cast<int>(term);
  right.item_pitch = right.rows * right.row_pitch;
  plan.factors.choose_access();
  plan.on_tensor_cores = suits_tensor_cores(plan.factors, device);
  const int extent = plan.on_tensor_cores ? kMmaExtent : kVec4;
  plan.factors.divide_results(extent, extent);
  const int64_t threads =
      int64_t{plan.factors.blocks_per_result.value()} * (plan.on_tensor_cores ? kWarpSize : 1);
  constexpr int64_t kGroupThreads = 256, kFewestGroupThreads = 64;
  plan.terms_per_tile = static_cast<int>(plan.A.cols / term);
  plan.k_slices = static_cast<int>(std::clamp<int64_t>(kGroupThreads / threads, 1, plan.terms_per_tile));
  plan.launch.threads = static_cast<int>(std::clamp<int64_t>(
      round_up<int64_t>(plan.k_slices * threads, kWarpSize), kFewestGroupThreads, kGroupThreads));
}

// The blocks that find a group to work on, if all groups are full.
inline int64_t working_blocks(const SegmentedGemvProblem& problem, const GroupedPlan& plan) {
  return problem.batch.count * problem.segments / plan.group_size * plan.row_tiles.value();
}

inline GroupedPlan plan_grouped(const SegmentedGemvProblem& problem, const DeviceLimits& device) {
  const int64_t matrices = problem.A.limit, window = std::min<int64_t>(problem.segments, kWindow);
  GroupedPlan plan;
  // Larger groups read the matrices less, but are emptier and fewer.
  for (plan.group_size = kLargestGroup;; plan.group_size /= 2) {
    plan_group_tiles(problem, plan);
    const bool are_mostly_full = 2 * window >= 3 * matrices * plan.group_size;
    if (plan.group_size == kSmallestGroup ||
        (are_mostly_full && working_blocks(problem, plan) >= device.multiprocessors))
      break;
  }
  plan_group_product(problem, device, plan);

  const int64_t windows = ceil_div<int64_t>(problem.segments, kWindow), bins = matrices + 1;
  plan.groups_per_window = static_cast<int>((window + bins * (plan.group_size - 1)) / plan.group_size);
  plan.groups = WideDivisor(windows * plan.groups_per_window);
  plan.grouping = {windows, kGroupingThreads, static_cast<int>((2 * bins + 1) * sizeof(int))};

  const int table_bytes = plan.group_size * (static_cast<int>(sizeof(int64_t)) + kDestinationBytes);
  plan.sums_offset = place({&plan.x}, plan.group_size, place({&plan.A}, 1, table_bytes));
  plan.factors.A.tile.offset = plan.x.offset;
  plan.factors.B.tile.offset = plan.A.offset;
  plan.launch.blocks = problem.batch.count * plan.groups.value() * plan.row_tiles.value();
  plan.launch.shared_bytes = plan.sums_offset + plan.k_slices * plan.group_size * plan.sums_pitch *
                                                    size_of(compute_dtype(problem.dtype));
  return plan;
}

}  // namespace glass::gpu
