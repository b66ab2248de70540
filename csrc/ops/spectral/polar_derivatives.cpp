// U turns by the skew matrix X that solves H @ X + X @ H = C - C.mT, where C = U.mT @ dA. That divides only
// by sums of singular values, so it holds where they are tied, as at a rotation. The solve is an operator
// with rules of its own, so that higher derivatives do not go through singular vectors either.
#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/lu/op.h"
#include "ops/spectral/derivatives.h"
#include "ops/spectral/terms.h"

namespace glass::binding::spectral {
namespace {

Results factors_of(const Call& call) {
  static const Dispatched op("glass::polar");
  return results_of(call, op);
}

Tensor solve_skew(const Tensor& H, const Tensor& C) {
  static const Dispatched op("glass::_solve_skew");
  return op(H, C);
}

// The part of M that is outside the span of a tall U, times inv(H). `within` is U.mT @ M.
Tensor outside_span(const Tensor& U, const Tensor& H, const Tensor& M, const Tensor& within) {
  if (U.sym_size(-2) == U.sym_size(-1)) return {};
  // An item with nothing to solve for may be singular.
  const Tensor identity = identity_like(H, H.sym_size(-1), H.scalar_type());
  const Tensor is_idle = is_zero(M).logical_and(lu_info(H.detach().mT()).ne(0));
  return solve_unchecked(identity.where(as_matrices(is_idle), H), matmul(U, within, M, -1), /*left=*/false);
}

}  // namespace

void polar_vjp(const Call& call, const Results& grads, Derivatives& gradients) {
  const Results results = factors_of(call);
  const Tensor &U = results[0], &H = results[1];
  const Tensor of_H = grads[1].defined() ? symmetric_part(grads[1]) : Tensor();
  const Tensor within = grads[0].defined() ? times(U.mT(), grads[0]) : Tensor();
  const Tensor of_turn = of_H.defined() ? matmul(of_H, H, within, -1) : within;
  gradients["A"] = matmul(U, add_tangents(solve_skew(H, of_turn), of_H),
                          within.defined() ? outside_span(U, H, grads[0], within) : Tensor(), 1);
}

Results polar_jvp(const Call& call, const Derivatives& tangents) {
  const Results results = factors_of(call);
  const Tensor &U = results[0], &H = results[1];
  const Tensor within = times(U.mT(), tangents["A"]), turn = solve_skew(H, within);
  return {matmul(U, turn, outside_span(U, H, tangents["A"], within), 1),
          symmetric_part(matmul(turn, H, within, -1))};
}

void solve_skew_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  const Tensor of_C = solve_skew(call.tensor("H"), grad);
  if (gradients.wants("C")) gradients["C"] = of_C;
  if (gradients.wants("H")) gradients["H"] = symmetric_part(times(of_C, call.result()));
}

Tensor solve_skew_jvp(const Call& call, const Derivatives& tangents) {
  const Tensor &dH = tangents["H"], &dC = tangents["C"];
  return solve_skew(call.tensor("H"), dH.defined() ? matmul(symmetric_part(dH), call.result(), dC, -1) : dC);
}

}  // namespace glass::binding::spectral
