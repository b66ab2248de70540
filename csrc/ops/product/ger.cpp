#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/product/op.h"

#include "binding/launch.h"
#include "binding/operator.h"
#include "binding/rules.h"
#include "ops/product/product.h"
#include "ops/product/routing.h"

namespace glass::binding {
namespace {

struct GerArguments {
  const Tensor &A, &x, &y;
  double alpha;

  SymDimVector result_shape() const {
    const Operands operands{{"A", A, kMatrix}, {"x", x, kVector}, {"y", y, kVector}};
    if (A.defined()) {
      operands.check_size("x", -1, A.sym_size(-2), "rows", "A");
      operands.check_size("y", -1, A.sym_size(-1), "columns", "A");
    }
    return operands.result_shape({x.sym_size(-1), y.sym_size(-1)});
  }

  void compute(const Tensor& result) const {
    multiply({Matrices(x, kVector), Matrices(y, kVector).transposed_if(true), Matrices(A, kMatrix),
              Matrices::to_write(result, kMatrix), alpha, /*beta=*/1});
  }
};

Tensor ger_kernel(const OptionalTensor& A, const Tensor& x, const Tensor& y, const Scalar& alpha) {
  return compute_new(GerArguments{or_undefined(A), x, y, real_number("alpha", alpha)}, x);
}

void ger_in_place_kernel(const Tensor& A, const Tensor& x, const Tensor& y, const Scalar& alpha) {
  compute_into(GerArguments{A, x, y, real_number("alpha", alpha)}, "A", A);
}

Tensor ger(const Tensor& A, const Tensor& x, const Tensor& y, const Scalar& alpha) {
  static const Dispatched op("glass::ger");
  return op(A, x, y, alpha);
}

// Returns whether it could. No operator is called, so nothing may be tracing or differentiating this.
bool find_both_gradients(const Call& call, const Tensor& grad, Derivatives& gradients) {
  const Tensor &x = call.tensor("x"), &y = call.tensor("y");
  if (!suits_cuda_kernel(grad, x, y, kVector) || !grad.is_contiguous()) return false;
  const Matrices G(grad, kMatrix), left(x, kVector), right(y, kVector);
  if (!routing::fuses_ger_gradients(G.view, G.element_bytes)) return false;

  Tensor for_x = new_result(x.sym_sizes(), x);
  // Inside a torch.func transform even a new tensor is wrapped.
  if (!is_plain(for_x)) return false;
  const Matrices of_x = Matrices::to_write(gradients["x"] = std::move(for_x), kVector);
  const Matrices of_y = Matrices::to_write(gradients["y"] = new_result(y.sym_sizes(), y), kVector);
  GerGradientsProblem problem{G.dtype(),  {},        G.view,    left.view,
                              right.view, of_x.view, of_y.view, call.number("alpha").toDouble()};
  launch_on_cuda(problem, grad.device(), BatchAxes({&G, &left, &right, &of_x, &of_y}),
                 {&problem.G, &problem.x, &problem.y, &problem.of_x, &problem.of_y});
  return true;
}

void ger_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  const Scalar alpha = call.number("alpha");
  if (gradients.wants("A")) gradients["A"] = grad;
  if (gradients.wants("x") && gradients.wants("y") && find_both_gradients(call, grad, gradients)) return;
  if (gradients.wants("x")) {
    gradients["x"] = gemv_to(call.shape("x"), grad, call.tensor("y"), alpha, /*transpose=*/false);
  }
  if (gradients.wants("y")) {
    gradients["y"] = gemv_to(call.shape("y"), grad, call.tensor("x"), alpha, /*transpose=*/true);
  }
}

Tensor ger_jvp(const Call& call, const Derivatives& tangents) {
  const Scalar alpha = call.number("alpha");
  Tensor tangent = tangents["A"];
  if (tangents["x"].defined()) tangent = ger(tangent, tangents["x"], call.tensor("y"), alpha);
  if (tangents["y"].defined()) tangent = ger(tangent, call.tensor("x"), tangents["y"], alpha);
  return tangent;
}

}  // namespace

Tensor outer_to(SymIntArrayRef shape, const Tensor& x, const Tensor& y, const Scalar& alpha, Triangle keep) {
  const SummedDims summed = dims_to_sum(batch_shape(shape, kMatrix), batch_shape(x.sym_sizes(), kVector),
                                        batch_shape(y.sym_sizes(), kVector));
  if (summed.empty() && keep == Triangle::Full) return view_as_shape(ger({}, x, y, alpha), shape);
  return view_as_shape(summed_product(x.unsqueeze(-1), y.unsqueeze(-2), alpha, summed, keep), shape);
}

TORCH_LIBRARY_FRAGMENT(glass, library) {
  Operator(library, "ger(Tensor? A, Tensor x, Tensor y, *, Scalar alpha=1) -> Tensor", ger_kernel)
      .operand("A", kMatrix)
      .operand("x", kVector, /*gradient_reads=*/{"y"})
      .operand("y", kVector, /*gradient_reads=*/{"x"})
      .derivatives(ger_vjp, ger_jvp)
      .autocast(Autocast::LowerPrecision)
      .in_place("ger_(Tensor(a!) A, Tensor x, Tensor y, *, Scalar alpha=1) -> Tensor(a!)",
                ger_in_place_kernel);
}

}  // namespace glass::binding
