// The terms that the spectral family's derivative rules are written in.
#pragma once

#include <ATen/ops/zeros_like.h>

#include "binding/operator.h"
#include "binding/rules.h"
#include "ops/product/op.h"

namespace glass::binding::spectral {

inline Tensor times(const Tensor& A, const Tensor& B) { return matmul(A, B, {}, 1); }

inline Tensor minus_transpose(const Tensor& M) { return M.sub(M.mT()); }
inline Tensor symmetric_part(const Tensor& M) { return M.add(M.mT()).mul(0.5); }

inline Tensor as_row(const Tensor& vectors) { return vectors.unsqueeze(-2); }
inline Tensor as_column(const Tensor& vectors) { return vectors.unsqueeze(-1); }

// For each pair of values.
inline Tensor gaps_of(const Tensor& values) { return as_row(values).sub(as_column(values)); }
inline Tensor sums_of(const Tensor& values) { return as_row(values).add(as_column(values)); }

// left @ diag(values) @ right
inline Tensor with_values(const Tensor& left, const Tensor& values, const Tensor& right) {
  return times(left.mul(as_row(values)), right);
}

inline Tensor first_columns(const Tensor& M, const SymInt& count) { return M.slice_symint(-1, 0, count); }
inline Tensor later_columns(const Tensor& M, const SymInt& first) { return M.slice_symint(-1, first); }

// True on the diagonal of a square matrix.
inline Tensor diagonal_mask(const Tensor& M) { return identity_like(M, M.sym_size(-1), at::kBool); }

// M, with `values` on its diagonal. For diag_embed, DTensor would gather the whole batch on every device.
inline Tensor with_diagonal(const Tensor& M, const Tensor& values) {
  return as_row(values).where(diagonal_mask(M), M);
}

// For each matrix.
inline Tensor is_zero(const Tensor& matrices) { return matrices.eq(0).all(-1).all(-1); }

inline Tensor or_zeros(const Tensor& grad, const Tensor& result) {
  return grad.defined() ? grad : result.new_zeros_symint(result.sym_sizes());
}

// numerator / denominator, but 0 for a 0 / 0 that `vanishes` marks. Its own derivatives are finite there too.
inline Tensor quotient(const Tensor& numerator, const Tensor& denominator, const Tensor& vanishes) {
  return numerator.div(denominator.add(vanishes.logical_and(denominator.eq(0))));
}

// The columns that a loss does not use, which may be tied. For others, 0 / 0 hides a term that cannot be
// known. So can a gradient that is zero by chance, and in PyTorch's place we keep its NaN for that.
inline Tensor unused_columns(const Tensor& grad, Style style) {
  const Tensor is_unused = grad.eq(0).all(-2);
  return style == Style::Ours ? is_unused : at::zeros_like(is_unused);
}

// The same vectors, but with a derivative of NaN where any of `gaps` is zero. A rule's own use of tied
// vectors often has a gradient of exactly zero, as at a minimum. They would then pass for unused, and a
// second derivative would silently lack their terms.
inline Tensor nondifferentiable_at(const Tensor& gaps, const Tensor& vectors) {
  return vectors.add(as_matrices(gaps.sqrt().sum(-1)).mul(0));
}

// Between neighbours, for values that ascend.
inline Tensor steps_of(const Tensor& values) { return values.slice(-1, 1).sub(values.slice(-1, 0, -1)); }

// The results of the call. One that has not saved two of them has A, and `op` finds them again in float32.
template <class... Options>
Results results_of(const Call& call, const Dispatched& op, const Options&... options) {
  return call.results.size() > 1 && call.result().defined()
             ? call.results
             : op.results(widened(call.tensor("A")), options...);
}

}  // namespace glass::binding::spectral
