// Does a task of the spectral family on real tensors, by our kernels or through ATen.
#pragma once

#include <string_view>

#include "binding/tensor.h"
#include "ops/spectral/problem.h"

namespace glass::binding {

// The tensors of a SpectralProblem, with their batch dimensions. Any but A may be undefined.
struct SpectralOperands {
  Tensor A, left, values, right;
  // Whether the task is on the transposes of these, as views that cost no dispatch.
  bool transposes_A = false, transposes_left = false, transposes_right = false;
  // cuSOLVER's method for singular values. PyTorch's default, gesvdj, is less accurate.
  std::string_view driver = "gesvd";
};

// Whether ATen gives this tensor's singular values to cuSOLVER.
bool goes_to_cusolver(const Tensor& A);

// No extent is 0.
void run_task(SpectralTask task, const SpectralOperands& operands);
// The same, for a matrix that our kernels do not take.
void run_task_with_aten(SpectralTask task, const SpectralOperands& given);

}  // namespace glass::binding
