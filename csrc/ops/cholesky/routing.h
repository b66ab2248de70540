// Which factorisations above kMaxCholeskyOrder stay on our kernels, and which gradients have their own.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/gpu/launch_size.h"
#include "ops/cholesky/problem.h"

namespace glass::routing {

// The CPU's factorisation takes any order, and beats LAPACK while a matrix stays in the second-level cache.
// It threads only across a batch, so it keeps the larger of those only if there are several.
constexpr bool cpu_factors_with_aten(int64_t order, int64_t distinct_matrices) {
  constexpr int64_t kLargestAlone = 256, kLargestInBatch = 512, kFewestInBatch = 4;
  return order > (distinct_matrices < kFewestInBatch ? kLargestAlone : kLargestInBatch);
}

// The GPU's takes what fits in shared memory, padding included, with a thread for each row. It beats cuSOLVER
// on any batch, but has one multiprocessor for a single matrix, which a large one outgrows.
constexpr bool cuda_factors_with_aten(int64_t order, int64_t distinct_matrices, DType dtype,
                                      int shared_bytes_per_block) {
  constexpr int kMostBytesOfOneMatrix = 112 << 10;
  const int most_bytes = distinct_matrices == 1 ? std::min(kMostBytesOfOneMatrix, shared_bytes_per_block)
                                                : shared_bytes_per_block;
  if (order > gpu::kMaxThreads) return true;
  const int64_t padded = dtype == DType::Float32 ? round_up<int64_t>(order, gpu::kVec4) : order;
  return (padded + 1) * (padded + gpu::kVec4) * size_of(compute_dtype(dtype)) > most_bytes;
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

// It can do the solve before it too, which saves reading the factor again. One thread has each right-hand
// side, so a larger order would keep the others waiting. On an H100, forward and backward are 33% faster at
// order 6.
constexpr bool fuses_solve_gradients(int64_t order, int64_t columns) {
  constexpr int64_t kMostColumns = 32;
  return order <= kMaxSolvingGradientOrder && columns <= kMostColumns;
}

}  // namespace glass::routing
