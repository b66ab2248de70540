// Where a few matrices are picked by many segments, segments with the same matrix are gathered into groups,
// and a group is one small matrix product: its vectors are the rows of the left factor, and the matrix is the
// right one.
#pragma once

#include <algorithm>
#include <optional>

#include "matmul/plan.h"
#include "segmented/plan.h"

namespace glass::gpu {

// One block groups a window of consecutive segments, so that no sort of the whole list is needed.
inline constexpr int kSegmentsPerGroupingThread = 16;
inline constexpr int kWindow = kSegmentsPerGroupingThread * kMaxThreads;

struct GroupedPlan {
  LaunchSize grouping, launch;
  int group_size = 0;
  int groups_per_window = 0;  // room for the worst case; the unused ones are empty
  WideDivisor groups, row_tiles;

  // A block takes some of the matrix's rows, and goes along them a tile at a time. The last tile in either
  // direction is moved back to end with the matrix, so that all tiles have one shape.
  Tile A, x;
  Transfer a_transfer, x_transfer;
  Divisor tile_rows;
  // A tile is cut into terms of a few columns, which `layers` of threads share out.
  Factors factors;
  int layers = 1;
  int table_bytes = 0;
};

// The columns in a term, or 0 if there is no even way to cut them.
inline int64_t columns_per_term(int64_t cols) {
  constexpr int64_t kWholeRow = 128;
  if (cols > 32 && cols % kQuad == 0) return cols % 16 == 0 ? 16 : kQuad;
  return cols <= kWholeRow ? cols : 0;
}

inline void plan_group_tiles(const SegmentedGemvProblem& problem, GroupedPlan& plan) {
  const int bytes = size_of(problem.dtype);
  const int64_t term = columns_per_term(problem.A.view.cols);
  View A = problem.A.view, x = problem.x.view;
  const int a_alignment =
      common_alignment({problem.A.step * bytes,
                        row_access_bytes(A.is_row_major() ? A : A.transposed(), problem.batch, bytes)});
  const int x_alignment =
      common_alignment({problem.x.step * bytes, row_access_bytes(x.transposed(), problem.batch, bytes)});
  const int64_t tile_elements = kStagedBytes / bytes;
  A.rows = std::min({A.rows, int64_t{kMaxThreads} * kQuad * kQuad / plan.group_size,
                     round_up<int64_t>(tile_elements / term, 8)});
  const int64_t fitting_cols = tile_elements / std::max<int64_t>(A.rows, plan.group_size);
  A.cols = x.rows = term == A.cols ? term : std::min(A.cols, std::max<int64_t>(1, fitting_cols / 16) * 16);
  plan.A = lay_out(A, bytes, {/*lines=*/true}, false);
  plan.x = lay_out(x, bytes, {/*lines=*/true}, false);
  plan.a_transfer = plan_transfer(A, problem.batch, plan.A, Triangle::Full, a_alignment);
  plan.x_transfer = plan_transfer(x, problem.batch, plan.x, Triangle::Full, x_alignment);
  plan.tile_rows = Divisor(A.rows);
  plan.row_tiles = WideDivisor(ceil_div(problem.A.view.rows, A.rows));

  // The same tiles as batches of terms.
  Tile &left = plan.factors.A.tile, &right = plan.factors.B.tile;
  left = plan.x;
  left.rows = plan.group_size;
  left.row_pitch = plan.x.item_pitch;
  left.col_pitch = 1;
  right = plan.A.transposed();
  left.cols = right.rows = left.item_pitch = static_cast<int>(term);
  right.item_pitch = right.rows * right.row_pitch;
  plan.factors.choose_access();
  plan.factors.divide_results(kQuad, kQuad);
  plan.layers = static_cast<int>(
      std::min<int64_t>(kMaxThreads / plan.factors.blocks_per_result.value(), A.cols / term));
}

inline std::optional<GroupedPlan> plan_grouped(const SegmentedGemvProblem& problem,
                                               const DeviceLimits& device) {
  // Below these, reading each segment's matrix from the cache takes no longer than the launch that groups
  // them.
  constexpr int64_t kMinMatrixBytes = 1024;
  constexpr double kMinTotalBytes = 64 << 20;
  constexpr int kMinGroup = 8, kMaxGroup = 32;
  constexpr int64_t kBlocksPerMultiprocessor = 4;
  const View& A = problem.A.view;
  const int64_t matrices = problem.A.limit, matrix_bytes = A.rows * A.cols * size_of(problem.dtype);
  const int64_t window = std::min<int64_t>(problem.segments, kWindow);
  const int64_t items = problem.batch.count * problem.segments;
  if (problem.addressing != Addressing::Rows || problem.segments > INT32_MAX || matrices == 0 ||
      window < kMinGroup * matrices || matrix_bytes < kMinMatrixBytes ||
      static_cast<double>(items) * static_cast<double>(matrix_bytes) < kMinTotalBytes ||
      columns_per_term(A.cols) == 0) {
    return std::nullopt;
  }

  GroupedPlan plan;
  const auto busy_blocks = [&] { return items / plan.group_size * plan.row_tiles.value(); };
  // Larger groups read the matrices less, but are emptier and fewer.
  for (plan.group_size = kMaxGroup;; plan.group_size /= 2) {
    plan_group_tiles(problem, plan);
    if (plan.group_size == kMinGroup) break;
    if (2 * window >= 3 * plan.group_size * matrices &&
        busy_blocks() >= kBlocksPerMultiprocessor * device.multiprocessors)
      break;
  }
  if (2 * busy_blocks() < device.multiprocessors) return std::nullopt;

  const int64_t windows = ceil_div<int64_t>(problem.segments, kWindow), bins = matrices + 1;
  plan.groups_per_window = static_cast<int>((window + bins * (plan.group_size - 1)) / plan.group_size);
  plan.groups = WideDivisor(windows * plan.groups_per_window);
  plan.grouping = {windows, kMaxThreads, static_cast<int>(2 * bins * sizeof(int))};

  plan.table_bytes = plan.group_size * (static_cast<int>(sizeof(int64_t)) + kDestinationBytes);
  const int tile_bytes = place({&plan.x}, plan.group_size, place({&plan.A}, 1, plan.table_bytes));
  plan.factors.A.tile.offset = plan.x.offset;
  plan.factors.B.tile.offset = plan.A.offset;
  const int sum_bytes = plan.layers * plan.group_size * plan.A.rows * size_of(compute_dtype(problem.dtype));
  plan.launch = {problem.batch.count * plan.groups.value() * plan.row_tiles.value(),
                 staged_threads(int64_t{plan.layers} * plan.factors.blocks_per_result.value()),
                 std::max(tile_bytes, plan.table_bytes + sum_bytes)};
  if (plan.launch.shared_bytes > device.shared_bytes_per_block) return std::nullopt;
  return plan;
}

void launch_grouped(const SegmentedGemvProblem& problem, const GroupedPlan& plan, CudaContext& context);

}  // namespace glass::gpu
