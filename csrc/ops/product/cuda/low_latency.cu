// A product with so little work that only its latency counts, as in a control loop. A thread computes one
// element straight from global memory, and few arguments and instructions make it the first to finish.
#include "core/gpu/launch.cuh"
#include "ops/product/cuda/launchers.h"

namespace glass::gpu {
namespace {

constexpr int kThreads = 128;

// A batch of one dimension.
struct LowLatencyView {
  LowLatencyView(const View& view)
      : data(view.data),
        item_stride(view.batch_strides.of[0]),
        row_stride(view.row_stride),
        col_stride(view.col_stride) {}

  template <class T>
  GLASS_DEVICE T* at(uint32_t item, uint32_t row, uint32_t col) const {
    return static_cast<T*>(data) + item * item_stride + row * row_stride + col * col_stride;
  }

  void* data;
  int64_t item_stride, row_stride, col_stride;
};

struct LowLatencyProduct {
  uint32_t elements;
  Divisor rows, cols;
  int depth;
  LowLatencyView A, B, C, out;
  double alpha, beta;
  Triangle keep;
};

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
    sum = add_dot<kInFlight>(
        sum, [&](int i) { return widen(left[i]); }, [&](int i) { return widen(right[i]); });
  }
  sum *= static_cast<Compute<T>>(product.alpha);
  if (product.C.data != nullptr) sum += static_cast<Compute<T>>(product.beta) * widen(addend);
  *product.out.at<T>(item, row, col) = convert<T>(contains(product.keep, row, col) ? sum : Compute<T>(0));
}

}  // namespace

void launch_low_latency_product(const ProductProblem& problem, CudaContext& context) {
  const View& out = problem.out;
  const LowLatencyProduct product{static_cast<uint32_t>(problem.batch.count * out.rows * out.cols),
                                  Divisor(out.rows),
                                  Divisor(out.cols),
                                  static_cast<int>(problem.A.cols),
                                  problem.A,
                                  problem.B,
                                  problem.C,
                                  out,
                                  problem.alpha,
                                  problem.beta,
                                  problem.keep};
  with_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    // The kernel issues a round of loads together, so that it waits for memory once for all of them.
    launch(product.depth <= 8 ? named<low_latency_product_kernel<T, 8>>()
                              : named<low_latency_product_kernel<T, 16>>(),
           {ceil_div<int64_t>(product.elements, kThreads), kThreads, 0}, context, product);
  });
}

}  // namespace glass::gpu
