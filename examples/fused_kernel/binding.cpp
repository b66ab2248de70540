// PyTorch's headers stay out of the .cu file: nvcc is many times slower over them than the host compiler.
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include "kernel.h"

namespace {

at::Tensor solve_then_multiply(const at::Tensor& L, const at::Tensor& M, const at::Tensor& b) {
  TORCH_CHECK(b.dim() == 2 && b.size(1) == kSize, "b must have shape (batch, ", kSize, "), not ", b.sizes());
  const int64_t batch = b.size(0);
  for (const at::Tensor& matrix : {L, M}) {
    TORCH_CHECK(matrix.sizes().equals({batch, kSize, kSize}), "L and M must have shape (", batch, ", ", kSize,
                ", ", kSize, "), not ", matrix.sizes());
    TORCH_CHECK(matrix.device() == b.device(), "L, M and b must be on one device");
  }

  const c10::cuda::CUDAGuard guard(b.device());
  at::Tensor y = at::empty(b.sizes(), b.options());
  C10_CUDA_CHECK(launch_solve_then_multiply(
      L.contiguous().const_data_ptr<float>(), M.contiguous().const_data_ptr<float>(),
      b.contiguous().const_data_ptr<float>(), y.mutable_data_ptr<float>(), batch,
      c10::cuda::getCurrentCUDAStream()));
  return y;
}

}  // namespace

TORCH_LIBRARY(fused_example, library) {
  library.def("solve_then_multiply(Tensor L, Tensor M, Tensor b) -> Tensor");
  library.impl("solve_then_multiply", c10::DispatchKey::CUDA, &solve_then_multiply);
}
