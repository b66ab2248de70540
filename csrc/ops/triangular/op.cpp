#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/triangular/op.h"

#include "binding/operator.h"
#include "binding/rules.h"
#include "ops/product/op.h"
#include "ops/product/product.h"
#include "ops/triangular/apply.h"

namespace glass::binding {
namespace {

SymDimVector vector_result_shape(const Tensor& A, const char* name, const Tensor& vector) {
  const Operands operands{{"A", A, kMatrix}, {name, vector, kVector}};
  const SymInt order = operands.check_square("A");
  operands.check_size(name, -1, order, "order", "A");
  return operands.result_shape({order});
}

struct TrsvArguments {
  const Tensor &A, &b;
  TriangleFlags flags;

  SymDimVector result_shape() const { return vector_result_shape(A, "b", b); }

  void compute(const Tensor& result) const {
    solve_triangle(Matrices(A, kMatrix).transposed_if(flags.transpose), flags.applied(), Matrices(b, kVector),
                   Matrices::to_write(result, kVector));
  }
};

struct TrmvArguments {
  const Tensor &A, &x;
  TriangleFlags flags;

  SymDimVector result_shape() const { return vector_result_shape(A, "x", x); }

  void compute(const Tensor& result) const {
    Product product{Matrices(A, kMatrix).transposed_if(flags.transpose),
                    Matrices(x, kVector),
                    {},
                    Matrices::to_write(result, kVector)};
    product.part = flags.applied();
    multiply(product);
  }
};

struct TrsmArguments {
  const Tensor &A, &B;
  TriangleFlags flags;
  bool left;

  SymDimVector result_shape() const {
    const Operands operands{{"A", A, kMatrix}, {"B", B, kMatrix}};
    operands.check_size("B", left ? -2 : -1, operands.check_square("A"), "order", "A");
    return operands.result_shape({B.sym_size(-2), B.sym_size(-1)});
  }

  // X @ T = B is T.mT @ X.mT = B.mT.
  void compute(const Tensor& result) const {
    const TriangleFlags on_left = left ? flags : flags.transposed();
    solve_triangle(Matrices(A, kMatrix).transposed_if(on_left.transpose), on_left.applied(),
                   Matrices(B, kMatrix).transposed_if(!left),
                   Matrices::to_write(result, kMatrix).transposed_if(!left));
  }
};

Tensor trsv_kernel(const Tensor& A, const Tensor& b, bool upper, bool transpose, bool unitriangular) {
  return compute_new(TrsvArguments{A, b, {upper, transpose, unitriangular}}, A);
}

void trsv_in_place_kernel(const Tensor& b, const Tensor& A, bool upper, bool transpose, bool unitriangular) {
  compute_into(TrsvArguments{A, b, {upper, transpose, unitriangular}}, "b", b);
}

Tensor trmv_kernel(const Tensor& A, const Tensor& x, bool upper, bool transpose, bool unitriangular) {
  return compute_new(TrmvArguments{A, x, {upper, transpose, unitriangular}}, A);
}

void trmv_in_place_kernel(const Tensor& x, const Tensor& A, bool upper, bool transpose, bool unitriangular) {
  compute_into(TrmvArguments{A, x, {upper, transpose, unitriangular}}, "x", x);
}

template <ResultOrder kOrder>
Tensor trsm_kernel(const Tensor& A, const Tensor& B, bool upper, bool transpose, bool unitriangular,
                   bool left) {
  return compute_new(TrsmArguments{A, B, {upper, transpose, unitriangular}, left}, A, kOrder);
}

Tensor trsv(const Tensor& A, const Tensor& b, TriangleFlags flags) {
  static const Dispatched op("glass::trsv");
  return op(A, b, flags.upper, flags.transpose, flags.unitriangular);
}

Tensor trmv(const Tensor& A, const Tensor& x, TriangleFlags flags) {
  static const Dispatched op("glass::trmv");
  return op(A, x, flags.upper, flags.transpose, flags.unitriangular);
}

TriangleFlags flags_of(const Call& call) {
  return {call.flag("upper"), call.flag("transpose"), call.flag("unitriangular")};
}

// The gradient of A, given that of op(tri(A)) as alpha * outer(u, v).
Tensor triangle_gradient(const Call& call, const Tensor& u, const Tensor& v, double alpha) {
  const TriangleFlags flags = flags_of(call);
  return outer_to(call.shape("A"), flags.transpose ? v : u, flags.transpose ? u : v, alpha, flags.stored());
}

// `tangent` + alpha * d(op(tri(A))) @ x.
Tensor add_triangle_tangent(const Call& call, const Tensor& tangent, const Tensor& dA, const Tensor& x,
                            double alpha) {
  if (!dA.defined()) return tangent;
  const TriangleFlags flags = flags_of(call);
  return gemv(masked(dA, flags.stored()), x, tangent, alpha, flags.transpose);
}

void trsv_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  const Tensor grad_b = trsv(call.tensor("A"), grad, flags_of(call).transposed());
  if (gradients.wants("A")) gradients["A"] = triangle_gradient(call, grad_b, call.result(), -1);
  if (gradients.wants("b")) gradients["b"] = grad_b;
}

Tensor trsv_jvp(const Call& call, const Derivatives& tangents) {
  const Tensor residual = add_triangle_tangent(call, tangents["b"], tangents["A"], call.result(), -1);
  return trsv(call.tensor("A"), residual, flags_of(call));
}

void trmv_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  if (gradients.wants("A")) gradients["A"] = triangle_gradient(call, grad, call.tensor("x"), 1);
  if (!gradients.wants("x")) return;
  // Terms that autograd will sum are not rounded first.
  const bool is_summed = is_summed_to(call.shape("x"), grad, kVector);
  const Tensor& A = call.tensor("A");
  gradients["x"] =
      trmv(is_summed ? widened(A) : A, is_summed ? widened(grad) : grad, flags_of(call).transposed());
}

Tensor trmv_jvp(const Call& call, const Derivatives& tangents) {
  const Tensor tangent =
      tangents["x"].defined() ? trmv(call.tensor("A"), tangents["x"], flags_of(call)) : Tensor();
  return add_triangle_tangent(call, tangent, tangents["A"], call.tensor("x"), 1);
}

void trsm_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  const TriangleFlags flags = flags_of(call);
  const bool left = call.flag("left");
  const Tensor grad_B = trsm(call.tensor("A"), grad, flags.transposed(), left);
  if (gradients.wants("A")) {
    // op(tri(A)) gets -grad_B @ X.mT on the left, and -X.mT @ grad_B on the right.
    const bool grad_first = left != flags.transpose;
    const Tensor first = transposed_if(!left, grad_first ? grad_B : call.result());
    const Tensor second = transposed_if(left, grad_first ? call.result() : grad_B);
    gradients["A"] = product_to(call.shape("A"), first, second, -1, flags.stored());
  }
  if (gradients.wants("B")) gradients["B"] = grad_B;
}

Tensor trsm_jvp(const Call& call, const Derivatives& tangents) {
  const TriangleFlags flags = flags_of(call);
  const bool left = call.flag("left");
  Tensor residual = tangents["B"];
  if (tangents["A"].defined()) {
    const Tensor dT = transposed_if(flags.transpose, masked(tangents["A"], flags.stored()));
    residual = left ? matmul(dT, call.result(), residual, -1) : matmul(call.result(), dT, residual, -1);
  }
  return trsm(call.tensor("A"), residual, flags, left);
}

Operator declare_trsm(Operator op) {
  return op.operand("A", kMatrix, /*gradient_reads=*/{"A", kResult})
      .operand("B", kMatrix, /*gradient_reads=*/{"A"})
      .derivatives(in_float32<trsm_vjp>, trsm_jvp);
}

}  // namespace

Tensor trsm(const Tensor& A, const Tensor& B, TriangleFlags flags, bool left) {
  static const Dispatched op("glass::trsm");
  return op(A, B, flags.upper, flags.transpose, flags.unitriangular, left);
}

TORCH_LIBRARY_FRAGMENT(glass, library) {
  Operator(library,
           "trsv(Tensor A, Tensor b, *, bool upper=False, bool transpose=False, bool unitriangular=False) "
           "-> Tensor",
           trsv_kernel)
      .operand("A", kMatrix, /*gradient_reads=*/{"A", kResult})
      .operand("b", kVector, /*gradient_reads=*/{"A"})
      .derivatives(in_float32<trsv_vjp>, trsv_jvp)
      .autocast(Autocast::Float32)
      .in_place(
          "trsv_(Tensor(a!) b, Tensor A, *, bool upper=False, bool transpose=False, bool "
          "unitriangular=False) "
          "-> Tensor(a!)",
          trsv_in_place_kernel);

  Operator(library,
           "trmv(Tensor A, Tensor x, *, bool upper=False, bool transpose=False, bool unitriangular=False) "
           "-> Tensor",
           trmv_kernel)
      .operand("A", kMatrix, /*gradient_reads=*/{"x"})
      .operand("x", kVector, /*gradient_reads=*/{"A"})
      .derivatives(trmv_vjp, trmv_jvp)
      .autocast(Autocast::LowerPrecision)
      .in_place(
          "trmv_(Tensor(a!) x, Tensor A, *, bool upper=False, bool transpose=False, bool "
          "unitriangular=False) "
          "-> Tensor(a!)",
          trmv_in_place_kernel);

  declare_trsm(
      {library,
       "trsm(Tensor A, Tensor B, *, bool upper=False, bool transpose=False, bool unitriangular=False, "
       "bool left=True) -> Tensor",
       trsm_kernel<ResultOrder::RowMajor>})
      .autocast(Autocast::Float32);
  declare_trsm({library,
                "_trsm_as_torch(Tensor A, Tensor B, *, bool upper, bool transpose=False, bool unitriangular, "
                "bool left) -> Tensor",
                trsm_kernel<ResultOrder::ColumnMajor>});
}

}  // namespace glass::binding
