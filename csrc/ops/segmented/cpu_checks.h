// What the CPU backend verifies about index lists before it writes.
#pragma once

#include <initializer_list>
#include <optional>

#include "ops/segmented/problem.h"

namespace glass::cpu {

// Whether the operand is there and has elements, so that its indices count.
inline bool is_read(const SegmentedView& operand) {
  return operand.view.data != nullptr && operand.view.rows > 0 && operand.view.cols > 0;
}

// The first segment that meets an element which `writer` writes.
struct Overlap {
  int64_t segment, writer;
};

// These two read indices, which must be in range, and no operand. So they serve check_segments for any
// device.
std::optional<Overlap> find_double_write(const SegmentedProblem& problem);
std::optional<Overlap> find_overwritten_read(const SegmentedProblem& problem, const SegmentedView& x);

// Throws std::out_of_range for the first bad index of an input or of `out`, and std::invalid_argument if
// outputs overlap without `accumulate`.
void check_segments(const SegmentedProblem& problem, std::initializer_list<const SegmentedView*> inputs);

// Throws std::invalid_argument if `x` lies in out's buffer and an element is both read and written.
void check_read_is_not_written(const SegmentedProblem& problem, const SegmentedView& x);

}  // namespace glass::cpu
