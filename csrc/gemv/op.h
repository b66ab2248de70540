// gemv, for derivative rules.
#pragma once

#include "binding/tensor.h"

namespace glass::binding {

// alpha * op(A) @ x + y, where `y` may be undefined.
Tensor gemv(const Tensor& A, const Tensor& x, const Tensor& y, const Scalar& alpha, bool transpose);

// alpha * op(A) @ x, summed over the batch down to `shape`.
Tensor gemv_to(SymIntArrayRef shape, const Tensor& A, const Tensor& x, const Scalar& alpha, bool transpose);

}  // namespace glass::binding
