// No rule saves a factorisation: factoring a small matrix again costs less than writing and reading its
// factors, and leaves nothing that a higher derivative could take for a constant.
#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/lu/derivatives.h"

#include <ATen/ops/cat.h>

#include "binding/matrices.h"
#include "binding/operator.h"
#include "binding/rules.h"
#include "ops/cholesky/op.h"
#include "ops/lu/op.h"
#include "ops/lu/problem.h"
#include "ops/product/op.h"
#include "ops/triangular/op.h"

namespace glass::binding::lu {
namespace {

constexpr TriangleFlags kUnitLower{/*upper=*/false, /*transpose=*/false, /*unitriangular=*/true};
constexpr TriangleFlags kUpper{/*upper=*/true};

Tensor lu_solve(const Tensor& LU, const Tensor& pivots, const Tensor& B, bool left, bool adjoint) {
  static const Dispatched op("glass::lu_solve");
  return op(LU, pivots, B, left, adjoint);
}

// -X @ M @ X
Tensor sandwich(const Tensor& X, const Tensor& M) {
  static const Dispatched op("glass::_sandwich");
  return op(X, M);
}

// `weight`, which may be undefined, times the cofactors of A, or with `of_logarithm` times inv(A).mT.
Tensor det_gradient(const Tensor& A, const Tensor& weight, bool of_logarithm) {
  static const Dispatched op("glass::_det_gradient");
  return op(A, weight, of_logarithm);
}

Tensor inner_product(const Tensor& A, const Tensor& B) { return A.mul(B).sum({-2, -1}); }

// The derivative of det_gradient(A) along E. Being a second derivative, it is its own adjoint.
Tensor det_hessian_times(const Tensor& A, const Tensor& E, bool of_logarithm) {
  const SymInt n = A.sym_size(-1);
  if (!of_logarithm && TORCH_GUARD_OR_FALSE(n.sym_le(kMaxLuOrder))) {
    // A cofactor is linear in each column but its own. So this needs no inverse, and holds where A is
    // singular.
    const Tensor is_replaced = identity_like(A, n, at::kBool).unsqueeze(-2);
    const Tensor cofactors = det_gradient(E.unsqueeze(-3).where(is_replaced, A.unsqueeze(-3)), {}, false);
    return cofactors.masked_fill(is_replaced, 0).sum(-3);
  }
  const Tensor inverse_T = det_gradient(A, {}, /*of_logarithm=*/true);
  if (of_logarithm) return sandwich(inverse_T, E.mT());
  const Tensor cofactors = det_gradient(A, {}, /*of_logarithm=*/false);
  return matmul(matmul(cofactors, E.mT(), {}, 1), inverse_T,
                cofactors.mul(as_matrices(inner_product(inverse_T, E))), -1);
}

// P @ M, or P.mT @ M, where P @ A = L @ U. It is a solve whose factors are the identity.
Tensor exchange_rows(const Tensor& pivots, const Tensor& M, bool undo) {
  return lu_solve(identity_like(M, M.sym_size(-2), M.scalar_type()), pivots, M, /*left=*/true,
                  /*adjoint=*/undo);
}

// The factors of an m x n matrix: a square block, and the rest of L below it or the rest of U beside it.
struct Blocks {
  explicit Blocks(const Tensor& matrices) : square(matrices) {
    const SymInt m = matrices.sym_size(-2), n = matrices.sym_size(-1);
    if (m > n) {
      square = matrices.slice_symint(-2, 0, n);
      below = matrices.slice_symint(-2, n);
    } else if (m < n) {
      square = matrices.slice_symint(-1, 0, m);
      beside = matrices.slice_symint(-1, m);
    }
  }

  Tensor joined() const {
    return below.defined()    ? at::cat({square, below}, -2)
           : beside.defined() ? at::cat({square, beside}, -1)
                              : square;
  }

  Tensor square, below, beside;
};

// One for each row: those below the square block are exchanged with themselves.
Tensor pivots_of_all_rows(const Call& call, const Blocks& LU) {
  const Tensor& pivots = call.result(1);
  if (!LU.below.defined()) return pivots;
  const Tensor rest =
      LU.below.new_ones_symint(batch_shape(LU.below.sym_sizes(), 1), at::kInt).cumsum(-1, at::kInt);
  return at::cat({pivots, rest.add(Scalar(pivots.sym_size(-1)))}, -1);
}

// Whether a call of lu_solve is a solve with the transposed matrix, once it is written with B on the right.
bool solves_transposed(const Call& call) { return call.flag("adjoint") == call.flag("left"); }

}  // namespace

void solve_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  const bool left = call.flag("left");
  const Tensor of_B = solve_unchecked(call.tensor("A").mT(), grad, left);
  if (gradients.wants("B")) gradients["B"] = of_B;
  if (!gradients.wants("A")) return;
  const Tensor X_T = call.result().mT();
  gradients["A"] = product_to(call.shape("A"), left ? of_B : X_T, left ? X_T : of_B, -1);
}

Tensor solve_jvp(const Call& call, const Derivatives& tangents) {
  const bool left = call.flag("left");
  const Tensor &dA = tangents["A"], &X = call.result();
  return solve_unchecked(
      call.tensor("A"),
      dA.defined() ? matmul(left ? dA : X, left ? X : dA, tangents["B"], -1) : tangents["B"], left);
}

void inv_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  gradients["A"] = sandwich(call.result().mT(), grad);
}

Tensor inv_jvp(const Call& call, const Derivatives& tangents) {
  return sandwich(call.result(), tangents["A"]);
}

void det_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  gradients["A"] = det_gradient(call.tensor("A"), grad, /*of_logarithm=*/false);
}

Tensor det_jvp(const Call& call, const Derivatives& tangents) {
  return inner_product(det_gradient(widened(call.tensor("A")), {}, /*of_logarithm=*/false), tangents["A"]);
}

void slogdet_vjp(const Call& call, const Results& grads, Derivatives& gradients) {
  if (grads[1].defined()) gradients["A"] = det_gradient(call.tensor("A"), grads[1], /*of_logarithm=*/true);
}

Results slogdet_jvp(const Call& call, const Derivatives& tangents) {
  return {Tensor(),
          inner_product(det_gradient(widened(call.tensor("A")), {}, /*of_logarithm=*/true), tangents["A"])};
}

// With F = inv(L) @ P @ dA @ inv(U), the tangents are dL = L @ tril(F, -1) and dU = triu(F) @ U.
Tensor lu_factor_jvp(const Call& call, const Derivatives& tangents) {
  const Blocks LU(call.result());
  Blocks d(exchange_rows(pivots_of_all_rows(call, LU), tangents["A"], /*undo=*/false));
  const Tensor F =
      trsm(LU.square, trsm(LU.square, d.square, kUnitLower, /*left=*/true), kUpper, /*left=*/false);
  const Tensor lower = masked(F, Triangle::StrictLower);
  const Tensor dL = matmul(masked(LU.square, Triangle::StrictLower), lower, lower, 1);
  const Tensor dU = matmul(masked(F, Triangle::Upper), masked(LU.square, Triangle::Upper), {}, 1);
  d.square = dL.add(dU);
  if (LU.below.defined())
    d.below = trsm(LU.square, matmul(LU.below, dU, d.below, -1), kUpper, /*left=*/false);
  if (LU.beside.defined())
    d.beside = trsm(LU.square, matmul(dL, LU.beside, d.beside, -1), kUnitLower, /*left=*/true);
  return d.joined();
}

void lu_factor_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  const Blocks LU(call.result());
  Blocks g(grad);
  Tensor of_L = g.square, of_U = g.square;
  if (LU.below.defined()) {
    g.below = trsm(LU.square, g.below, kUpper.transposed(), /*left=*/false);
    of_U = matmul(LU.below.mT(), g.below, of_U, -1);
  }
  if (LU.beside.defined()) {
    g.beside = trsm(LU.square, g.beside, kUnitLower.transposed(), /*left=*/true);
    of_L = matmul(g.beside, LU.beside.mT(), of_L, -1);
  }
  of_L = masked(of_L, Triangle::StrictLower);
  const Tensor lower = matmul(masked(LU.square, Triangle::StrictLower).mT(), of_L, of_L, 1);
  const Tensor upper = summed_product(masked(of_U, Triangle::Upper), masked(LU.square, Triangle::Upper).mT(),
                                      1, SummedDims(), Triangle::Upper);
  const Tensor of_F = masked(lower, Triangle::StrictLower).add(upper);
  g.square = trsm(LU.square, trsm(LU.square, of_F, kUnitLower.transposed(), /*left=*/true),
                  kUpper.transposed(), /*left=*/false);
  gradients["A"] = exchange_rows(pivots_of_all_rows(call, LU), g.joined(), /*undo=*/true);
}

void lu_solve_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  const bool left = call.flag("left");
  const Tensor &LU = call.tensor("LU"), &pivots = call.tensor("pivots");
  const Tensor of_B = lu_solve(LU, pivots, grad, left, !call.flag("adjoint"));
  if (gradients.wants("B")) gradients["B"] = of_B;
  if (!gradients.wants("LU")) return;
  // L @ U gets -u @ v.mT, which is never formed.
  const bool transposed = solves_transposed(call);
  const Tensor u =
      exchange_rows(pivots, transposed_if(!left, transposed ? call.result() : of_B), /*undo=*/false);
  const Tensor v = transposed_if(!left, transposed ? of_B : call.result());
  const Tensor U_v = matmul(masked(LU, Triangle::Upper), v, {}, 1);
  const Tensor L_T_u = matmul(masked(LU, Triangle::StrictLower).mT(), u, u, 1);
  gradients["LU"] = product_to(call.shape("LU"), u, U_v.mT(), -1, Triangle::StrictLower)
                        .add(product_to(call.shape("LU"), L_T_u, v.mT(), -1, Triangle::Upper));
}

Tensor lu_solve_jvp(const Call& call, const Derivatives& tangents) {
  const bool left = call.flag("left"), adjoint = call.flag("adjoint");
  const Tensor &LU = call.tensor("LU"), &pivots = call.tensor("pivots"), &X = call.result();
  Tensor residual = tangents["B"];
  if (tangents["LU"].defined()) {
    const Tensor dL = masked(tangents["LU"], Triangle::StrictLower),
                 dU = masked(tangents["LU"], Triangle::Upper);
    const Tensor of_product =
        matmul(dL, masked(LU, Triangle::Upper), matmul(masked(LU, Triangle::StrictLower), dU, dU, 1), 1);
    const Tensor dA = transposed_if(adjoint, exchange_rows(pivots, of_product, /*undo=*/true));
    residual = matmul(left ? dA : X, left ? X : dA, residual, -1);
  }
  return lu_solve(LU, pivots, residual, left, adjoint);
}

void cholesky_inverse_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  const bool upper = call.flag("upper");
  const Triangle stored = stored_triangle(upper, /*unitriangular=*/false);
  const Tensor L = masked(call.tensor("L"), stored), of_A = sandwich(call.result(), grad.add(grad.mT()));
  gradients["L"] = summed_product(upper ? L : of_A, upper ? of_A : L, 1, SummedDims(), stored);
}

Tensor cholesky_inverse_jvp(const Call& call, const Derivatives& tangents) {
  const bool upper = call.flag("upper");
  const Tensor dL = transposed_if(upper, tangents["L"]), L = transposed_if(upper, call.tensor("L"));
  return sandwich(call.result(), symmetric_product(dL, L));
}

void sandwich_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  const Tensor& X = call.tensor("X");
  if (gradients.wants("M")) gradients["M"] = sandwich(X.mT(), grad);
  if (!gradients.wants("X")) return;
  const Tensor& M = call.tensor("M");
  gradients["X"] = matmul(grad, matmul(M, X, {}, 1).mT(), matmul(matmul(X, M, {}, 1).mT(), grad, {}, -1), -1);
}

Tensor sandwich_jvp(const Call& call, const Derivatives& tangents) {
  const Tensor &X = call.tensor("X"), &M = call.tensor("M"), &dX = tangents["X"];
  Tensor tangent = tangents["M"].defined() ? sandwich(X, tangents["M"]) : Tensor();
  if (!dX.defined()) return tangent;
  return matmul(dX, matmul(M, X, {}, 1), matmul(matmul(X, M, {}, 1), dX, tangent, -1), -1);
}

void det_gradient_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  const bool of_logarithm = call.flag("of_logarithm");
  const Tensor& A = call.tensor("A");
  if (gradients.wants("A")) {
    const Tensor weighted = call.has("weight") ? grad.mul(as_matrices(call.tensor("weight"))) : grad;
    gradients["A"] = det_hessian_times(A, weighted, of_logarithm);
  }
  if (gradients.wants("weight")) gradients["weight"] = inner_product(det_gradient(A, {}, of_logarithm), grad);
}

Tensor det_gradient_jvp(const Call& call, const Derivatives& tangents) {
  const bool of_logarithm = call.flag("of_logarithm");
  const Tensor A = widened(call.tensor("A"));
  Tensor tangent =
      tangents["A"].defined() ? det_hessian_times(A, widened(tangents["A"]), of_logarithm) : Tensor();
  if (tangent.defined() && call.has("weight")) tangent = tangent.mul(as_matrices(call.tensor("weight")));
  if (!tangents["weight"].defined()) return tangent;
  return add_tangents(tangent, det_gradient(A, widened(tangents["weight"]), of_logarithm));
}

}  // namespace glass::binding::lu
