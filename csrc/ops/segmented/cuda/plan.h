// The launch sizes of the kernels for segments.
#pragma once

#include <algorithm>
#include <numeric>

#include "ops/product/cuda/gemv_plan.h"
#include "ops/segmented/cuda/gather_plan.h"

namespace glass::gpu {

inline constexpr int kMaxBatchedColumns = 16;

// Atomic adds to one cache line take turns. So where many segments add into a small result, blocks add into
// copies of it, which a second launch sums.
struct Replication {
  int copies = 1;
  int64_t elements = 0;  // from the first of the result to its last
};

inline Replication plan_replication(const SegmentedProblem& problem) {
  // Enough lines to keep every slice of the L2 cache busy, and few enough to clear and sum in a microsecond
  // or two.
  constexpr double kWantedBytes = 512 << 10;
  constexpr int64_t kMinAddsPerElement = 128;
  const View& out = problem.out.view;
  Replication plan;
  plan.elements = reach(problem.out, problem.batch);
  if (!problem.accumulate || problem.order != nullptr || problem.out.limit <= 0) return plan;
  const double adds =
      static_cast<double>(problem.segments) * problem.batch.count * static_cast<double>(out.rows * out.cols);
  const auto elements = static_cast<double>(plan.elements);
  const double copies = std::min(adds / elements / kMinAddsPerElement,
                                 kWantedBytes / size_of(compute_dtype(problem.dtype)) / elements);
  if (copies >= 8) plan.copies = static_cast<int>(std::min(copies, 1024.0));
  return plan;
}

// What a block keeps of each segment's result, so as to read its indices once rather than for every row.
inline constexpr int kDestinationBytes = 32;

struct StagedSegmentsPlan {
  LaunchSize launch;
  int64_t items = 0;
  int items_per_block = 0;
  Gather A, x;
  Divisor rows;
  bool in_packs = false;
};

inline StagedSegmentsPlan plan_staged_segments(const SegmentedGemvProblem& problem,
                                               const DeviceLimits& device) {
  const int bytes = size_of(problem.dtype);
  const View& A = problem.A.view;
  StagedSegmentsPlan plan;
  plan.A = plan_gather(problem, problem.A, matrix_padding(A, bytes));
  plan.x = plan_gather(problem, problem.x, vector_padding(A));
  // Matrices that are read once must not push the vectors, which are read at random, out of the L2 cache.
  if (problem.addressing == Addressing::Rows && problem.x.index.data != nullptr &&
      problem.segments <= problem.A.limit)
    plan.A.aligned.evict_first = plan.A.unaligned.evict_first = true;
  copy_lines_through_l1(plan.A.aligned);
  plan.rows = Divisor(A.rows);
  plan.in_packs = multiplies_in_packs(plan.A.tile, plan.x.tile);

  constexpr int kTableBytes = 2 * sizeof(int64_t) + kDestinationBytes;
  plan.items = problem.batch.count * problem.segments;
  // Shared memory is taken from the L1 cache. Larger blocks would leave too little of it for the gathers.
  constexpr int kBlockBytes = 15 * 1024;
  int items =
      items_per_block(plan.items, kTableBytes + plan.A.tile.bytes_per_item() + plan.x.tile.bytes_per_item(),
                      device, kBlockBytes);
  // A thread reads the indices of one item, and waits for memory twice to do so. So round the items down to
  // whole blocks or warps of threads, or failing that to whole sectors of the result.
  const int per_sector = kSectorBytes / static_cast<int>(std::gcd<int64_t>(A.rows * bytes, kSectorBytes));
  items -= items % (items >= kStagedThreads   ? kStagedThreads
                    : items >= kWarpSize      ? kWarpSize
                    : items >= 4 * per_sector ? per_sector
                                              : 1);
  plan.items_per_block = items;
  plan.launch = {ceil_div<int64_t>(plan.items, items), streaming_threads(plan.A.tile),
                 place({&plan.A.tile, &plan.x.tile}, items, items * kTableBytes)};
  return plan;
}

struct BatchedSegmentsPlan {
  LaunchSize launch;
  uint32_t tasks = 0;
  Divisor rows, segments;
  // A thread's items are this far apart, and so its operands are `steps` apart.
  Divisor item_step;
  struct {
    int64_t A, x, y, s, s_scale, out;
  } steps{};
  bool sums_items = false;  // into one result
  int access_bytes = 0;     // along the rows of A and along x, if a segment's offsets allow
};

inline BatchedSegmentsPlan plan_batched_segments(const SegmentedGemvProblem& problem,
                                                 const DeviceLimits& device) {
  const int bytes = size_of(problem.dtype);
  const Batch& batch = problem.batch;
  const int64_t tasks_per_item = problem.segments * problem.out.view.rows;
  BatchedSegmentsPlan plan;
  plan.sums_items = batch.terms > 1;
  // Enough to pay for finding the segment. Any more would make the last blocks end long after the others.
  // Finding it costs the same in float64, which gains 13% on an H200 from as many elements as float32 has.
  constexpr int64_t kMostItems = 16;
  const int64_t bytes_per_thread = bytes == 8 ? 256 : 128;
  const int64_t row_bytes = std::max<int64_t>(problem.A.view.cols, 1) * bytes;
  const int64_t most_items =
      plan.sums_items ? kMostItems : std::min(next_power_of_two(bytes_per_thread / row_bytes), kMostItems);
  const int64_t items =
      std::clamp<int64_t>(batch.count * tasks_per_item / saturating_threads(device), 1, most_items);
  const int64_t step = ceil_div<int64_t>(batch.count, items);
  const auto step_of = [&](const SegmentedView& operand) { return step * operand.view.batch_strides.of[0]; };
  plan.steps = {step_of(problem.A), step_of(problem.x),       step_of(problem.y),
                step_of(problem.s), step_of(problem.s_scale), step_of(problem.out)};
  plan.item_step = Divisor(step);
  plan.rows = Divisor(problem.out.view.rows);
  plan.segments = Divisor(problem.segments);
  plan.tasks = static_cast<uint32_t>(step * tasks_per_item);
  plan.access_bytes = std::min(row_access_bytes(problem.A.view, batch, bytes),
                               row_access_bytes(problem.x.view.transposed(), batch, bytes));
  plan.launch = {ceil_div<int64_t>(plan.tasks, kStagedThreads), kStagedThreads, 0};
  return plan;
}

// The elements of an outer product that one thread computes.
enum class Patch : uint8_t {
  Element,
  Vec4,   // four that are adjacent in a dense result
  Block,  // 4 x 4, which pays when it is summed over a run of products
};

// An uninitialised result takes two passes, after one segment of each matrix has been chosen as its first
// writer.
enum class Pass : uint8_t {
  All,
  FirstWriters,  // writes every matrix: its first writer's product, or zeros
  Others,        // adds the products of the remaining segments, which are usually none
};

// What a block keeps of each product: where its two vectors and its result are.
inline constexpr int kProductBytes = 3 * sizeof(int64_t);

// Products are taken in the order: result, segment, term. A thread adds up a run of them for as long as they
// have one destination. A block takes the same patches of several runs, and a thread one of those patches.
struct OuterPlan {
  LaunchSize launch;
  Pass pass = Pass::All;
  Patch patch = Patch::Element;
  int64_t products = 0, patches = 0;
  int run_length = 1, products_per_block = 1;
  int teams = 1;  // of threads, which take turns at the runs
  Divisor patches_per_block;
  WideDivisor blocks_per_run, across, segments, terms;
};

// Products that have one destination lie together only if they are sorted, or are the terms of one sum.
// Longer runs save more atomics, but must leave enough threads to fill the GPU twice.
inline int run_length(const SegmentedGerProblem& problem, int64_t all_patches, const DeviceLimits& device) {
  constexpr int64_t kLongestRun = 128;
  if (!problem.accumulate || (problem.order == nullptr && problem.batch.terms == 1)) return 1;
  return static_cast<int>(
      std::clamp<int64_t>(all_patches / (2 * saturating_threads(device)), 1, kLongestRun));
}

inline bool writes_vec4s(const SegmentedGerProblem& problem, Pass pass, const DeviceLimits& device) {
  const View& out = problem.out.view;
  const bool dense = out.col_stride == 1 && (out.rows == 1 || out.row_stride == out.cols);
  const bool is_atomic = problem.accumulate && pass != Pass::FirstWriters;
  // There are wide atomics only for float32, from sm_90 on.
  const bool has_wide_atomics = problem.dtype != DType::Float64 && device.architecture >= 90;
  return dense && out.rows * out.cols % kVec4 == 0 && (!is_atomic || has_wide_atomics);
}

// Settles the products, their runs, and the patches of each.
inline OuterPlan divide_outer_products(const SegmentedGerProblem& problem, Pass pass,
                                       const DeviceLimits& device) {
  const View& out = problem.out.view;
  OuterPlan plan;
  plan.pass = pass;
  plan.segments = WideDivisor(pass == Pass::FirstWriters ? problem.unset_matrices : problem.segments);
  plan.products = problem.batch.count * plan.segments.value();
  plan.terms = WideDivisor(problem.batch.terms);
  const int64_t blocks_across = ceil_div<int64_t>(out.cols, kVec4);
  const int64_t blocks = ceil_div<int64_t>(out.rows, kVec4) * blocks_across;
  plan.run_length = run_length(problem, plan.products * blocks, device);
  if (plan.run_length > 1) {
    plan.patch = Patch::Block;
    plan.patches = blocks;
    plan.across = WideDivisor(blocks_across);
  } else {
    plan.patch = writes_vec4s(problem, pass, device) ? Patch::Vec4 : Patch::Element;
    plan.patches = out.rows * out.cols / (plan.patch == Patch::Vec4 ? kVec4 : 1);
    plan.across = WideDivisor(out.cols);
  }
  return plan;
}

inline OuterPlan plan_outer(const SegmentedGerProblem& problem, Pass pass, const DeviceLimits& device) {
  constexpr int64_t kMaxProducts = 1024;  // that a block keeps in shared memory
  OuterPlan plan = divide_outer_products(problem, pass, device);
  const int64_t runs = ceil_div<int64_t>(plan.products, plan.run_length);
  // A thread should write about 128 bytes, to pay for finding its patch.
  const int64_t most_runs = plan.patch == Patch::Block  ? 1
                            : pass == Pass::Others      ? 64
                            : plan.patch == Patch::Vec4 ? 8
                                                        : 32;
  const int64_t per_thread =
      std::clamp<int64_t>(runs * plan.patches / saturating_threads(device), 1, most_runs);
  plan.blocks_per_run = WideDivisor(ceil_div<int64_t>(plan.patches, kMaxThreads));
  // Blocks that share a product split it between cache lines.
  const int64_t patches =
      plan.patches <= kMaxThreads
          ? plan.patches
          : round_up<int64_t>(ceil_div(plan.patches, plan.blocks_per_run.value()), kWarpSize);
  plan.patches_per_block = Divisor(patches);
  plan.teams = static_cast<int>(kMaxThreads / patches);
  const int64_t runs_per_block = std::min(plan.teams * per_thread, kMaxProducts / plan.run_length);
  plan.products_per_block = static_cast<int>(runs_per_block * plan.run_length);
  plan.launch = {ceil_div(runs, runs_per_block) * plan.blocks_per_run.value(),
                 static_cast<int>(round_up<int64_t>(plan.teams * patches, kWarpSize)),
                 plan.products_per_block * kProductBytes};
  return plan;
}

// The result's elements are numbered by a key, in the units of its indices, and a place under that key: with
// Rows the element of a matrix or vector, and with Offsets always 0.
struct DeterministicPlan {
  LaunchSize launch;
  int team = 1;
  int64_t tasks = 0;
  WideDivisor keys, places, terms;
  int64_t keys_per_segment = 1;
  WideDivisor places_per_line;  // along the result's rows, padding included
};

// `out` must be row-major, or a vector.
inline DeterministicPlan plan_deterministic(const SegmentedProblem& problem) {
  const View& out = problem.out.view;
  const bool by_offset = problem.addressing == Addressing::Offsets;
  const int64_t step = std::max<int64_t>(problem.out.step, 1);
  DeterministicPlan plan;
  plan.keys_per_segment = by_offset ? (reach(out) - 1) / step + 1 : 1;
  plan.keys = WideDivisor(std::max<int64_t>(problem.out.limit, 1) + plan.keys_per_segment - 1);
  plan.places = WideDivisor(by_offset ? 1 : out.rows * out.cols);
  plan.places_per_line = WideDivisor(by_offset && out.rows > 1 ? out.row_stride / step : out.cols);
  plan.terms = WideDivisor(problem.batch.terms);
  if (problem.out.limit > 0)
    plan.tasks = problem.batch.count / problem.batch.terms * plan.keys.value() * plan.places.value();
  // A team shares out an element's segments, about four to a thread if they are evenly spread.
  const int64_t segments_per_key = problem.segments * plan.keys_per_segment / plan.keys.value();
  plan.team = static_cast<int>(
      std::min<int64_t>(next_power_of_two(segments_per_key * problem.batch.terms / 4), kMaxThreads));
  plan.launch = {std::max<int64_t>(1, ceil_div<int64_t>(plan.tasks * plan.team, kMaxThreads)), kMaxThreads,
                 0};
  return plan;
}

}  // namespace glass::gpu
