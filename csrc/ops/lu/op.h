// The LU family's operators, for derivative rules.
#pragma once

#include "binding/tensor.h"

namespace glass::binding {

// B holds matrices. A singular A raises no error.
Tensor solve_unchecked(const Tensor& A, const Tensor& B, bool left);

// The `info` of lu_factor_ex.
Tensor lu_info(const Tensor& A);

}  // namespace glass::binding
