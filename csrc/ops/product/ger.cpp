#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/product/op.h"

#include "binding/launch.h"
#include "binding/operator.h"
#include "binding/rules.h"
#include "ops/product/product.h"
#include "ops/product/select.h"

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

// The gradients of both vectors, for each item of the batch, given the result's gradient G.
std::tuple<Tensor, Tensor> ger_gradients_kernel(const Tensor& G, const Tensor& x, const Tensor& y,
                                                const Scalar& alpha) {
  const Operands operands{{"G", G, kMatrix}, {"x", x, kVector}, {"y", y, kVector}};
  operands.check_size("x", -1, G.sym_size(-2), "rows", "G");
  operands.check_size("y", -1, G.sym_size(-1), "columns", "G");
  const double factor = real_number("alpha", alpha);
  Tensor for_x = new_result(operands.result_shape({x.sym_size(-1)}), G);
  Tensor for_y = new_result(operands.result_shape({y.sym_size(-1)}), G);
  if (only_traces_shape(G)) return {std::move(for_x), std::move(for_y)};
  if (G.numel() == 0 || for_x.numel() == 0) return {for_x.zero_(), for_y.zero_()};

  const Matrices matrix(G, kMatrix), left(x, kVector), right(y, kVector);
  const Matrices of_x = Matrices::to_write(for_x, kVector), of_y = Matrices::to_write(for_y, kVector);
  GerGradientsProblem problem{matrix.dtype(), {},        matrix.view, left.view,
                              right.view,     of_x.view, of_y.view,   factor};
  launch(problem, G.device(), BatchAxes({&matrix, &left, &right, &of_x, &of_y}),
         {&problem.G, &problem.x, &problem.y, &problem.of_x, &problem.of_y}, [&] {
           multiply({matrix, right, {}, of_x, factor});
           multiply({matrix.transposed_if(true), left, {}, of_y, factor});
         });
  return {std::move(for_x), std::move(for_y)};
}

void ger_gradients_vjp(const Call& call, const Results& grads, Derivatives& gradients) {
  const Scalar alpha = call.number("alpha");
  const Tensor &u = grads[0], &v = grads[1];
  if (gradients.wants("G")) {
    gradients["G"] =
        add_tangents(u.defined() ? outer_to(call.shape("G"), u, call.tensor("y"), alpha) : Tensor(),
                     v.defined() ? outer_to(call.shape("G"), call.tensor("x"), v, alpha) : Tensor());
  }
  if (gradients.wants("x") && v.defined())
    gradients["x"] = gemv_to(call.shape("x"), call.tensor("G"), v, alpha, /*transpose=*/false);
  if (gradients.wants("y") && u.defined())
    gradients["y"] = gemv_to(call.shape("y"), call.tensor("G"), u, alpha, /*transpose=*/true);
}

Results ger_gradients_jvp(const Call& call, const Derivatives& tangents) {
  const auto tangent_of_product = [&](const char* vector, bool transpose) {
    const auto add = [&](const Tensor& G, const Tensor& v, const Tensor& sum) {
      return G.defined() && v.defined() ? gemv(G, v, sum, call.number("alpha"), transpose) : sum;
    };
    return add(call.tensor("G"), tangents[vector], add(tangents["G"], call.tensor(vector), Tensor()));
  };
  return {tangent_of_product("y", /*transpose=*/false), tangent_of_product("x", /*transpose=*/true)};
}

// Whether a vector has the result's whole batch, so that its gradient is not a sum.
bool has_own_gradient(const Call& call, const char* vector, const Tensor& grad) {
  const SymIntArrayRef batch = batch_shape(grad.sym_sizes(), kMatrix);
  return dims_to_sum(batch_shape(call.shape(vector), kVector), batch, batch).empty();
}

void ger_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  const Scalar alpha = call.number("alpha");
  if (gradients.wants("A")) gradients["A"] = grad;
  if (gradients.wants("x") && gradients.wants("y") && has_own_gradient(call, "x", grad) &&
      has_own_gradient(call, "y", grad)) {
    static const Dispatched op("glass::_ger_gradients");
    const Results both = op.results(grad, call.tensor("x"), call.tensor("y"), alpha);
    gradients["x"] = view_as_shape(both[0], call.shape("x"));
    gradients["y"] = view_as_shape(both[1], call.shape("y"));
    return;
  }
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

  Operator(library, "_ger_gradients(Tensor G, Tensor x, Tensor y, *, Scalar alpha) -> (Tensor, Tensor)",
           ger_gradients_kernel)
      .operand("G", kMatrix, /*gradient_reads=*/{"x", "y"})
      .operand("x", kVector, /*gradient_reads=*/{"G"})
      .operand("y", kVector, /*gradient_reads=*/{"G"})
      .derivatives(in_float32<ger_gradients_vjp>, ger_gradients_jvp);
}

}  // namespace glass::binding
