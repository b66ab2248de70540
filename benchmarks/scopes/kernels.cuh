// The kernels that a user of the device headers would write: float32, column-major, compile-time sizes.
#pragma once

#include <cstdint>
#include <glass-cgrps.cuh>

enum class Routine { Gemv, Trsv };

/// As a number of lanes, stands for a whole block.
inline constexpr uint32_t kWholeBlock = 0;

struct Batch {
  float* A;
  float* x;
  float* y;
  uint32_t problems;
};

template <uint32_t LANES>
__device__ uint32_t team_size() {
  return LANES == kWholeBlock ? blockDim.x : LANES;
}

template <uint32_t LANES>
__device__ auto this_team() {
  const auto block = cooperative_groups::this_thread_block();
  if constexpr (LANES == kWholeBlock) {
    return block;
  } else {
    return cooperative_groups::tiled_partition<LANES>(block);
  }
}

/// y = A @ x, or y = solve(tril(A), y).
template <Routine ROUTINE, uint32_t N, uint32_t LANES>
__device__ void compute(const float* __restrict__ A, const float* __restrict__ x, float* y) {
  if constexpr (ROUTINE == Routine::Gemv) {
    if constexpr (LANES == 1) {
      glass::thread::gemv<float, N, N>(1, A, x, y);
    } else if constexpr (LANES == 32) {
      glass::warp::gemv<float, N, N>(1, A, x, y);
    } else {
      glass::cgrps::gemv<float, N, N>(1, A, x, y, this_team<LANES>());
    }
  } else if constexpr (LANES == 1) {
    glass::thread::trsv<float, N>(A, y);
  } else if constexpr (LANES == 32) {
    glass::warp::trsv<float, N>(A, y);
  } else {
    glass::cgrps::trsv<float, N>(A, y, this_team<LANES>());
  }
}

/// Each team works on one problem where it lies, in global memory.
template <Routine ROUTINE, uint32_t N, uint32_t LANES>
__global__ void direct(Batch batch) {
  const uint32_t problem =
      LANES == kWholeBlock ? blockIdx.x : (blockIdx.x * blockDim.x + threadIdx.x) / team_size<LANES>();
  if (problem >= batch.problems) return;
  const float* const x = batch.x + problem * N;
  float* const y = batch.y + problem * N;
  if constexpr (ROUTINE == Routine::Trsv) {
    const auto team = this_team<LANES>();
    for (uint32_t i = team.thread_rank(); i < N; i += team.size()) y[i] = x[i];
    if constexpr (LANES != 1) team.sync();
  }
  compute<ROUTINE, N, LANES>(batch.A + problem * N * N, x, y);
}

/// Where a block's problems lie in shared memory. Each operand starts on a 16-byte boundary.
struct Staging {
  uint32_t problems;
  uint32_t matrix_stride;
  uint32_t vector_stride;

  __host__ __device__ uint32_t matrix_floats() const { return (problems * matrix_stride + 3) / 4 * 4; }
  __host__ __device__ uint32_t vector_floats() const { return (problems * vector_stride + 3) / 4 * 4; }
  size_t bytes(Routine routine) const {
    return (matrix_floats() + (routine == Routine::Gemv ? 2 : 1) * vector_floats()) * sizeof(float);
  }
};

/// The block copies its problems to shared memory, and its teams take them in turn.
template <Routine ROUTINE, uint32_t N, uint32_t LANES>
__global__ void staged(Batch batch, Staging staging) {
  extern __shared__ float4 shared[];
  float* const A = reinterpret_cast<float*>(shared);
  float* const x = A + staging.matrix_floats();
  float* const y = ROUTINE == Routine::Gemv ? x + staging.vector_floats() : x;
  const uint32_t first = blockIdx.x * staging.problems;
  const uint32_t problems = min(staging.problems, batch.problems - first);

  glass::stage<float, false>(problems, N * N, batch.A + first * N * N, A, staging.matrix_stride);
  glass::stage(problems, N, batch.x + first * N, x, staging.vector_stride);
  const uint32_t teams = blockDim.x / team_size<LANES>();
  for (uint32_t problem = threadIdx.x / team_size<LANES>(); problem < problems; problem += teams) {
    const uint32_t vector = problem * staging.vector_stride;
    compute<ROUTINE, N, LANES>(A + problem * staging.matrix_stride, x + vector, y + vector);
  }
  __syncthreads();
  glass::unstage<float, false>(problems, N, y, staging.vector_stride, batch.y + first * N);
}
