#include "core/gpu/launch.cuh"
#include "core/gpu/scalars.cuh"
#include "ops/product/cuda/low_latency.h"

namespace glass::gpu {
namespace {

constexpr int kThreads = 128;

template <class T, int kInFlight>
__global__ void __launch_bounds__(kThreads) low_latency_product_kernel(const LowLatencyProduct product) {
  sync_dependent_launch();
  const uint32_t index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= product.elements) return;
  const auto [item_and_row, col] = product.cols.divide(index);
  const auto [item, row] = product.rows.divide(item_and_row);
  const T *a = product.A.at<T>(item, row, 0), *b = product.B.at<T>(item, 0, col);
  const T addend = product.C.data != nullptr ? *product.C.at<T>(item, row, col) : T{};
  Compute<T> sum = 0;
#pragma unroll 1
  for (int first = 0; first < product.depth; first += kInFlight) {
    T left[kInFlight] = {}, right[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i, a += product.A.col_stride, b += product.B.row_stride) {
      if (first + i < product.depth) left[i] = *a, right[i] = *b;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) sum += widen(left[i]) * widen(right[i]);
  }
  sum *= static_cast<Compute<T>>(product.alpha);
  if (product.C.data != nullptr) sum += static_cast<Compute<T>>(product.beta) * widen(addend);
  *product.out.at<T>(item, row, col) = convert<T>(contains(product.keep, row, col) ? sum : Compute<T>(0));
}

}  // namespace

void launch_low_latency_product(const LowLatencyProduct& product, DType dtype, CudaContext& context) {
  with_type(dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    // Each round of loads waits for memory once.
    launch(product.depth <= 8 ? low_latency_product_kernel<T, 8> : low_latency_product_kernel<T, 16>,
           {ceil_div<int64_t>(product.elements, kThreads), kThreads, 0}, context, product);
  });
}

}  // namespace glass::gpu
