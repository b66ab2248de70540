// What the derivative rules of several operators have in common.
#pragma once

#include "binding/declaration.h"
#include "core/collapse.h"

namespace glass::binding {

// The batch dimensions that a product of two factors has, and that a gradient with batch `target` lacks.
SummedDims dims_to_sum(SymIntArrayRef target, SymIntArrayRef first, SymIntArrayRef second);

// Views a product that is already summed as `shape`: leading dimensions of size 1 go, and others may expand.
Tensor view_as_shape(Tensor product, SymIntArrayRef shape);

// The derivatives of a term `beta * addend`. With beta == 0 it is not read, so not even a NaN gets through.
Tensor addend_gradient(const Tensor& grad, const Scalar& beta, SymIntArrayRef shape);
Tensor addend_tangent(const Tensor& tangent, const Scalar& beta);

// A 16-bit tensor in float32, without copying what it broadcasts. Any other tensor, even undefined, as it is.
Tensor widened(const Tensor& tensor);

Call widened(Call call);

// For a rule of several steps, whose intermediate results may not fit in 16 bits.
template <Vjp kRule>
void in_float32(const Call& call, const Tensor& grad, Derivatives& gradients) {
  if (grad.element_size() > 2) return kRule(call, grad, gradients);
  kRule(widened(call), widened(grad), gradients);
}

template <VjpOfSeveral kRule>
void in_float32(const Call& call, const Results& grads, Derivatives& gradients) {
  Results wide = grads;
  for (Tensor& grad : wide) grad = widened(grad);
  kRule(widened(call), wide, gradients);
}

// Whether autograd will sum `grad` over part of its batch, to give it this shape.
bool is_summed_to(SymIntArrayRef shape, const Tensor& grad, int core_rank);

// Whether a kernel may be given this tensor's memory with no operator between: nothing records, traces or
// wraps it.
bool is_plain(const Tensor& tensor);

// One matrix, on the device and mesh of `matrices`.
inline Tensor identity_like(const Tensor& matrices, const SymInt& order, at::ScalarType dtype) {
  return matrices.new_ones_symint({order}, dtype).diag_embed();
}

// Either may be undefined.
Tensor add_tangents(const Tensor& a, const Tensor& b);

}  // namespace glass::binding
