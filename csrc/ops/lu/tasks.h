// Does a task of the LU family on real tensors, by our kernels or through ATen.
#pragma once

#include "binding/tensor.h"
#include "ops/lu/problem.h"

namespace glass::binding {

// The tensors of an LuProblem, with their batch dimensions. Any but A may be undefined.
struct LuOperands {
  Tensor A, B, out, pivots, info, scalar, sign;
  bool pivoting = true, spreads_nan = true;
  // Whether the task is on the transpose of A, of B or of `out`, as views that cost no dispatch.
  bool transposes_A = false, transposes_B = false, transposes_out = false;
};

// No extent is 0.
void run_task(LuTask task, const LuOperands& operands);

// The same by ATen's factorisation and solve, in float32 or float64.
void run_task_with_aten(LuTask task, const LuOperands& operands);

}  // namespace glass::binding
