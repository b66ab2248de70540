#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/cholesky/gradients.h"

#include "binding/launch.h"
#include "binding/matrices.h"
#include "binding/operator.h"
#include "binding/rules.h"
#include "ops/cholesky/op.h"
#include "ops/cholesky/select.h"
#include "ops/product/op.h"
#include "ops/triangular/op.h"

namespace glass::binding {
namespace {

Tensor lower_product(const Tensor& A, const Tensor& B, double alpha) {
  return summed_product(A, B, alpha, SummedDims(), Triangle::Lower);
}

// The symmetric matrix whose lower triangle is that of L.mT @ G / 2.
Tensor mirrored_half(const Tensor& L, const Tensor& G) {
  const Tensor half = lower_product(L.mT(), G, 0.5);
  return half.add(masked(half, Triangle::StrictLower).mT());
}

// Murray, "Differentiation of the Cholesky decomposition" (2016).
Tensor cholesky_gradient_kernel(const Tensor& L, const Tensor& G) {
  const Operands operands{{"L", L, kMatrix}, {"G", G, kMatrix}};
  const SymInt order = operands.check_square("L");
  for (const int64_t dim : {-2, -1}) operands.check_size("G", dim, order, "order", "L");
  Tensor result = new_result(operands.result_shape({order, order}), L);
  if (!has_elements(result)) return result;

  const Matrices factor(L, kMatrix), gradient(G, kMatrix), out = Matrices::to_write(result, kMatrix);
  CholeskyGradientProblem problem{factor.dtype(), {}, factor.view, gradient.view, out.view};
  launch(problem, L.device(), BatchAxes({&factor, &gradient, &out}), {&problem.A, &problem.B, &problem.out},
         [&] {
           result.reset();
           const Tensor wide = widened(L);
           result = solve_on_both_sides(wide, mirrored_half(wide, widened(G)), /*transpose=*/true)
                        .to(L.scalar_type());
         });
  return result;
}

void cholesky_gradient_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  const Tensor& L = call.tensor("L");
  const Tensor whitened = solve_on_both_sides(L, grad, /*transpose=*/false);
  const Tensor of_half = masked(whitened, Triangle::Lower).add(masked(whitened.mT(), Triangle::StrictLower));
  if (gradients.wants("G")) gradients["G"] = product_to(call.shape("G"), L, of_half, 0.5, Triangle::Lower);
  if (gradients.wants("L")) {
    const Tensor of_solves =
        trsm(L, plus_transpose(grad), {/*upper=*/false, /*transpose=*/true}, /*left=*/false);
    gradients["L"] = product_to(call.shape("L"), call.tensor("G"), of_half.mT(), 0.5, Triangle::Lower)
                         .sub(product_to(call.shape("L"), call.result(), of_solves, 1, Triangle::Lower));
  }
}

Tensor cholesky_gradient_jvp(const Call& call, const Derivatives& tangents) {
  const Tensor& L = call.tensor("L");
  Tensor tangent = tangents["G"].defined() ? cholesky_gradient(L, tangents["G"]) : Tensor();
  if (!tangents["L"].defined()) return tangent;
  const Tensor dL = masked(tangents["L"], Triangle::Lower);
  const Tensor of_solves = trsm(L, matmul(call.result(), dL, {}, 1), {}, /*left=*/false);
  const Tensor of_half = solve_on_both_sides(L, mirrored_half(dL, call.tensor("G")), /*transpose=*/true);
  return add_tangents(tangent, of_half.sub(plus_transpose(of_solves)));
}

// The gradient of a solve's lower factor, -tril((P @ Q.mT + Q @ P.mT) @ tril(L)), for each item of the batch.
Tensor factor_gradient(const Tensor& L, const Tensor& P, const Tensor& Q) {
  static const Dispatched op("glass::_factor_gradient");
  return op(L, P, Q);
}

// The shape of the factor's gradient.
SymDimVector factor_gradient_shape(const Tensor& L, const Tensor& P, const Tensor& Q) {
  const Operands operands{{"L", L, kMatrix}, {"P", P, kMatrix}, {"Q", Q, kMatrix}};
  const SymInt order = operands.check_square("L");
  for (const char* name : {"P", "Q"}) operands.check_size(name, -2, order, "order", "L");
  operands.check_size("Q", -1, P.sym_size(-1), "columns", "P");
  return operands.result_shape({order, order});
}

// `solved` may be undefined. See FactorGradientProblem.
void launch_factor_gradient(const Tensor& L, const Tensor& P, const Tensor& Q, const Tensor& result,
                            const Tensor& solved, c10::function_ref<void()> hand_over) {
  const Matrices factor(L, kMatrix), first(P, kMatrix), second(Q, kMatrix);
  const Matrices out = Matrices::to_write(result, kMatrix), solution(solved, kMatrix);
  FactorGradientProblem problem{factor.dtype(), {},       factor.view,  first.view,
                                second.view,    out.view, solution.view};
  launch(problem, L.device(), BatchAxes({&factor, &first, &second, &out, &solution}),
         {&problem.L, &problem.P, &problem.Q, &problem.out, &problem.solved}, hand_over);
}

Tensor factor_gradient_kernel(const Tensor& L, const Tensor& P, const Tensor& Q) {
  Tensor result = new_result(factor_gradient_shape(L, P, Q), L);
  if (!has_elements(result)) return result;
  launch_factor_gradient(L, P, Q, result, kAbsent, [&] {
    result.reset();
    const Tensor both = plus_transpose(matmul(widened(P), widened(Q).mT(), {}, 1));
    result = lower_product(both, masked(widened(L), Triangle::Lower), -1).to(L.scalar_type());
  });
  return result;
}

void factor_gradient_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  if (gradients.wants("L"))
    gradients["L"] =
        factor_gradient(grad, call.tensor("P"), call.tensor("Q")).sum_to_size_symint(call.shape("L"));
  if (!gradients.wants("P") && !gradients.wants("Q")) return;
  const Tensor both = symmetric_product(grad, call.tensor("L"));
  if (gradients.wants("P")) gradients["P"] = product_to(call.shape("P"), both, call.tensor("Q"), -1);
  if (gradients.wants("Q")) gradients["Q"] = product_to(call.shape("Q"), both, call.tensor("P"), -1);
}

Tensor factor_gradient_jvp(const Call& call, const Derivatives& tangents) {
  Tensor tangent;
  for (const std::string_view varied : {"L", "P", "Q"}) {
    if (!tangents[varied].defined()) continue;
    const auto operand = [&](std::string_view name) {
      return name == varied ? tangents[name] : call.tensor(name);
    };
    tangent = add_tangents(tangent, factor_gradient(operand("L"), operand("P"), operand("Q")));
  }
  return tangent;
}

// P = cholesky_solve(G, L), and factor_gradient(L, P, X).
std::tuple<Tensor, Tensor> solve_gradients_kernel(const Tensor& L, const Tensor& X, const Tensor& G) {
  SymDimVector shape = factor_gradient_shape(L, G, X);
  Tensor of_L = new_result(shape, L);
  shape.back() = G.sym_size(-1);
  Tensor P = new_result(shape, L);
  if (!has_elements(P)) return {std::move(P), has_elements(of_L) ? of_L.zero_() : of_L};
  launch_factor_gradient(L, G, X, of_L, P, [&] {
    P.reset();
    of_L.reset();
    P = cholesky_solve(G.expand_symint(shape), L);
    of_L = factor_gradient(L, P, X);
  });
  return {std::move(P), std::move(of_L)};
}

void solve_gradients_vjp(const Call& call, const Results& grads, Derivatives& gradients) {
  const Tensor &L = call.tensor("L"), &X = call.tensor("X"), &P = call.result();
  Tensor of_P = grads[0], of_L;
  if (grads[1].defined()) {
    const Tensor both = symmetric_product(grads[1], L);
    of_P = matmul(both, X, of_P, -1);
    if (gradients.wants("L")) of_L = factor_gradient(grads[1], P, X);
    if (gradients.wants("X")) gradients["X"] = product_to(call.shape("X"), both, P, -1);
  }
  const Results through_P = solve_gradients(L, P, of_P);
  if (gradients.wants("G")) gradients["G"] = through_P[0];
  if (gradients.wants("L")) gradients["L"] = add_tangents(of_L, through_P[1]);
}

Results solve_gradients_jvp(const Call& call, const Derivatives& tangents) {
  const Tensor &L = call.tensor("L"), &X = call.tensor("X"), &P = call.result(), &dL = tangents["L"];
  const Tensor residual =
      dL.defined() ? matmul(symmetric_product(dL, L), P, tangents["G"], -1) : tangents["G"];
  Results tangent = residual.defined() ? solve_gradients(L, X, residual) : Results(2);
  if (dL.defined()) tangent[1] = add_tangents(tangent[1], factor_gradient(dL, P, X));
  if (tangents["X"].defined()) tangent[1] = add_tangents(tangent[1], factor_gradient(L, P, tangents["X"]));
  return tangent;
}

}  // namespace

Tensor solve_on_both_sides(const Tensor& L, const Tensor& M, bool transpose) {
  const TriangleFlags flags{/*upper=*/false, transpose};
  return trsm(L, trsm(L, M, flags, /*left=*/true), flags.transposed(), /*left=*/false);
}

Tensor cholesky_solve(const Tensor& B, const Tensor& L) {
  static const Dispatched op("glass::cholesky_solve");
  return op(B, L, /*upper=*/false);
}

Tensor plus_transpose(const Tensor& matrices) { return matrices.add(matrices.mT()); }

Tensor symmetric_product(const Tensor& M, const Tensor& L) {
  return plus_transpose(matmul(masked(M, Triangle::Lower), masked(L, Triangle::Lower).mT(), {}, 1));
}

Tensor cholesky_gradient(const Tensor& L, const Tensor& grad) {
  static const Dispatched op("glass::_cholesky_gradient");
  return op(L, grad);
}

Results solve_gradients(const Tensor& L, const Tensor& X, const Tensor& grad) {
  static const Dispatched op("glass::_solve_gradients");
  return op.results(L, X, grad);
}

TORCH_LIBRARY_FRAGMENT(glass, library) {
  Operator(library, "_cholesky_gradient(Tensor L, Tensor G) -> Tensor", cholesky_gradient_kernel)
      .operand("L", kMatrix, /*gradient_reads=*/{"L", "G", kResult})
      .operand("G", kMatrix, /*gradient_reads=*/{"L"})
      .derivatives(in_float32<cholesky_gradient_vjp>, cholesky_gradient_jvp);

  Operator(library, "_factor_gradient(Tensor L, Tensor P, Tensor Q) -> Tensor", factor_gradient_kernel)
      .operand("L", kMatrix, /*gradient_reads=*/{"P", "Q"})
      .operand("P", kMatrix, /*gradient_reads=*/{"L", "Q"})
      .operand("Q", kMatrix, /*gradient_reads=*/{"L", "P"})
      .derivatives(in_float32<factor_gradient_vjp>, factor_gradient_jvp);

  Operator(library, "_solve_gradients(Tensor L, Tensor X, Tensor G) -> (Tensor, Tensor)",
           solve_gradients_kernel)
      .operand("L", kMatrix, /*gradient_reads=*/{"L", "X", kResult})
      .operand("X", kMatrix, /*gradient_reads=*/{"L", "X", kResult})
      .operand("G", kMatrix, /*gradient_reads=*/{"L", "X", kResult})
      .derivatives(in_float32<solve_gradients_vjp>, solve_gradients_jvp);
}

}  // namespace glass::binding
