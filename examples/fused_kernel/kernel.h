#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

constexpr uint32_t kSize = 6;

/// y = M @ solve(tril(L), b) for a batch of contiguous, row-major kSize x kSize problems.
cudaError_t launch_solve_then_multiply(const float* L, const float* M, const float* b, float* y,
                                       int64_t batch, cudaStream_t stream);
