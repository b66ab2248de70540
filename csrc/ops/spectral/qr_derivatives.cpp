// Let T be the leading square block of R, and B as many columns of dA. With F = Q.mT @ B @ inv(T), Q turns by
// the skew matrix that has the lower triangle of F. The columns of R beyond T are Q.mT times those of A.
#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <ATen/ops/cat.h>
#include <ATen/ops/zeros_like.h>

#include "binding/matrices.h"
#include "ops/lu/op.h"
#include "ops/spectral/derivatives.h"
#include "ops/spectral/terms.h"
#include "ops/triangular/op.h"

namespace glass::binding::spectral {
namespace {

constexpr TriangleFlags kUpper{/*upper=*/true};

Tensor first_rows(const Tensor& M, const SymInt& count) { return M.slice_symint(-2, 0, count); }
Tensor later_rows(const Tensor& M, const SymInt& first) { return M.slice_symint(-2, first); }

Tensor solve(const Tensor& A, const Tensor& B) { return solve_unchecked(A, B, /*left=*/true); }

// The reduced factors. A call for R alone finds Q again.
struct ReducedFactors {
  explicit ReducedFactors(const Call& call)
      : m(call.shape("A").end()[-2]),
        n(call.shape("A").end()[-1]),
        k(m < n ? m : n),
        is_completed(call.has("complete") && call.flag("complete") && m > n) {
    static const Dispatched qr("glass::_qr");
    const Results results = results_of(call, qr, /*complete=*/false);
    Q = first_columns(results[0], k);
    R = first_rows(results[1], k);
  }

  SymInt m, n, k;
  bool is_completed;
  Tensor Q, R;
};

// Reflections fix the extra columns of a complete Q, given the others. With E for the columns of the
// identity, B = E[:, :n] - Q[:, :n] and its leading square block S, they are
// E[:, n:] + B @ inv(S.mT) @ Q[n:, :n].mT.
struct Completion {
  // S is singular if a column needed no reflection. That must not matter to an item that `is_unused` marks.
  Completion(const ReducedFactors& A, const Tensor& is_unused) {
    const Tensor E = first_columns(identity_like(A.Q, A.m, A.Q.scalar_type()), A.n);
    B = E.sub(A.Q);
    S = first_rows(E, A.n).where(as_matrices(is_unused), first_rows(B, A.n));
    Z = solve(S.mT(), later_rows(A.Q, A.n).mT());
  }

  Tensor B, S, Z;
};

// T, with 1 for each zero on its diagonal from which on the columns of `grad` are zero. Those columns of A
// may depend on the others, and the earlier factors still have a derivative.
Tensor solvable_for(const Tensor& grad, const Tensor& T) {
  // ATen's cumsum of many short rows would take several times as long as the rest of the gradient.
  const Tensor is_earlier = T.new_ones_symint({T.sym_size(-1), T.sym_size(-1)}, at::kBool).tril(-1);
  const Tensor is_beyond = as_row(grad.eq(0).all(-2)).logical_or(is_earlier).all(-1);
  return T.add(diagonal_mask(T).logical_and(T.eq(0)).logical_and(as_row(is_beyond)));
}

// Either gradient may be undefined.
Tensor gradient_from(const ReducedFactors& A, const Tensor& of_Q, Tensor of_R) {
  const Tensor within = of_Q.defined() ? times(A.Q.mT(), of_Q) : Tensor();
  if (of_R.defined()) of_R = masked(first_rows(of_R, A.k), Triangle::Upper);
  const Tensor of_turn = of_R.defined() ? matmul(of_R, A.R.mT(), within, -1) : within;
  const Tensor outside = of_Q.defined() && A.m > A.n ? matmul(A.Q, within, of_Q, -1) : Tensor();
  const Tensor of_quotient = matmul(A.Q, masked(minus_transpose(of_turn), Triangle::StrictLower), outside, 1);
  Tensor gradient = trsm(solvable_for(of_quotient, first_columns(A.R, A.k)), of_quotient, kUpper.transposed(),
                         /*left=*/false);
  if (A.m < A.n) gradient = at::cat({gradient, at::zeros_like(later_columns(A.R, A.m))}, -1);
  return of_R.defined() ? matmul(A.Q, of_R, gradient, 1) : gradient;
}

// The tangents of the reduced factors.
Results tangents_from(const ReducedFactors& A, const Tensor& dA) {
  const Tensor quotient = trsm(first_columns(A.R, A.k), first_columns(dA, A.k), kUpper, /*left=*/false);
  const Tensor F = times(A.Q.mT(), quotient), turn = minus_transpose(masked(F, Triangle::StrictLower));
  return {A.m > A.n ? matmul(A.Q, turn.sub(F), quotient, 1) : times(A.Q, turn),
          masked(matmul(turn, A.R, times(A.Q.mT(), dA), -1), Triangle::Upper)};
}

}  // namespace

void qr_vjp(const Call& call, const Results& grads, Derivatives& gradients) {
  const ReducedFactors A(call);
  Tensor of_Q = grads[0].defined() ? first_columns(grads[0], A.k) : Tensor();
  if (A.is_completed && of_Q.defined()) {
    const Tensor of_extra = later_columns(grads[0], A.n);
    const Completion extra(A, is_zero(of_extra));
    const Tensor Y_T = solve(extra.S, times(extra.B.mT(), of_extra)).mT();
    of_Q = matmul(of_extra, extra.Z.mT(), of_Q.add(at::cat({times(extra.Z, Y_T), Y_T}, -2)), -1);
  }
  gradients["A"] = gradient_from(A, of_Q, grads[1]);
}

Results qr_jvp(const Call& call, const Derivatives& tangents) {
  const ReducedFactors A(call);
  Results reduced = tangents_from(A, tangents["A"]);
  if (!A.is_completed) return reduced;
  const Tensor& dQ = reduced[0];
  const Completion extra(A, is_zero(dQ));
  const Tensor dZ =
      solve(extra.S.mT(), matmul(first_rows(dQ, A.n).mT(), extra.Z, later_rows(dQ, A.n).mT(), 1));
  return {at::cat({dQ, matmul(dQ, extra.Z, times(extra.B, dZ), -1)}, -1),
          at::cat({reduced[1], at::zeros_like(later_rows(dQ, A.n))}, -2)};
}

void qr_triangle_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  gradients["A"] = gradient_from(ReducedFactors(call), Tensor(), grad);
}

Tensor qr_triangle_jvp(const Call& call, const Derivatives& tangents) {
  return tangents_from(ReducedFactors(call), widened(tangents["A"]))[1];
}

}  // namespace glass::binding::spectral
