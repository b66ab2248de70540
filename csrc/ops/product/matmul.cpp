#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/product/op.h"

#include "binding/operator.h"
#include "binding/rules.h"
#include "ops/product/product.h"

namespace glass::binding {
namespace {

struct MatmulArguments {
  const Tensor &A, &B, &C;
  double alpha, beta;
  SummedDims summed;
  Triangle keep;
  bool allow_tf32;

  SymDimVector result_shape() const {
    const char* expand =
        "; only batch dimensions broadcast, so for a bias use C.expand(A.size(-2), B.size(-1))";
    const Operands operands{{"A", A, kMatrix}, {"B", B, kMatrix}, {"C", C, kMatrix, expand}};
    operands.check_size("B", -2, A.sym_size(-1), "columns", "A");
    operands.check_size("C", -2, A.sym_size(-2), "rows", "A");
    operands.check_size("C", -1, B.sym_size(-1), "columns", "B");
    return operands.result_shape({A.sym_size(-2), B.sym_size(-1)}, summed);
  }

  void compute(const Tensor& result) const {
    multiply({Matrices(A, kMatrix), Matrices(B, kMatrix), Matrices(C, kMatrix),
              Matrices::to_write(result, kMatrix), alpha, beta, summed, keep, allow_tf32});
  }
};

Tensor matmul_kernel(const Tensor& A, const Tensor& B, const OptionalTensor& C, const Scalar& alpha,
                     const Scalar& beta) {
  return compute_new(
      MatmulArguments{A, B, or_undefined(C), real_number("alpha", alpha), real_number("beta", beta),
                      SummedDims(), Triangle::Full, /*allow_tf32=*/true},
      A);
}

Triangle to_triangle(int64_t keep) {
  TORCH_CHECK(keep >= 0 && keep <= static_cast<int64_t>(Triangle::StrictUpper), "keep is ", keep,
              ", which names no part of a matrix");
  return static_cast<Triangle>(keep);
}

Tensor product_kernel(const Tensor& A, const Tensor& B, const Scalar& alpha, int64_t summed, int64_t keep) {
  return compute_new(MatmulArguments{A, B, kAbsent, real_number("alpha", alpha), /*beta=*/0,
                                     SummedDims(summed), to_triangle(keep), /*allow_tf32=*/false},
                     A);
}

void factors_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  const Scalar alpha = call.number("alpha");
  if (gradients.wants("A")) gradients["A"] = product_to(call.shape("A"), grad, call.tensor("B").mT(), alpha);
  if (gradients.wants("B")) gradients["B"] = product_to(call.shape("B"), call.tensor("A").mT(), grad, alpha);
}

void matmul_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  factors_vjp(call, grad, gradients);
  if (gradients.wants("C")) gradients["C"] = addend_gradient(grad, call.number("beta"), call.shape("C"));
}

Tensor matmul_jvp(const Call& call, const Derivatives& tangents) {
  const Scalar alpha = call.number("alpha");
  Tensor tangent = addend_tangent(tangents["C"], call.number("beta"));
  if (tangents["A"].defined()) tangent = matmul(tangents["A"], call.tensor("B"), tangent, alpha);
  if (tangents["B"].defined()) tangent = matmul(call.tensor("A"), tangents["B"], tangent, alpha);
  return tangent;
}

void product_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  factors_vjp(call, masked(grad, to_triangle(call.integer("keep"))), gradients);
}

Tensor product_jvp(const Call& call, const Derivatives& tangents) {
  const auto product = [&](const Tensor& A, const Tensor& B) {
    if (!A.defined() || !B.defined()) return Tensor();
    return summed_product(A, B, call.number("alpha"), SummedDims(call.integer("summed")),
                          to_triangle(call.integer("keep")));
  };
  return add_tangents(product(tangents["A"], call.tensor("B")), product(call.tensor("A"), tangents["B"]));
}

}  // namespace

Tensor matmul(const Tensor& A, const Tensor& B, const Tensor& C, const Scalar& alpha) {
  static const Dispatched op("glass::matmul");
  return op(A, B, C, alpha, /*beta=*/1.0);
}

Tensor summed_product(const Tensor& A, const Tensor& B, const Scalar& alpha, SummedDims summed,
                      Triangle keep) {
  if (summed.empty() && keep == Triangle::Full) return matmul(A, B, {}, alpha);
  static const Dispatched op("glass::_product");
  return op(A, B, alpha, summed.bits(), static_cast<int64_t>(keep));
}

Tensor product_to(SymIntArrayRef shape, const Tensor& A, const Tensor& B, const Scalar& alpha,
                  Triangle keep) {
  const SummedDims summed = dims_to_sum(batch_shape(shape, kMatrix), batch_shape(A.sym_sizes(), kMatrix),
                                        batch_shape(B.sym_sizes(), kMatrix));
  return view_as_shape(summed_product(A, B, alpha, summed, keep), shape);
}

TORCH_LIBRARY_FRAGMENT(glass, library) {
  Operator(library, "matmul(Tensor A, Tensor B, Tensor? C=None, *, Scalar alpha=1, Scalar beta=1) -> Tensor",
           matmul_kernel)
      .operand("A", kMatrix, /*gradient_reads=*/{"B"})
      .operand("B", kMatrix, /*gradient_reads=*/{"A"})
      .operand("C", kMatrix)
      .derivatives(matmul_vjp, matmul_jvp)
      .autocast(Autocast::LowerPrecision);

  Operator(library, "_product(Tensor A, Tensor B, *, Scalar alpha, int summed, int keep) -> Tensor",
           product_kernel)
      .operand("A", kMatrix, /*gradient_reads=*/{"B"})
      .operand("B", kMatrix, /*gradient_reads=*/{"A"})
      .derivatives(product_vjp, product_jvp);
}

}  // namespace glass::binding
