// Which kernel computes a problem of segments, and at what size.
#pragma once

#include <algorithm>

#include "gemv/plan.h"
#include "segmented/problem.h"

namespace glass::gpu {

enum class SegmentedKernel : uint8_t {
  Staged,   // small matrices, gathered into shared memory
  Rows,     // gemv's direct kernel, for larger matrices and for those that the cache keeps
  Columns,  // the same for column-major ones
  Outer,    // outer products, a thread for a few elements of one column
  Ordered,  // reproducible sums: each element of the result collects its own segments, in order
};

// The alignment that every segment is known to have without a look at the indices.
inline int segment_alignment(const SegmentedView& operand, int element_bytes) {
  return common_alignment({operand.step * element_bytes});
}

inline SegmentedKernel choose_segmented_kernel(const SegmentedGemvProblem& problem) {
  if (problem.accumulate && problem.deterministic) return SegmentedKernel::Ordered;
  const View& A = problem.A.view;
  if (A.cols == 0) return SegmentedKernel::Rows;
  const int bytes = size_of(problem.dtype);
  // Staging bypasses the L1 cache, which serves a few matrices that are picked again and again much faster.
  const int64_t matrices =
      problem.addressing == Addressing::Rows ? problem.A.limit : problem.A.limit / (A.rows * A.cols) + 1;
  constexpr int64_t kMinReuses = 8, kMinReusedBytes = 1024;
  const bool reused = problem.segments >= kMinReuses * matrices && A.rows * A.cols * bytes >= kMinReusedBytes;
  if (!reused && suits_staging(A, bytes, moves_in_packs(A, problem.batch, bytes)))
    return SegmentedKernel::Staged;
  return direct_gemv_kernel(A) == GemvKernel::Rows ? SegmentedKernel::Rows : SegmentedKernel::Columns;
}

inline SegmentedKernel choose_segmented_kernel(const SegmentedGerProblem& problem) {
  return problem.accumulate && problem.deterministic ? SegmentedKernel::Ordered : SegmentedKernel::Outer;
}

// The elements from the first of a view's matrix to its last.
inline int64_t reach(const View& view) {
  return (view.rows - 1) * view.row_stride + (view.cols - 1) * view.col_stride + 1;
}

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
  plan.elements = problem.batch.offset(problem.batch.count - 1, out.batch_strides) +
                  (problem.out.limit - 1) * problem.out.step + reach(out);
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
  Tile A, x;
  // Offsets are usually aligned, but only a block that has read them knows.
  Transfer a_aligned, a_unaligned, x_transfer;
  Divisor rows;
  bool in_packs = false;
};

inline StagedSegmentsPlan plan_staged_segments(const SegmentedGemvProblem& problem,
                                               const DeviceLimits& device) {
  const int bytes = size_of(problem.dtype);
  const View &A = problem.A.view, &x = problem.x.view;
  StagedSegmentsPlan plan;
  plan.A = lay_out(A, bytes, matrix_padding(A), false);
  plan.x = lay_out(x, bytes, vector_padding(A), false);
  plan.a_aligned = plan_transfer(A, problem.batch, plan.A);
  plan.a_unaligned =
      plan_transfer(A, problem.batch, plan.A, Triangle::Full, segment_alignment(problem.A, bytes));
  plan.x_transfer =
      plan_transfer(x, problem.batch, plan.x, Triangle::Full, segment_alignment(problem.x, bytes));
  plan.rows = Divisor(A.rows);
  plan.in_packs = multiplies_in_packs(plan.A, plan.x);

  constexpr int kTableBytes = 2 * sizeof(int64_t) + kDestinationBytes;
  plan.items = problem.batch.count * problem.segments;
  plan.items_per_block =
      items_per_block(plan.items, kTableBytes + plan.A.bytes_per_item() + plan.x.bytes_per_item(), device);
  plan.launch = {ceil_div<int64_t>(plan.items, plan.items_per_block), kStagedThreads,
                 place({&plan.A, &plan.x}, plan.items_per_block, plan.items_per_block * kTableBytes)};
  return plan;
}

// Elements of a column that one thread keeps, to pay for its reading of the indices.
inline constexpr int kOuterRows = 8;

// Products are taken in the order: result, segment, term. A thread adds up a run of them for as long as they
// have one destination.
struct OuterPlan {
  LaunchSize launch;
  int64_t products = 0, tasks = 0;
  int run_length = 1;
  WideDivisor cols, row_groups, terms;
};

inline OuterPlan plan_outer(const SegmentedGerProblem& problem, const DeviceLimits& device) {
  constexpr int64_t kMaxRunLength = 256;
  const View& out = problem.out.view;
  OuterPlan plan;
  plan.products = problem.batch.count * problem.segments;
  plan.cols = WideDivisor(out.cols);
  plan.row_groups = WideDivisor(ceil_div<int64_t>(out.rows, kOuterRows));
  plan.terms = WideDivisor(problem.batch.terms);
  const int64_t threads_per_product = out.cols * plan.row_groups.value();
  if (problem.accumulate && (problem.order != nullptr || problem.batch.terms > 1)) {
    const int64_t affordable = plan.products * threads_per_product / (4 * saturating_threads(device));
    plan.run_length = static_cast<int>(std::clamp<int64_t>(affordable, 1, kMaxRunLength));
  }
  plan.tasks = ceil_div<int64_t>(plan.products, plan.run_length) * threads_per_product;
  plan.launch = {ceil_div<int64_t>(plan.tasks, kMaxThreads), kMaxThreads, 0};
  return plan;
}

// The result's elements are numbered by a key, in the units of its indices, and a place under that key: with
// Rows the element of a matrix or vector, and with Offsets always 0.
struct OrderedPlan {
  LaunchSize launch;
  int team = 1;
  int64_t tasks = 0;
  WideDivisor keys, places, terms;
  int64_t keys_per_segment = 1;
  WideDivisor places_per_line;  // along the result's rows, padding included
};

// `out` must be row-major, or a vector.
inline OrderedPlan plan_ordered(const SegmentedProblem& problem) {
  const View& out = problem.out.view;
  const bool by_offset = problem.addressing == Addressing::Offsets;
  const int64_t step = std::max<int64_t>(problem.out.step, 1);
  OrderedPlan plan;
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
