// A solve and a product in one launch, so that the solution never leaves the chip.
#include <glass.cuh>

#include "kernel.h"

namespace {

constexpr uint32_t kThreads = 64;  // A thread per problem.
constexpr uint32_t kEntries = kSize * kSize;
constexpr uint32_t kMatrixStride = glass::padded_stride(kEntries);
constexpr uint32_t kVectorStride = glass::padded_stride(kSize);

__global__ void solve_then_multiply(const float* L, const float* M, const float* b, float* y, int64_t batch) {
  __shared__ float shared_L[kThreads * kMatrixStride], shared_M[kThreads * kMatrixStride];
  __shared__ float shared_x[kThreads * kVectorStride], shared_y[kThreads * kVectorStride];
  const int64_t first = int64_t{blockIdx.x} * kThreads;
  const uint32_t problems = batch - first < kThreads ? uint32_t(batch - first) : kThreads;

  // Only the last call waits, so all three copies are in flight together.
  glass::stage<float, false>(problems, kEntries, L + first * kEntries, shared_L, kMatrixStride);
  glass::stage<float, false>(problems, kEntries, M + first * kEntries, shared_M, kMatrixStride);
  glass::stage(problems, kSize, b + first * kSize, shared_x, kVectorStride);

  if (threadIdx.x < problems) {
    const uint32_t matrix = threadIdx.x * kMatrixStride;
    const uint32_t vector = threadIdx.x * kVectorStride;
    // A row-major lower triangle is the transpose of a column-major upper one.
    glass::thread::trsv<float, kSize, glass::FillMode::Upper, glass::Diag::NonUnit, /*TRANSPOSE=*/true>(
        shared_L + matrix, shared_x + vector);
    glass::thread::gemv<float, kSize, kSize, /*TRANSPOSE=*/false, /*ROW_MAJOR=*/true>(
        1, shared_M + matrix, shared_x + vector, shared_y + vector);
  }
  __syncthreads();
  glass::unstage(problems, kSize, shared_y, kVectorStride, y + first * kSize);
}

}  // namespace

cudaError_t launch_solve_then_multiply(const float* L, const float* M, const float* b, float* y,
                                       int64_t batch, cudaStream_t stream) {
  if (batch == 0) return cudaSuccess;
  solve_then_multiply<<<(batch + kThreads - 1) / kThreads, kThreads, 0, stream>>>(L, M, b, y, batch);
  return cudaGetLastError();
}
