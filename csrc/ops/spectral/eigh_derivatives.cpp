// With P = V.mT @ dA @ V, the eigenvalues move by the diagonal of P, and the eigenvectors by V @ (P / gaps).
// A is taken to be symmetric, so its gradient is, and only the symmetric part of its tangent counts.
#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/spectral/derivatives.h"
#include "ops/spectral/terms.h"

namespace glass::binding::spectral {
namespace {

const Dispatched& eigh() {
  static const Dispatched op("glass::eigh");
  return op;
}

Tensor eigenvectors_of(const Call& call) { return eigh().results(call.tensor("A"), call.text("UPLO"))[1]; }

Tensor gaps_of(const Tensor& values) { return as_row(values).sub(as_column(values)); }

// V @ diag(grad) @ V.mT
Tensor gradient_from_values(const Tensor& V, const Tensor& grad) {
  return times(V.mul(as_row(grad)), V.mT());
}

}  // namespace

void eigh_vjp(const Call& call, const Results& grads, Derivatives& gradients) {
  const Results results = results_of(call, eigh(), call.text("UPLO"));
  const Tensor& V = results[1];
  if (!grads[1].defined()) {
    gradients["A"] = gradient_from_values(V, grads[0]);
    return;
  }
  // Vectors that the loss does not use may be tied. For others, 0 / 0 hides a term that cannot be known.
  const Tensor is_unused = grads[1].eq(0).all(-2);
  const Tensor vanishes = as_row(is_unused).logical_and(as_column(is_unused)).logical_or(diagonal_mask(V));
  Tensor inner = quotient(minus_transpose(matmul(V.mT(), grads[1], {}, 0.5)), gaps_of(results[0]), vanishes);
  if (grads[0].defined()) inner = inner.add(grads[0].diag_embed());
  gradients["A"] = times(times(V, inner), V.mT());
}

Results eigh_jvp(const Call& call, const Derivatives& tangents) {
  const Results results = results_of(call, eigh(), call.text("UPLO"));
  const Tensor& V = results[1];
  const Tensor P = symmetric_part(times(V.mT(), times(tangents["A"], V)));
  const Tensor coupling = P.masked_fill(diagonal_mask(P), 0);
  return {P.diagonal(0, -2, -1).clone(), times(V, quotient(coupling, gaps_of(results[0]), coupling.eq(0)))};
}

void eigvalsh_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  gradients["A"] = gradient_from_values(eigenvectors_of(call), grad);
}

Tensor eigvalsh_jvp(const Call& call, const Derivatives& tangents) {
  const Tensor V = eigenvectors_of(widened(call));
  return times(widened(tangents["A"]), V).mul(V).sum(-2);
}

}  // namespace glass::binding::spectral
