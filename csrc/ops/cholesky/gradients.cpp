#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/cholesky/gradients.h"

#include "binding/launch.h"
#include "binding/matrices.h"
#include "binding/operator.h"
#include "binding/rules.h"
#include "ops/cholesky/problem.h"
#include "ops/cholesky/routing.h"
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
  const SymDimVector shape = operands.result_shape({order, order});
  if (!has_elements(L) || !has_elements(G)) return new_result(shape, L);

  const Matrices factor(L, kMatrix), gradient(G, kMatrix);
  if (!routing::fuses_cholesky_gradient(factor.view.rows, factor.dtype(), uses_cuda_backend(L.device()))) {
    const Tensor wide = widened(L);
    return solve_on_both_sides(wide, mirrored_half(wide, widened(G)), /*transpose=*/true).to(L.scalar_type());
  }
  Tensor result = new_result(shape, L);
  const Matrices out = Matrices::to_write(result, kMatrix);
  CholeskyGradientProblem problem{factor.dtype(), {}, factor.view, gradient.view, out.view};
  launch_on_cuda(problem, L.device(), BatchAxes({&factor, &gradient, &out}),
                 {&problem.A, &problem.B, &problem.out});
  return result;
}

void cholesky_gradient_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  const Tensor L = call.tensor("L");
  const Tensor whitened = solve_on_both_sides(L, grad, /*transpose=*/false);
  const Tensor of_half = masked(whitened, Triangle::Lower).add(masked(whitened.mT(), Triangle::StrictLower));
  if (gradients.wants("G")) gradients["G"] = product_to(call.shape("G"), L, of_half, 0.5, Triangle::Lower);
  if (gradients.wants("L")) {
    const Tensor of_solves =
        trsm(L, plus_transpose(grad), {/*upper=*/false, /*transpose=*/true}, /*left=*/false);
    gradients["L"] = product_to(call.shape("L"), call.tensor("G"), of_half.mT(), 0.5, Triangle::Lower)
                         .sub(product_to(call.shape("L"), call.result, of_solves, 1, Triangle::Lower));
  }
}

Tensor cholesky_gradient_jvp(const Call& call, const Derivatives& tangents) {
  const Tensor L = call.tensor("L");
  Tensor tangent = tangents["G"].defined() ? cholesky_gradient(L, tangents["G"]) : Tensor();
  if (!tangents["L"].defined()) return tangent;
  const Tensor dL = masked(tangents["L"], Triangle::Lower);
  const Tensor of_solves = trsm(L, matmul(call.result, dL, {}, 1), {}, /*left=*/false);
  const Tensor of_half = solve_on_both_sides(L, mirrored_half(dL, call.tensor("G")), /*transpose=*/true);
  return add_tangents(tangent, of_half.sub(plus_transpose(of_solves)));
}

Tensor factor_gradient_kernel(const Tensor& L, const Tensor& P, const Tensor& Q) {
  const Operands operands{{"L", L, kMatrix}, {"P", P, kMatrix}, {"Q", Q, kMatrix}};
  const SymInt order = operands.check_square("L");
  for (const char* name : {"P", "Q"}) operands.check_size(name, -2, order, "order", "L");
  operands.check_size("Q", -1, P.sym_size(-1), "columns", "P");
  const SymDimVector shape = operands.result_shape({order, order});
  if (!has_elements(L)) return new_result(shape, L);

  const Matrices factor(L, kMatrix), first(P, kMatrix), second(Q, kMatrix);
  if (!routing::fuses_factor_gradient(factor.view.rows, first.view.cols, factor.dtype(),
                                      uses_cuda_backend(L.device()))) {
    const Tensor both = plus_transpose(matmul(widened(P), widened(Q).mT(), {}, 1));
    return lower_product(both, masked(widened(L), Triangle::Lower), -1).to(L.scalar_type());
  }
  Tensor result = new_result(shape, L);
  const Matrices out = Matrices::to_write(result, kMatrix);
  FactorGradientProblem problem{factor.dtype(), {}, factor.view, first.view, second.view, out.view};
  if (has_elements(result)) {
    launch_on_cuda(problem, L.device(), BatchAxes({&factor, &first, &second, &out}),
                   {&problem.L, &problem.P, &problem.Q, &problem.out});
  }
  return result;
}

void factor_gradient_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  if (gradients.wants("L"))
    gradients["L"] =
        factor_gradient(grad, call.tensor("P"), call.tensor("Q")).sum_to_size_symint(call.shape("L"));
  if (!gradients.wants("P") && !gradients.wants("Q")) return;
  const Tensor both = plus_transpose(
      matmul(masked(grad, Triangle::Lower), masked(call.tensor("L"), Triangle::Lower).mT(), {}, 1));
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

}  // namespace

Tensor solve_on_both_sides(const Tensor& L, const Tensor& M, bool transpose) {
  const TriangleFlags flags{/*upper=*/false, transpose};
  return trsm(L, trsm(L, M, flags, /*left=*/true), flags.transposed(), /*left=*/false);
}

Tensor plus_transpose(const Tensor& matrices) { return matrices.add(matrices.mT()); }

Tensor cholesky_gradient(const Tensor& L, const Tensor& grad) {
  static const Dispatched op("glass::_cholesky_gradient");
  return op(L, grad);
}

Tensor factor_gradient(const Tensor& L, const Tensor& P, const Tensor& Q) {
  static const Dispatched op("glass::_factor_gradient");
  return op(L, P, Q);
}

std::optional<SolveGradients> find_solve_gradients(const Tensor& L, const Tensor& X, const Tensor& grad) {
  if (!suits_cuda_kernel(grad, L, X, kMatrix)) return {};
  const Matrices factor(L, kMatrix), first(grad, kMatrix), second(X, kMatrix);
  if (!routing::fuses_solve_gradients(factor.view.rows, first.view.cols)) return {};

  SolveGradients gradients{new_result(grad.sym_sizes(), grad), new_result(L.sym_sizes(), L)};
  // Inside a torch.func transform even a new tensor is wrapped.
  if (!is_plain(gradients.B)) return {};
  const Matrices solved = Matrices::to_write(gradients.B, kMatrix),
                 out = Matrices::to_write(gradients.L, kMatrix);
  FactorGradientProblem problem{factor.dtype(), {},       factor.view, first.view,
                                second.view,    out.view, solved.view};
  launch_on_cuda(problem, L.device(), BatchAxes({&factor, &first, &second, &out, &solved}),
                 {&problem.L, &problem.P, &problem.Q, &problem.out, &problem.solved});
  return gradients;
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
}

}  // namespace glass::binding
