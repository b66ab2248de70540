// cholesky_solve with a lower factor, for other operators.
#pragma once

#include "binding/tensor.h"

namespace glass::binding {

Tensor cholesky_solve(const Tensor& B, const Tensor& L);

}  // namespace glass::binding
