// With P = V.mT @ dA @ V, the eigenvalues move by the diagonal of P, and the eigenvectors by V @ (P / gaps).
// A is taken to be symmetric, so its gradient is, and only the symmetric part of its tangent counts.
#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/spectral/derivatives.h"
#include "ops/spectral/terms.h"

namespace glass::binding::spectral {
namespace {

// The eigenvalues and eigenvectors.
Results eigh_of(const Call& call) {
  static const Dispatched op("glass::eigh");
  Results results = results_of(call, op, call.text("UPLO"));
  if (!is_plain(results[0])) results[1] = nondifferentiable_at(steps_of(results[0]), results[1]);
  return results;
}

}  // namespace

template <Style kStyle>
void eigh_vjp(const Call& call, const Results& grads, Derivatives& gradients) {
  const Results results = eigh_of(call);
  const Tensor& V = results[1];
  if (!grads[1].defined()) {
    gradients["A"] = with_values(V, grads[0], V.mT());
    return;
  }
  const Tensor is_unused = unused_columns(grads[1], kStyle);
  const Tensor vanishes = as_row(is_unused).logical_and(as_column(is_unused)).logical_or(diagonal_mask(V));
  Tensor inner = quotient(minus_transpose(matmul(V.mT(), grads[1], {}, 0.5)), gaps_of(results[0]), vanishes);
  if (grads[0].defined()) inner = with_diagonal(inner, grads[0]);
  gradients["A"] = times(times(V, inner), V.mT());
}

template void eigh_vjp<Style::Ours>(const Call&, const Results&, Derivatives&);
template void eigh_vjp<Style::Torch>(const Call&, const Results&, Derivatives&);

Results eigh_jvp(const Call& call, const Derivatives& tangents) {
  const Results results = eigh_of(call);
  const Tensor& V = results[1];
  const Tensor P = symmetric_part(times(V.mT(), times(tangents["A"], V)));
  const Tensor coupling = P.masked_fill(diagonal_mask(P), 0);
  return {P.diagonal(0, -2, -1).clone(), times(V, quotient(coupling, gaps_of(results[0]), coupling.eq(0)))};
}

void eigvalsh_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  const Tensor V = eigh_of(call)[1];
  gradients["A"] = with_values(V, grad, V.mT());
}

Tensor eigvalsh_jvp(const Call& call, const Derivatives& tangents) {
  const Tensor V = eigh_of(call)[1];
  return times(widened(tangents["A"]), V).mul(V).sum(-2);
}

}  // namespace glass::binding::spectral
