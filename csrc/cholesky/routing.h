// Which factorisations stay on our kernels.
#pragma once

#include <cstdint>

#include "cholesky/problem.h"

namespace glass::routing {

// The CPU's factorisation takes any order. Across a batch it beats LAPACK for as long as a group of matrices
// stays in the second-level cache, provided that few lanes idle.
inline constexpr int64_t kLargestLaneFactorOrder = 128;
inline constexpr int64_t kFewestLargeFactors = 8;

constexpr bool factors_with_aten(int64_t order, int64_t distinct_matrices, bool on_cuda) {
  return order > kMaxCholeskyOrder &&
         (on_cuda || order > kLargestLaneFactorOrder || distinct_matrices < kFewestLargeFactors);
}

}  // namespace glass::routing
