// Which factorisations stay on our kernels.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cholesky/problem.h"

namespace glass::routing {

// The CPU's factorisation takes any order. Across a batch it beats LAPACK for as long as a group of matrices
// stays in the second-level cache, provided that few lanes idle.
inline constexpr int64_t kLargestLaneFactorOrder = 128;
inline constexpr int64_t kFewestLargeFactors = 8;

constexpr bool cpu_factors_with_aten(int64_t order, int64_t distinct_matrices) {
  return order > kMaxCholeskyOrder &&
         (order > kLargestLaneFactorOrder || distinct_matrices < kFewestLargeFactors);
}

// The GPU's takes what fits in shared memory, padding included, and beats cuSOLVER while a multiprocessor
// holds a few matrices at once.
constexpr bool cuda_factors_with_aten(int64_t order, DType dtype, int shared_bytes_per_block) {
  constexpr int64_t kLargestOrder = 128, kMostBytes = 72 << 10;
  return order > kLargestOrder || order * (order + 4) * size_of(compute_dtype(dtype)) >
                                      std::min<int64_t>(kMostBytes, shared_bytes_per_block);
}

// A gradient's own kernel holds two matrices in shared memory, which they must fit on any GPU.
constexpr bool fuses_cholesky_gradient(int64_t order, DType dtype, bool on_cuda) {
  return on_cuda && order <= (dtype == DType::Float64 ? 48 : kMaxCholeskyOrder);
}

// Out of registers, this one loses to separate products beyond a few columns.
constexpr bool fuses_factor_gradient(int64_t order, int64_t columns, DType dtype, bool on_cuda) {
  const int64_t most_columns = order <= kMaxRegisterGradientOrder ? 32 : 2;
  return fuses_cholesky_gradient(order, dtype, on_cuda) && columns > 0 && columns <= most_columns;
}

}  // namespace glass::routing
