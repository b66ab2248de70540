// A few small matrices, each shared by many vectors. A thread keeps four rows in registers, and the vectors
// stream past them.
#include "core/gpu/launch.cuh"
#include "ops/product/cuda/gemv_plan.h"

namespace glass::gpu {
namespace {

// The first `count` elements, and zeros after them.
template <bool kPacked, class T>
GLASS_DEVICE Pack<T, kVec4> load_vec4(const T* first, int64_t stride, int count) {
  if (kPacked) return count > 0 ? Pack<T, kVec4>::load(first) : Pack<T, kVec4>{};
  Pack<T, kVec4> vec4{};
#pragma unroll
  for (int i = 0; i < kVec4; ++i) {
    if (i < count) vec4[i] = first[i * stride];
  }
  return vec4;
}

template <class T, bool kPacked>
__global__ void __launch_bounds__(kStagedThreads)
    gemv_resident_kernel(const __grid_constant__ GemvProblem problem, const ResidentGemvPlan plan) {
  sync_dependent_launch();
  constexpr int kVec4Count = kMaxResidentColumns / kVec4;
  const auto& [dtype, batch, A, x, y, out, alpha, beta, part] = problem;
  const auto [run, matrix] = plan.matrices.divide(blockIdx.x);
  const auto [slot, vec4] = plan.vec4s.divide(threadIdx.x);
  const uint32_t first = run * plan.vectors_per_block + slot;
  const uint32_t end = min((run + 1) * plan.vectors_per_block, batch.sizes[0].value());
  if (slot >= plan.vectors_at_once || first >= end) return;
  const uint32_t item = matrix * batch.sizes[0].value() + first;
  const int top = vec4 * kVec4, rows = static_cast<int>(A.rows) - top, cols = static_cast<int>(A.cols);

  Compute<T> weights[kVec4][kMaxResidentColumns] = {};
  const T* a = A.item<T>(batch, item) + top * A.row_stride;
#pragma unroll
  for (int i = 0; i < kVec4; ++i) {
#pragma unroll
    for (int j = 0; j < kMaxResidentColumns; ++j) {
      if (i < rows && j < cols) weights[i][j] = widen(a[i * A.row_stride + j * A.col_stride]);
    }
  }

  const T* vector = x.item<T>(batch, item);
  const T* addend = y.item<T>(batch, item) + top * y.row_stride;
  T* result = out.item<T>(batch, item) + top * out.row_stride;
#pragma unroll 1
  for (uint32_t index = first; index < end; index += plan.vectors_at_once) {
    Pack<T, kVec4> terms[kVec4Count];
#pragma unroll
    for (int q = 0; q < kVec4Count; ++q)
      terms[q] = load_vec4<kPacked>(vector + q * kVec4 * x.row_stride, x.row_stride, cols - q * kVec4);
    Pack<T, kVec4> values = load_vec4<kPacked>(addend, y.row_stride, y.data != nullptr ? rows : 0);
#pragma unroll
    for (int i = 0; i < kVec4; ++i) {
      const auto sum = add_dot<kMaxResidentColumns>(
          Compute<T>(0), [&](int j) { return weights[i][j]; },
          [&](int j) { return widen(terms[j / kVec4][j % kVec4]); });
      values[i] =
          convert<T>(static_cast<Compute<T>>(alpha) * sum + static_cast<Compute<T>>(beta) * widen(values[i]));
      if (!kPacked && i < rows) result[i * out.row_stride] = values[i];
    }
    if (kPacked) values.store(result);
    vector += plan.steps.x, addend += plan.steps.y, result += plan.steps.out;
  }
}

}  // namespace

void launch_resident_gemv(const GemvProblem& problem, CudaContext& context) {
  const ResidentGemvPlan plan = plan_resident_gemv(problem, context.device);
  with_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    launch(plan.in_vec4 ? named<gemv_resident_kernel<T, true>>() : named<gemv_resident_kernel<T, false>>(),
           plan.launch, context, problem, plan);
  });
}

}  // namespace glass::gpu
