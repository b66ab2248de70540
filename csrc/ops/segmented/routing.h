// When segments are worth sorting.
#pragma once

#include <cstdint>

namespace glass::routing {

// Sorted by the matrix that they add to, outer products are summed on chip instead of by one atomic for each
// element. That repays the sort's launches once a matrix has several segments and there is much to add.
inline constexpr int64_t kSegmentsPerMatrixToSort = 4;
inline constexpr int64_t kUpdatesToSort = 1 << 22;

constexpr bool sorts_outer_products(int64_t segments, int64_t matrices, int64_t elements_per_matrix) {
  return segments / kSegmentsPerMatrixToSort >= matrices && segments > kUpdatesToSort / elements_per_matrix;
}

// Where most matrices have one segment, it writes its matrix, and the result needs no zeros beforehand. That
// takes three launches more, and saves two passes over the result.
inline constexpr int64_t kFewestElementsForFirstWriters = 1 << 21;
inline constexpr int64_t kSmallestMatrixForFirstWriters = 4;

constexpr bool uses_first_writers(int64_t segments, int64_t result_elements, int64_t elements_per_matrix) {
  return result_elements >= kFewestElementsForFirstWriters &&
         elements_per_matrix >= kSmallestMatrixForFirstWriters && segments <= INT32_MAX;
}

}  // namespace glass::routing
