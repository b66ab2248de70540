// The products, for derivative rules.
#pragma once

#include "binding/tensor.h"
#include "core/collapse.h"

namespace glass::binding {

// alpha * op(A) @ x + y, where `y` may be undefined.
Tensor gemv(const Tensor& A, const Tensor& x, const Tensor& y, const Scalar& alpha, bool transpose);

// alpha * op(A) @ x, summed over the batch down to `shape`.
Tensor gemv_to(SymIntArrayRef shape, const Tensor& A, const Tensor& x, const Scalar& alpha, bool transpose);

// alpha * outer(x, y), summed over the batch down to `shape`, and 0 outside `keep`.
Tensor outer_to(SymIntArrayRef shape, const Tensor& x, const Tensor& y, const Scalar& alpha,
                Triangle keep = Triangle::Full);

// alpha * A @ B + C, where `C` may be undefined.
Tensor matmul(const Tensor& A, const Tensor& B, const Tensor& C, const Scalar& alpha);

// alpha * A @ B, summed over batch dimensions that stay with size 1, and 0 outside `keep`. The terms of the
// sum are never stored, which is what keeps a broadcast operand's gradient as small as the operand.
Tensor summed_product(const Tensor& A, const Tensor& B, const Scalar& alpha, SummedDims summed,
                      Triangle keep = Triangle::Full);

// The same, summed down to `shape`.
Tensor product_to(SymIntArrayRef shape, const Tensor& A, const Tensor& B, const Scalar& alpha,
                  Triangle keep = Triangle::Full);

}  // namespace glass::binding
