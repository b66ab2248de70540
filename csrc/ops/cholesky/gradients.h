// Gradients that would take several passes over their matrices if written with the other operators.
#pragma once

#include <optional>

#include "binding/tensor.h"

namespace glass::binding {

// T^-1 @ M @ T^-T, where T is the lower-triangular L, or L.mT.
Tensor solve_on_both_sides(const Tensor& L, const Tensor& M, bool transpose);

Tensor plus_transpose(const Tensor& matrices);

// The symmetric gradient of L @ L.mT, given that of its lower factor L, which has zeros above its diagonal.
Tensor cholesky_gradient(const Tensor& L, const Tensor& grad);

// The gradient of a solve's lower factor, -tril((P @ Q.mT + Q @ P.mT) @ tril(L)), for each item of the batch.
Tensor factor_gradient(const Tensor& L, const Tensor& P, const Tensor& Q);

struct SolveGradients {
  Tensor B, L;
};

// Both gradients of the solution X from one kernel, if it suits them. No operator is called, so it declines
// if anything is tracing or differentiating this.
std::optional<SolveGradients> find_solve_gradients(const Tensor& L, const Tensor& X, const Tensor& grad);

}  // namespace glass::binding
