// Which kernel computes a problem of segments. Nothing goes to ATen but the sorting of segments.
#pragma once

#include "ops/segmented/problem.h"

namespace glass {

Plan<SegmentedGemvProblem> select(const SegmentedGemvProblem& problem, const DeviceLimits& device);
Plan<SegmentedGerProblem> select(const SegmentedGerProblem& problem, const DeviceLimits& device);

// These two say how outer products want their operands prepared, which takes ATen and so precedes select().

// Sorted by the matrix that they add to, outer products are summed on chip instead of by one atomic for each
// element. That repays the sort's launches once a matrix has several segments and there is much to add.
constexpr bool sorts_outer_products(int64_t segments, int64_t matrices, int64_t elements_per_matrix) {
  constexpr int64_t kFewestSegmentsPerMatrix = 4, kFewestUpdates = 1 << 22;
  return segments / kFewestSegmentsPerMatrix >= matrices && segments > kFewestUpdates / elements_per_matrix;
}

// If the products are not sorted, one segment of each matrix can write it, so the result needs no zeros
// first. This takes three more launches, and saves two passes over the result.
constexpr bool uses_first_writers(int64_t segments, int64_t result_elements, int64_t elements_per_matrix) {
  constexpr int64_t kFewestElements = 1 << 21, kSmallestMatrix = 4;
  return result_elements >= kFewestElements && elements_per_matrix >= kSmallestMatrix &&
         segments <= INT32_MAX;
}

}  // namespace glass
