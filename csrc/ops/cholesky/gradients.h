// Gradients that would take several passes over their matrices if written with the other operators.
#pragma once

#include "binding/declaration.h"

namespace glass::binding {

// T^-1 @ M @ T^-T, where T is the lower-triangular L, or L.mT.
Tensor solve_on_both_sides(const Tensor& L, const Tensor& M, bool transpose);

Tensor plus_transpose(const Tensor& matrices);

// The symmetric gradient of L @ L.mT, given that of its lower factor L, which has zeros above its diagonal.
Tensor cholesky_gradient(const Tensor& L, const Tensor& grad);

// The gradients of B and of the lower factor L, for each item of the batch, given that of the solution X.
Results solve_gradients(const Tensor& L, const Tensor& X, const Tensor& grad);

}  // namespace glass::binding
