// The rules are written for a matrix that is square or tall, and a wide one is transposed.
//
// With P = U.mT @ dA @ V, the singular values move by the diagonal of P. Its symmetric part turns U and V
// together, over the gaps between the values, and its skew part turns them apart, over their sums. The extra
// columns of a full U follow the space that they span, and do not turn within it.
#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <ATen/ops/cat.h>

#include "ops/spectral/derivatives.h"
#include "ops/spectral/terms.h"

namespace glass::binding::spectral {
namespace {

// U, S and Vh. A call for the values alone gets thin factors.
Results svd_of(const Call& call) {
  static const Dispatched op("glass::svd");
  const bool is_full = call.has("full_matrices") && call.flag("full_matrices");
  Results results = results_of(call, op, is_full, /*driver=*/c10::IValue());
  if (is_plain(results[1])) return results;
  // A vector on the longer side is also tied with the rest of that space, whose values are zero.
  const Tensor& S = results[1];
  const bool is_square = call.shape("A").end()[-2] == call.shape("A").end()[-1];
  const Tensor gaps = is_square ? steps_of(S.neg()) : at::cat({steps_of(S.neg()), S}, -1);
  for (Tensor* vectors : {&results[0], &results[2]}) *vectors = nondifferentiable_at(gaps, *vectors);
  return results;
}

// U, S and Vh, or their gradients or tangents, as those of the tall matrix.
struct TallFactors {
  TallFactors(const Results& results, bool is_wide) : U(results[0]), S(results[1]), V(results[2]) {
    if (V.defined()) V = V.mT();
    if (is_wide) std::swap(U, V);
  }

  // Moves the columns of U beyond the first n, if it has any, to `extra`.
  void split(const SymInt& n) {
    if (!U.defined() || U.sym_size(-1) == n) return;
    extra = later_columns(U, n);
    U = first_columns(U, n);
  }

  Tensor U, S, V, extra;
};

struct Decomposition : TallFactors {
  explicit Decomposition(const Call& call)
      : Decomposition(svd_of(call), call.shape("A").end()[-2] < call.shape("A").end()[-1]) {}

  Decomposition(const Results& results, bool wide) : TallFactors(results, wide), is_wide(wide) {
    split(S.sym_size(-1));
  }

  bool is_square() const { return U.sym_size(-2) == U.sym_size(-1); }
  Tensor twice_gaps() const { return gaps_of(S).mul(2); }
  Tensor twice_sums() const { return sums_of(S).mul(2); }

  bool is_wide;
};

}  // namespace

template <Style kStyle>
void svd_vjp(const Call& call, const Results& grads, Derivatives& gradients) {
  const Decomposition A(call);
  TallFactors g(grads, A.is_wide);
  g.split(A.S.sym_size(-1));
  if (!g.U.defined() && !g.V.defined()) {
    gradients["A"] = transposed_if(A.is_wide, with_values(A.U, g.S, A.V.mT()));
    return;
  }
  const bool leaves_span = g.U.defined() && !A.is_square();
  g.U = or_zeros(g.U, A.U);
  g.V = or_zeros(g.V, A.V);

  const Tensor is_unused_in_U = unused_columns(g.U, kStyle);
  const Tensor is_unused = is_unused_in_U.logical_and(unused_columns(g.V, kStyle));
  const Tensor vanishes = as_row(is_unused).logical_and(as_column(is_unused)).logical_or(diagonal_mask(A.V));
  const Tensor within = times(A.U.mT(), g.U), J = minus_transpose(within);
  const Tensor K = minus_transpose(times(A.V.mT(), g.V));
  Tensor inner =
      quotient(J.add(K), A.twice_gaps(), vanishes).add(quotient(J.sub(K), A.twice_sums(), vanishes));
  if (g.S.defined()) inner = with_diagonal(inner, g.S);

  Tensor outside;
  if (leaves_span) {
    Tensor is_still = as_row(is_unused_in_U);
    outside = matmul(A.U, within, g.U, -1);
    if (g.extra.defined()) {
      outside = matmul(A.extra, times(g.extra.mT(), A.U), outside, -1);
      is_still = is_still.logical_and(as_matrices(is_zero(g.extra)));
    }
    outside = quotient(outside, as_row(A.S), is_still);
  }
  const Tensor left = matmul(A.U, inner, outside, 1);
  gradients["A"] = A.is_wide ? times(A.V, left.mT()) : times(left, A.V.mT());
}

template void svd_vjp<Style::Ours>(const Call&, const Results&, Derivatives&);
template void svd_vjp<Style::Torch>(const Call&, const Results&, Derivatives&);

Results svd_jvp(const Call& call, const Derivatives& tangents) {
  const Decomposition A(call);
  const Tensor dA_V = times(transposed_if(A.is_wide, tangents["A"]), A.V), P = times(A.U.mT(), dA_V);
  const Tensor symmetric = P.add(P.mT()).masked_fill(diagonal_mask(P), 0), skew = minus_transpose(P);
  const Tensor together = quotient(symmetric, A.twice_gaps(), symmetric.eq(0));
  const Tensor apart = quotient(skew, A.twice_sums(), skew.eq(0));

  Tensor outside;
  if (!A.is_square()) {
    outside = matmul(A.U, P, dA_V, -1);
    outside = quotient(outside, as_row(A.S), outside.eq(0));
  }
  Tensor dU = matmul(A.U, together.add(apart), outside, 1), dV = times(A.V, together.sub(apart));
  if (A.extra.defined()) dU = at::cat({dU, matmul(A.U, times(outside.mT(), A.extra), {}, -1)}, -1);
  if (A.is_wide) std::swap(dU, dV);
  return {dU, P.diagonal(0, -2, -1).clone(), dV.mT()};
}

void svdvals_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  const Results results = svd_of(call);
  gradients["A"] = with_values(results[0], grad, results[2]);
}

Tensor svdvals_jvp(const Call& call, const Derivatives& tangents) {
  const Results results = svd_of(call);
  return times(widened(tangents["A"]), results[2].mT()).mul(results[0]).sum(-2);
}

}  // namespace glass::binding::spectral
