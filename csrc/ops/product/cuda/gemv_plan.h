// The launch sizes of the gemv kernels, and which matrices the staged one can take.
#pragma once

#include <algorithm>

#include "core/gpu/staging.h"
#include "ops/product/cuda/launchers.h"

namespace glass::gpu {

// A thread of the staged kernel sums a whole row, so longer rows leave most of its block idle. Only a large
// batch has enough blocks to make up for that.
inline constexpr int64_t kMaxStagedColumns = 128;

inline bool moves_in_packs(const View& A, const Batch& batch, int element_bytes) {
  return row_access_bytes(A.is_row_major() ? A : A.transposed(), batch, element_bytes) == kPackBytes;
}

inline bool suits_staging(const View& A, int element_bytes, bool in_packs) {
  // Staging moves any dense matrix in packs, which the direct kernels do only if its lines are aligned.
  const int64_t limit = in_packs ? kStagedBytes : 2 * kStagedBytes;
  return A.cols <= kMaxStagedColumns && A.rows * A.cols * element_bytes <= limit;
}

// If the batch fills the GPU, staging pays for larger matrices too, as long as three fit on a multiprocessor.
// A triangle leaves half of its tile empty, so four must fit, or five if its rows are multiples of
// kFetchBytes, which suit the direct kernel.
inline bool suits_staging_when_many(const View& A, int element_bytes, int64_t items,
                                    const DeviceLimits& device, Triangle part = Triangle::Full) {
  constexpr int kReservedBytes = 2048;
  const bool whole_fetches = A.is_row_major() && A.cols * element_bytes % kFetchBytes == 0;
  const int blocks = part == Triangle::Full ? 3 : whole_fetches ? 5 : 4;
  const int limit = device.shared_bytes_per_block / blocks - kReservedBytes;
  return items >= int64_t{2} * device.multiprocessors && A.cols <= 2 * kMaxStagedColumns &&
         (A.rows + 1) * A.cols * element_bytes <= limit;
}

// Neighbouring threads take neighbouring rows, and then neighbouring items.
// Each element is read once, so a two-way conflict costs less than giving up a flat copy.
inline Padding matrix_padding(const View& A, int element_bytes) {
  return {A.is_row_major() && A.cols * element_bytes % (int64_t{4} * kPackBytes) == 0,
          !A.is_row_major() && A.rows < kWarpSize / 2};
}
inline Padding vector_padding(const View& A) { return {false, A.rows < 8}; }

inline bool multiplies_in_packs(const Tile& A, const Tile& x) {
  return row_access_bytes(A) == kPackBytes && row_access_bytes(x.transposed()) == kPackBytes;
}

struct StagedGemvPlan {
  LaunchSize launch;
  int items_per_block = 0;
  Staged A, x;
  Divisor rows;
  bool in_packs = false;
};

inline StagedGemvPlan plan_staged_gemv(const GemvProblem& problem, const DeviceLimits& device) {
  const int bytes = size_of(problem.dtype);
  const Batch& batch = problem.batch;
  StagedGemvPlan plan;
  plan.A = plan_staging(problem.A, bytes, batch, matrix_padding(problem.A, bytes), Use::Read, problem.part);
  copy_lines_through_l1(plan.A.transfer);
  plan.x = plan_staging(problem.x, bytes, batch, vector_padding(problem.A));
  plan.rows = Divisor(problem.A.rows);
  plan.in_packs = multiplies_in_packs(plan.A.tile, plan.x.tile);
  // Results are not staged, but with a shared matrix they are most of a block's work.
  const int item_bytes =
      std::max(plan.A.tile.bytes_per_item(), plan.A.tile.rows * bytes) + plan.x.tile.bytes_per_item();
  plan.items_per_block = items_per_block(batch.count, item_bytes, device);
  plan.launch = {ceil_div<int64_t>(batch.count, plan.items_per_block), streaming_threads(plan.A.tile),
                 place({&plan.A.tile, &plan.x.tile}, plan.items_per_block)};
  return plan;
}

// Neighbouring blocks take the same run of vectors for different matrices, so that a run which those share
// comes from the cache.
struct ResidentGemvPlan {
  LaunchSize launch;
  Divisor matrices, vec4s;
  uint32_t vectors_at_once = 0, vectors_per_block = 0;
  struct {
    int64_t x, y, out;
  } steps{};  // from one of a thread's vectors to the next
  bool in_vec4 = false;
};

inline ResidentGemvPlan plan_resident_gemv(const GemvProblem& problem, const DeviceLimits& device) {
  const Batch& batch = problem.batch;
  const int64_t vectors = batch.sizes[0].value(), vec4s = ceil_div<int64_t>(problem.A.rows, kVec4);
  ResidentGemvPlan plan;
  plan.matrices = Divisor(batch.count / vectors);
  plan.vec4s = Divisor(vec4s);
  const int64_t at_once = kStagedThreads / vec4s;
  // Enough to pay for loading the rows.
  constexpr int64_t kMostPerThread = 16;
  const int64_t per_thread =
      std::clamp<int64_t>(batch.count * vec4s / saturating_threads(device), 1, kMostPerThread);
  plan.vectors_at_once = static_cast<uint32_t>(at_once);
  plan.vectors_per_block = static_cast<uint32_t>(at_once * per_thread);
  const auto step = [&](const View& view) { return at_once * view.batch_strides.of[0]; };
  plan.steps = {step(problem.x), step(problem.y), step(problem.out)};
  const auto is_in_vec4 = [&, bytes = size_of(problem.dtype)](const View& view) {
    return view.data == nullptr ||
           (view.rows % kVec4 == 0 &&
            row_access_bytes(view.transposed(), batch, bytes) >= std::min(kVec4 * bytes, kPackBytes));
  };
  plan.in_vec4 = is_in_vec4(problem.x) && is_in_vec4(problem.y) && is_in_vec4(problem.out);
  plan.launch = {ceil_div(vectors, at_once * per_thread) * plan.matrices.value(), kStagedThreads, 0};
  return plan;
}

// What the direct kernels know of a problem, apart from the addresses of its items.
struct GemvShape {
  int64_t items = 0;
  int64_t rows = 0, cols = 0;
  int64_t row_stride = 0, col_stride = 0, x_stride = 0;
  Triangle part = Triangle::Full;
  bool reads_once = false;  // neighbouring items are known not to share a matrix
};

inline GemvShape gemv_shape(int64_t items, const View& A, const View& x) {
  return {items, A.rows, A.cols, A.row_stride, A.col_stride, x.row_stride};
}

inline GemvShape gemv_shape(const GemvProblem& problem) {
  GemvShape shape = gemv_shape(problem.batch.count, problem.A, problem.x);
  shape.part = problem.part;
  shape.reads_once = problem.batch.count == 1 || problem.A.batch_strides.of[0] != 0;
  return shape;
}

// Split-K: when the results are too few to fill the GPU, several blocks share each sum.
struct ColumnSplit {
  WideDivisor k_splits;
  int64_t cols_per_split = 0;
};

inline ColumnSplit split_columns(int64_t cols, int64_t cols_per_step, int64_t threads,
                                 const DeviceLimits& device) {
  // A second launch costs about as much as this many dependent rounds of loads.
  constexpr int64_t kMinStepsToSplit = 16;
  constexpr int64_t kMinStepsPerSplit = 8;
  const int64_t steps = ceil_div(cols, cols_per_step);
  const int64_t wanted = saturating_threads(device) / threads;
  const int64_t k_splits =
      steps < kMinStepsToSplit ? 1 : std::clamp<int64_t>(wanted, 1, steps / kMinStepsPerSplit);
  const int64_t cols_per_split = std::max<int64_t>(1, ceil_div(steps, k_splits)) * cols_per_step;
  return {WideDivisor(std::max<int64_t>(1, ceil_div(cols, cols_per_split))), cols_per_split};
}

// Rows that a team takes at once: they share its loads of x, and keep as many loads of A in flight.
inline constexpr int kRowsPerTeam = 4;

struct RowsPlan {
  LaunchSize launch;
  int team = 1;
  int64_t tasks = 0;
  WideDivisor row_groups;
  ColumnSplit split;
  bool in_packs = false;  // for items that start on a pack boundary
};

inline RowsPlan plan_rows(const GemvShape& shape, int element_bytes, const DeviceLimits& device) {
  const int pack = kPackBytes / element_bytes;
  const int64_t packs = next_power_of_two(ceil_div<int64_t>(shape.cols, pack));
  RowsPlan plan;
  plan.in_packs = shape.col_stride == 1 && (shape.rows == 1 || shape.row_stride % pack == 0);
  plan.row_groups = WideDivisor(ceil_div<int64_t>(shape.rows, kRowsPerTeam));
  const int64_t groups = shape.items * plan.row_groups.value();
  // A few steps for each thread pay for its set-up, but a team should still read whole cache lines.
  constexpr int64_t kStepsPerThread = 4;
  const int64_t widest = std::min<int64_t>(packs, kMaxThreads);
  // Without packs, a cache line takes half a warp. A triangle's short rows would leave much of that idle.
  const int64_t narrowest =
      plan.in_packs || shape.part != Triangle::Full ? kPacksPerCacheLine : kWarpSize / 2;
  int64_t team = std::min(widest, std::max(packs / kStepsPerThread, narrowest));
  while (team < widest && groups * team < saturating_threads(device)) team *= 2;
  plan.team = static_cast<int>(team);
  plan.split = split_columns(shape.cols, team * pack, groups * team, device);
  plan.tasks = groups * plan.split.k_splits.value();
  const int threads = std::max(plan.team, kMaxThreads / 2);
  plan.launch = {ceil_div<int64_t>(plan.tasks * team, threads), threads, 0};
  return plan;
}

inline constexpr int kMaxColumnsThreads = 1024;

struct ColumnsPlan {
  LaunchSize launch;
  // A team is `width` threads, each with a pack of rows, times `depth` that take turns at the columns.
  Divisor width, team;
  int depth = 1;
  int teams_per_block = 1;
  int64_t tasks = 0;
  WideDivisor strips;
  ColumnSplit split;
  bool in_packs = false;  // for items that start on a pack boundary
};

// A thread sums several columns, to pay for its set-up, as long as the threads still fill the GPU.
inline int64_t columns_per_thread(const GemvShape& shape, int64_t packs, const DeviceLimits& device) {
  const int64_t affordable = shape.items * packs * shape.cols / saturating_threads(device);
  return affordable >= 16 ? 16 : affordable >= 8 ? 8 : 2;
}

// How many packs of each column a team should take, when there is work enough. Whole columns are best,
// because they are one stretch of memory and, if not aligned, share no sector with another team. But those of
// a triangle would leave half of the team idle.
inline int64_t preferred_strip(const GemvShape& shape, int64_t packs, bool in_packs,
                               const DeviceLimits& device) {
  constexpr int64_t kStripPacks = 16, kMostAlignedPacks = 64, kWideStripPacks = 40;
  if (packs > (in_packs ? 1 : 2) * kMostAlignedPacks || shape.part != Triangle::Full) return kStripPacks;
  // Too few of the widest teams would need split-K. On an H100, narrower ones gain 19% on 300 float32
  // matrices of order 450.
  const bool too_few = packs > kMostAlignedPacks && shape.items * kMaxThreads < saturating_threads(device);
  return too_few ? kWideStripPacks : packs;
}

// Split-K needs a second launch. Blocks of 1,024 threads avoid it, if strips can be found that give about one
// block to each multiprocessor. Returns their width, or 0. On an H100 this gains 17% on 16 float32 matrices
// of order 512.
inline int64_t strip_for_one_wave(const GemvShape& shape, int64_t packs, int64_t most_depth,
                                  const DeviceLimits& device) {
  const int64_t width =
      round_up<int64_t>(ceil_div<int64_t>(shape.items * packs, device.multiprocessors), kPacksPerCacheLine);
  const int64_t blocks = shape.items * ceil_div(packs, width);
  // For short columns the second launch is a larger share of the time, so it is avoided even if that leaves
  // up to three fifths of the multiprocessors idle. That gains 15% on 4 bfloat16 matrices of order 1,024.
  constexpr int64_t kShortBlockPacks = 24 << 10;
  const int64_t fewest_blocks = (width * shape.cols <= kShortBlockPacks ? 2 : 4) * device.multiprocessors / 5;
  const bool suits = shape.part == Triangle::Full && width <= kWarpSize &&
                     most_depth >= kMaxColumnsThreads / width && blocks <= device.multiprocessors &&
                     blocks > fewest_blocks;
  return suits ? width : 0;
}

inline ColumnsPlan plan_columns(const GemvShape& shape, DType dtype, const DeviceLimits& device) {
  const int pack = kPackBytes / size_of(dtype);
  const int64_t packs = ceil_div<int64_t>(shape.rows, pack);
  ColumnsPlan plan;
  plan.in_packs =
      shape.row_stride == 1 && shape.rows % pack == 0 && (shape.cols == 1 || shape.col_stride % pack == 0);
  const int64_t cols_per_thread = columns_per_thread(shape, packs, device);
  const int64_t most_depth = std::max<int64_t>(1, shape.cols / cols_per_thread);

  int64_t width = strip_for_one_wave(shape, packs, most_depth, device);
  int64_t most_threads = kMaxThreads;
  if (width > 0) {
    // The kernel folds its sliced-K sums a pack at a time, so their number is a multiple of one.
    most_threads = kMaxColumnsThreads / (width * pack) * (width * pack);
  } else {
    // The strips have equal widths. With little work each is one cache line, or wider if that is needed to
    // fill a block.
    const int64_t strip =
        cols_per_thread > 2 ? preferred_strip(shape, packs, plan.in_packs, device) : kPacksPerCacheLine;
    const int64_t strips =
        ceil_div(packs, std::max<int64_t>(strip, kMaxThreads / next_power_of_two(most_depth)));
    width = strips == 1 ? packs : round_up<int64_t>(ceil_div(packs, strips), 2);
  }

  plan.depth = static_cast<int>(std::min(most_depth, most_threads / width));
  const auto team = static_cast<int>(width * plan.depth);
  plan.width = Divisor(width);
  plan.team = Divisor(team);
  plan.teams_per_block = static_cast<int>(most_threads / team);
  plan.strips = WideDivisor(ceil_div(packs, width));
  const int64_t teams = shape.items * plan.strips.value();
  plan.split = split_columns(shape.cols, plan.depth, teams * team, device);
  plan.tasks = teams * plan.split.k_splits.value();
  const int threads = plan.teams_per_block * team;
  plan.launch = {ceil_div<int64_t>(plan.tasks, plan.teams_per_block), threads,
                 threads * pack * size_of(compute_dtype(dtype))};
  return plan;
}

}  // namespace glass::gpu
