// The derivative rules of the spectral family.
#pragma once

#include "binding/checks.h"
#include "binding/declaration.h"

namespace glass::binding::spectral {

template <Style kStyle>
void eigh_vjp(const Call& call, const Results& grads, Derivatives& gradients);
Results eigh_jvp(const Call& call, const Derivatives& tangents);

void eigvalsh_vjp(const Call& call, const Tensor& grad, Derivatives& gradients);
Tensor eigvalsh_jvp(const Call& call, const Derivatives& tangents);

template <Style kStyle>
void svd_vjp(const Call& call, const Results& grads, Derivatives& gradients);
Results svd_jvp(const Call& call, const Derivatives& tangents);

void svdvals_vjp(const Call& call, const Tensor& grad, Derivatives& gradients);
Tensor svdvals_jvp(const Call& call, const Derivatives& tangents);

void qr_vjp(const Call& call, const Results& grads, Derivatives& gradients);
Results qr_jvp(const Call& call, const Derivatives& tangents);

void qr_triangle_vjp(const Call& call, const Tensor& grad, Derivatives& gradients);
Tensor qr_triangle_jvp(const Call& call, const Derivatives& tangents);

void polar_vjp(const Call& call, const Results& grads, Derivatives& gradients);
Results polar_jvp(const Call& call, const Derivatives& tangents);

void solve_skew_vjp(const Call& call, const Tensor& grad, Derivatives& gradients);
Tensor solve_skew_jvp(const Call& call, const Derivatives& tangents);

}  // namespace glass::binding::spectral
