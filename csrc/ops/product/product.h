// Every dense product comes here, whichever operator asks for it.
#pragma once

#include "binding/matrices.h"

namespace glass::binding {

// out = alpha * sum(A @ B) + beta * C inside `keep`, and 0 outside it. `out` is not empty, and may be `C`.
struct Product {
  // The order of the operands in an Axis.
  enum Operand { kA, kB, kC, kOut };

  Matrices A, B, C, out;
  double alpha = 1, beta = 0;
  SummedDims summed = {};
  Triangle keep = Triangle::Full;
  bool allow_tf32 = false;         // whether ATen may follow PyTorch's TF32 setting
  Triangle part = Triangle::Full;  // of A, as in ProductProblem

  Axis row_axis() const {
    return {A.view.rows, false, {A.view.row_stride, 0, C.view.row_stride, out.view.row_stride}};
  }
  Axis col_axis() const {
    return {B.view.cols, false, {0, B.view.col_stride, C.view.col_stride, out.view.col_stride}};
  }
  Axis inner_axis() const { return {A.view.cols, true, {A.view.col_stride, B.view.row_stride}}; }
};

void multiply(Product product);

// One batched BLAS call, copying nothing larger than an operand or the result. No extent is 0.
void multiply_with_aten(const Product& product, const BatchAxes& batch);

}  // namespace glass::binding
