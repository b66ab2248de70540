#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/transpose/op.h"

#include "binding/launch.h"
#include "binding/operator.h"
#include "ops/transpose/select.h"

namespace glass::binding {
namespace {

Tensor transpose_kernel(const Tensor& A) {
  check_tensor("A", A, kMatrix);
  TORCH_CHECK(!A.is_quantized(),
              "A is quantized, but must hold plain values; use A.int_repr() or A.dequantize()");
  SymDimVector shape(A.sym_sizes());
  std::swap(shape.end()[-2], shape.end()[-1]);
  Tensor result = new_result(shape, A);
  if (has_elements(result))
    copy_to_contiguous(Matrices(A, kMatrix).transposed_if(true), Matrices::to_write(result, kMatrix));
  return result;
}

Tensor transpose(const Tensor& A) {
  static const Dispatched op("glass::transpose");
  return op(A);
}

void transpose_vjp(const Call& /*call*/, const Tensor& grad, Derivatives& gradients) {
  gradients["A"] = transpose(grad);
}

Tensor transpose_jvp(const Call& /*call*/, const Derivatives& tangents) { return transpose(tangents["A"]); }

}  // namespace

void copy_to_contiguous(const Matrices& in, const Matrices& out) {
  TransposeProblem problem{in.element_bytes, {}, in.view, out.view};
  launch(problem, out.device(), BatchAxes({&in, &out}), {&problem.in, &problem.out});
}

TORCH_LIBRARY_FRAGMENT(glass, library) {
  Operator(library, "transpose(Tensor A) -> Tensor", transpose_kernel)
      .operand("A", kMatrix)
      .derivatives(transpose_vjp, transpose_jvp);
}

}  // namespace glass::binding
