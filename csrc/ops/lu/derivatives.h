// The derivative rules of the LU family.
#pragma once

#include "binding/declaration.h"

namespace glass::binding::lu {

void solve_vjp(const Call& call, const Tensor& grad, Derivatives& gradients);
Tensor solve_jvp(const Call& call, const Derivatives& tangents);

void inv_vjp(const Call& call, const Tensor& grad, Derivatives& gradients);
Tensor inv_jvp(const Call& call, const Derivatives& tangents);

void det_vjp(const Call& call, const Tensor& grad, Derivatives& gradients);
Tensor det_jvp(const Call& call, const Derivatives& tangents);

void slogdet_vjp(const Call& call, const Results& grads, Derivatives& gradients);
Results slogdet_jvp(const Call& call, const Derivatives& tangents);

void lu_factor_vjp(const Call& call, const Tensor& grad, Derivatives& gradients);
Tensor lu_factor_jvp(const Call& call, const Derivatives& tangents);

void lu_solve_vjp(const Call& call, const Tensor& grad, Derivatives& gradients);
Tensor lu_solve_jvp(const Call& call, const Derivatives& tangents);

void cholesky_inverse_vjp(const Call& call, const Tensor& grad, Derivatives& gradients);
Tensor cholesky_inverse_jvp(const Call& call, const Derivatives& tangents);

void sandwich_vjp(const Call& call, const Tensor& grad, Derivatives& gradients);
Tensor sandwich_jvp(const Call& call, const Derivatives& tangents);

void det_gradient_vjp(const Call& call, const Tensor& grad, Derivatives& gradients);
Tensor det_gradient_jvp(const Call& call, const Derivatives& tangents);

}  // namespace glass::binding::lu
