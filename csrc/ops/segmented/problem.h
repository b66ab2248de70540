// gemv_segmented and gemv_indexed are one problem here: they differ only in what an index counts.
#pragma once

#include "core/plan.h"

namespace glass {

// One index for each segment. Without `data`, segment k has index k.
struct IndexList {
  const void* data = nullptr;
  int64_t stride = 1;
  bool is_int64 = false;

  GLASS_HOST_DEVICE int64_t operator[](int64_t segment) const {
    if (data == nullptr) return segment;
    if (is_int64) return static_cast<const int64_t*>(data)[segment * stride];
    return static_cast<const int32_t*>(data)[segment * stride];
  }
};

// Segment k's matrix or vector is `view`, moved on by index[k] * step elements.
// The indices of an operand that is absent or empty are neither read nor checked.
struct SegmentedView {
  View view;
  IndexList index;
  int64_t step = 0;
  int64_t limit = 0;      // valid indices are below this
  const char* name = "";  // the index argument, for messages
};

enum class Addressing : uint8_t {
  Offsets,  // an index counts elements, so that segments may overlap partly
  Rows,     // an index counts whole matrices or vectors, and -1 in any list skips the segment
};

enum class SegmentedKernel : uint8_t {
  Cpu,
  Staged,         // small matrices, gathered into shared memory
  Batched,        // smaller ones in a batch, with a thread for one row of one segment in several items
  Grouped,        // the segments of one matrix together, as a matrix product
  Rows,           // gemv's direct kernel, for larger matrices
  Columns,        // the same for column-major ones
  Outer,          // outer products, with a thread for a few elements
  FirstWriters,   // the same into an uninitialised result
  Deterministic,  // each element of the result collects its own segments, in order
};

// What the two problems share. There is at least one segment, and no extent of `out` is 0.
struct SegmentedProblem {
  using Kernel = SegmentedKernel;

  DType dtype{};
  Batch batch;  // has several terms only with `accumulate`
  int64_t segments = 0;
  Addressing addressing = Addressing::Offsets;
  SegmentedView out;
  double alpha = 1;
  // Add to `out`, which then has the compute dtype, and whose segments may overlap.
  // Otherwise they are disjoint and overwritten; a skipped segment's product counts as 0.
  bool accumulate = false;
  // CUDA only: the sums must be reproducible, for which `order` is given.
  bool deterministic = false;
  // CUDA only: the segments, stably sorted by their index into `out`, or null if that has no index list.
  const int64_t* order = nullptr;
};

// out_k (+)= alpha * A_k @ x_k + beta * y_k + s_scale_k * s_k. A may have no columns.
// `y` has `out`'s indices, may be `out`, and is absent with `accumulate`.
struct SegmentedGemvProblem : SegmentedProblem {
  SegmentedView A, x, y, s, s_scale;
  double beta = 0;
};

// out_k (+)= alpha * outer(x_k, y_k).
struct SegmentedGerProblem : SegmentedProblem {
  SegmentedView x, y;
  // CUDA only. If not 0, `out` is uninitialised and counts as zeros, and each of its items is this many dense
  // matrices end to end. There is then one term, no `order`, and the dtype is its own compute dtype.
  int64_t unset_matrices = 0;
};

// The CPU backend checks every index, and that outputs are disjoint, before it writes.
void run_on_cpu(const SegmentedGemvProblem& problem);
void run_on_cuda(const Step<SegmentedGemvProblem>& step, CudaContext& context);
void run_on_cpu(const SegmentedGerProblem& problem);
void run_on_cuda(const Step<SegmentedGerProblem>& step, CudaContext& context);

}  // namespace glass
