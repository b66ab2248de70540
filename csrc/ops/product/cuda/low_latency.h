// A product with so little work that only its latency counts, as in a control loop. A thread computes one
// element straight from global memory, and few arguments and instructions make it the first to finish.
#pragma once

#include "core/dtype.h"
#include "core/gpu/launch_size.h"

namespace glass::gpu {

// A batch of one dimension.
struct LowLatencyView {
  LowLatencyView(const View& view)  // NOLINT(google-explicit-constructor)
      : data(view.data),
        item_stride(view.batch_strides.of[0]),
        row_stride(view.row_stride),
        col_stride(view.col_stride) {}

  template <class T>
  GLASS_HOST_DEVICE T* at(uint32_t item, uint32_t row, uint32_t col) const {
    return static_cast<T*>(data) + item * item_stride + row * row_stride + col * col_stride;
  }

  void* data;
  int64_t item_stride, row_stride, col_stride;
};

// out = alpha * A @ B + beta * C inside `keep`, and 0 outside it. `out` may be `C`.
struct LowLatencyProduct {
  uint32_t elements;
  Divisor rows, cols;
  int depth;
  LowLatencyView A, B, C, out;
  double alpha, beta;
  Triangle keep;
};

// Each multiplication loads both its factors, so beyond a few thousand of them for each multiprocessor its L1
// cache takes longer than staging would. How many depends on how well neighbours share their loads.
inline bool is_latency_bound(const Batch& batch, const View& out, int64_t elements_per_multiprocessor,
                             const DeviceLimits& device) {
  // A thread takes one element, and all of them must be resident at once.
  constexpr int64_t kResidentThreads = 1024;
  const int64_t elements = std::min(elements_per_multiprocessor, kResidentThreads) * device.multiprocessors;
  return batch.rank == 1 && batch.terms == 1 && out.rows <= elements / out.cols / batch.count;
}

inline LowLatencyProduct low_latency_product(const Batch& batch, const View& A, const View& B, const View& C,
                                             const View& out, double alpha, double beta,
                                             Triangle keep = Triangle::Full) {
  return {static_cast<uint32_t>(batch.count * out.rows * out.cols),
          Divisor(out.rows),
          Divisor(out.cols),
          static_cast<int>(A.cols),
          A,
          B,
          C,
          out,
          alpha,
          beta,
          keep};
}

void launch_low_latency_product(const LowLatencyProduct& product, DType dtype, CudaContext& context);

}  // namespace glass::gpu
