#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/product/op.h"

#include "binding/operator.h"
#include "binding/rules.h"
#include "ops/product/product.h"

namespace glass::binding {
namespace {

struct GemvArguments {
  const Tensor &A, &x, &y;
  double alpha, beta;
  bool transpose;

  SymDimVector result_shape() const {
    const Operands operands{{"A", A, kMatrix}, {"x", x, kVector}, {"y", y, kVector}};
    return operands.result_shape({operands.check_gemv_sizes(transpose)});
  }

  void compute(const Tensor& result) const {
    multiply({Matrices(A, kMatrix).transposed_if(transpose), Matrices(x, kVector), Matrices(y, kVector),
              Matrices::to_write(result, kVector), alpha, beta});
  }
};

Tensor gemv_kernel(const Tensor& A, const Tensor& x, const OptionalTensor& y, const Scalar& alpha,
                   const Scalar& beta, bool transpose) {
  return compute_new(
      GemvArguments{A, x, or_undefined(y), real_number("alpha", alpha), real_number("beta", beta), transpose},
      A);
}

void gemv_in_place_kernel(const Tensor& y, const Tensor& A, const Tensor& x, const Scalar& alpha,
                          const Scalar& beta, bool transpose) {
  compute_into(GemvArguments{A, x, y, real_number("alpha", alpha), real_number("beta", beta), transpose}, "y",
               y);
}

void gemv_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  const Scalar alpha = call.number("alpha");
  const bool transpose = call.flag("transpose");
  if (gradients.wants("A")) {
    const Tensor& x = call.tensor("x");
    gradients["A"] = outer_to(call.shape("A"), transpose ? x : grad, transpose ? grad : x, alpha);
  }
  if (gradients.wants("x"))
    gradients["x"] = gemv_to(call.shape("x"), call.tensor("A"), grad, alpha, !transpose);
  if (gradients.wants("y")) gradients["y"] = addend_gradient(grad, call.number("beta"), call.shape("y"));
}

Tensor gemv_jvp(const Call& call, const Derivatives& tangents) {
  const Scalar alpha = call.number("alpha");
  const bool transpose = call.flag("transpose");
  Tensor tangent = addend_tangent(tangents["y"], call.number("beta"));
  if (tangents["A"].defined()) tangent = gemv(tangents["A"], call.tensor("x"), tangent, alpha, transpose);
  if (tangents["x"].defined()) tangent = gemv(call.tensor("A"), tangents["x"], tangent, alpha, transpose);
  return tangent;
}

}  // namespace

Tensor gemv(const Tensor& A, const Tensor& x, const Tensor& y, const Scalar& alpha, bool transpose) {
  static const Dispatched op("glass::gemv");
  return op(A, x, y, alpha, /*beta=*/1.0, transpose);
}

Tensor gemv_to(SymIntArrayRef shape, const Tensor& A, const Tensor& x, const Scalar& alpha, bool transpose) {
  const SummedDims summed = dims_to_sum(batch_shape(shape, kVector), batch_shape(A.sym_sizes(), kMatrix),
                                        batch_shape(x.sym_sizes(), kVector));
  if (summed.empty()) return view_as_shape(gemv(A, x, {}, alpha, transpose), shape);
  const Tensor column = summed_product(transposed_if(transpose, A), x.unsqueeze(-1), alpha, summed);
  return view_as_shape(column.squeeze(-1), shape);
}

TORCH_LIBRARY_FRAGMENT(glass, library) {
  Operator(library,
           "gemv(Tensor A, Tensor x, Tensor? y=None, *, Scalar alpha=1, Scalar beta=1, bool transpose=False) "
           "-> Tensor",
           gemv_kernel)
      .operand("A", kMatrix, /*gradient_reads=*/{"x"})
      .operand("x", kVector, /*gradient_reads=*/{"A"})
      .operand("y", kVector)
      .derivatives(gemv_vjp, gemv_jvp)
      .autocast(Autocast::LowerPrecision)
      .in_place(
          "gemv_(Tensor(a!) y, Tensor A, Tensor x, *, Scalar alpha=1, Scalar beta=1, bool transpose=False) "
          "-> Tensor(a!)",
          gemv_in_place_kernel);
}

}  // namespace glass::binding
