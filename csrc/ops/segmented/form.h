// Every segmented product, and every derivative of one, is a partial derivative of the trilinear form
//
//     alpha * sum over k of y_k . op(A_k) @ x_k
//
// Given two of A, x and y, an adjoint computes the derivative by the third. Its own derivatives are adjoints.
#pragma once

#include "binding/checks.h"
#include "binding/declaration.h"
#include "ops/segmented/segments.h"

namespace glass::binding {

// Exactly one is undefined: the one to differentiate by.
struct FormOperands {
  Tensor A, x, y;
};

struct Form {
  Addressing addressing;
  Index a_index, x_index, y_index;
  Scalar alpha = 1;
  bool transpose = false;
  BlockLayout layout = {};  // of A_k, under Addressing::Offsets

  // From the arguments of gemv_indexed or of an adjoint, which have the same names.
  static Form of(Addressing addressing, const Tensor& a_index, const Tensor& x_index, const Tensor& y_index,
                 const Scalar& alpha, bool transpose, const BlockLayout& layout = {});
  static Form of(const Call& call);

  // The adjoint, through the dispatcher, summed over the batch down to `shape`.
  Tensor adjoint(const FormOperands& operands, SymIntArrayRef shape) const;

  // Writes the adjoint, plus `start` if that is defined, into a real tensor.
  void compute(const FormOperands& operands, int64_t segments, const Tensor& start, const Tensor& result,
               SummedDims summed = {}) const;

  // For the rules of an operator that computes the derivative by y.
  void product_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) const;
  Tensor product_jvp(const Call& call, const Derivatives& tangents) const;
};

// Checks the lists that are given, and returns their common length.
std::optional<SymInt> count_segments(const Operands& operands, std::initializer_list<const Index*> indices);

}  // namespace glass::binding
