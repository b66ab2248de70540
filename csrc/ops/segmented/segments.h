// Real tensors and their index lists as the segmented problems.
#pragma once

#include <c10/util/FunctionRef.h>

#include "binding/matrices.h"
#include "ops/segmented/problem.h"

namespace glass::binding {

// An index argument, borrowed. Without a list, segment k has index k.
struct Index {
  const char* name = "";
  const Tensor& list = kAbsent;
};

// How each matrix lies in a flat buffer.
struct BlockLayout {
  int64_t m = 0, n = 0, ld = 0;
  bool row_major = false;

  // Refuses what no buffer could hold. `ld` defaults to the tightest.
  static BlockLayout checked(int64_t m, int64_t n, std::optional<int64_t> ld, bool row_major);
  static BlockLayout run(int64_t length) { return {length, 1, length, false}; }

  // From a matrix's first element to just past its last, if that fits in 64 bits.
  std::optional<int64_t> span() const;
};

// Refuses a buffer that has no room for one segment.
void check_span(const char* offsets, int64_t span, const SymInt& length);

// The matrix or vector that an index picks from a tensor for each segment. It borrows both.
struct Segments {
  // Indices count the elements of a flat buffer, which must have room for one block.
  static Segments at_offsets(const Matrices& buffer, const Index& offsets, const BlockLayout& layout);
  // Indices count the matrices or vectors along the first core dimension.
  static Segments in_rows(const Tensor& tensor, int core_rank, const Index& index);

  Segments transposed_if(bool transpose) const;

  Matrices matrices;
  const Index* index = nullptr;
  int64_t step = 0;
  int64_t limit = 0;
};

SegmentedView to_view(const Segments& segments);

// Where and how the results of at least one segment are written. See SegmentedProblem.
struct Destination {
  Segments out;
  Addressing addressing;
  int64_t segments;
  double alpha;
  bool accumulate;
  SummedDims summed = {};
  // For outer products that accumulate: `out` is a new, contiguous tensor that still needs its zeros.
  bool unset = false;
};

// beta * y_k + s_scale_k * s_k
struct Addends {
  Segments y;
  double beta = 0;
  Segments s = {}, s_scale = {};
};

void multiply_segments(const Destination& destination, const Segments& A, const Segments& x,
                       const Addends& addends);
void outer_segments(const Destination& destination, const Segments& x, const Segments& y);

// Sets `out` to `start`, or to zero if that is undefined, plus what `add` adds to the tensor that it is
// given. That tensor has the compute dtype, so a 16-bit result is rounded once.
void accumulate_into(const Tensor& out, const Tensor& start, c10::function_ref<void(const Tensor&)> add);

}  // namespace glass::binding
