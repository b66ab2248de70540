#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "binding/rules.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <c10/core/GradMode.h>

#include <algorithm>

#include "binding/matrices.h"
#include "binding/operator.h"

namespace glass::binding {
namespace {

// `dim` counts from the innermost.
bool broadcasts_along(SymIntArrayRef batch, size_t dim) {
  return dim >= batch.size() || is_one(batch[batch.size() - 1 - dim]);
}

bool is_constant(const Scalar& number, double value) {
  return !number.isSymbolic() && number.toDouble() == value;
}

// A 16-bit sum stays in float32, because scaling it may bring it back into range.
Tensor sum_unrounded(const Tensor& grad, SymIntArrayRef shape) {
  const int64_t leading = grad.dim() - static_cast<int64_t>(shape.size());
  c10::DimVector summed;
  for (int64_t dim = 0; dim < grad.dim(); ++dim) {
    if (dim < leading || (is_one(shape[dim - leading]) && !is_one(grad.sym_size(dim)))) summed.push_back(dim);
  }
  return summed.empty() ? grad : view_as_shape(grad.sum(summed, /*keepdim=*/true, compute_type(grad)), shape);
}

// beta * source, but zero if beta is. It is an operator so that a graph can decide that as it runs.
Tensor scale(const Tensor& source, const Scalar& beta) {
  if (!beta.isSymbolic() && !is_constant(beta, 0)) return is_constant(beta, 1) ? source : source.mul(beta);
  static const Dispatched op("glass::_scale");
  return op(source, beta);
}

Tensor scale_kernel(const Tensor& source, const Scalar& beta) {
  const double factor = real_number("beta", beta);
  Tensor result = new_result(source.sym_sizes(), source);
  if (!has_elements(result)) return result;
  return factor == 0 ? result.zero_() : result.copy_(source).mul_(factor);
}

void scale_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  gradients["source"] = scale(grad, call.number("beta"));
}

Tensor scale_jvp(const Call& call, const Derivatives& tangents) {
  return scale(tangents["source"], call.number("beta"));
}

}  // namespace

SummedDims dims_to_sum(SymIntArrayRef target, SymIntArrayRef first, SymIntArrayRef second) {
  SummedDims summed;
  for (size_t dim = 0; dim < std::max(first.size(), second.size()); ++dim) {
    const bool product_has_it = !broadcasts_along(first, dim) || !broadcasts_along(second, dim);
    if (product_has_it && broadcasts_along(target, dim)) summed.insert(static_cast<int64_t>(dim));
  }
  return summed;
}

Tensor view_as_shape(Tensor product, SymIntArrayRef shape) {
  while (product.sym_sizes().size() > shape.size()) product = product.squeeze(0);
  const SymIntArrayRef sizes = product.sym_sizes();
  const auto is_known_equal = [](const SymInt& a, const SymInt& b) {
    return TORCH_STATICALLY_KNOWN_TRUE(a.sym_eq(b));
  };
  const bool has_shape = std::equal(sizes.begin(), sizes.end(), shape.begin(), shape.end(), is_known_equal);
  return has_shape ? product : product.expand_symint(shape);
}

Tensor addend_gradient(const Tensor& grad, const Scalar& beta, SymIntArrayRef shape) {
  const bool is_recorded = c10::GradMode::is_enabled() && grad.requires_grad();
  if (is_constant(beta, 0) && !is_recorded) return grad.new_zeros_symint(shape);
  return scale(sum_unrounded(grad, shape), beta);
}

Tensor addend_tangent(const Tensor& tangent, const Scalar& beta) {
  return !tangent.defined() || is_constant(beta, 0) ? Tensor() : scale(tangent, beta);
}

Tensor widened(const Tensor& tensor) {
  if (!tensor.defined() || !at::isReducedFloatingType(tensor.scalar_type())) return tensor;
  // The gradient of a slice would go to the first item alone.
  if (!is_plain(tensor)) return tensor.to(at::kFloat);
  Tensor distinct = tensor;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.stride(dim) == 0) distinct = distinct.slice(dim, 0, 1);
  }
  return distinct.to(at::kFloat).expand_as(tensor);
}

Call widened(Call call) {
  for (c10::IValue& argument : call.arguments) {
    if (argument.isTensor()) argument = widened(argument.toTensor());
  }
  for (Tensor& result : call.results) result = widened(result);
  return call;
}

bool is_summed_to(SymIntArrayRef shape, const Tensor& grad, int core_rank) {
  const SymIntArrayRef batch = batch_shape(grad.sym_sizes(), core_rank);
  return !dims_to_sum(batch_shape(shape, core_rank), batch, batch).empty();
}

bool is_plain(const Tensor& tensor) {
  const bool is_recorded =
      (tensor.requires_grad() && c10::GradMode::is_enabled()) || tensor._fw_grad(0).defined();
  // Tracing counts as a subclass, and so does the meta device.
  const bool is_wrapped = at::isTensorSubclassLike(tensor) && dry_run_on(tensor.device()) == nullptr;
  return !is_recorded && !tensor.is_neg() && !tensor._is_zerotensor() && !is_wrapped;
}

Tensor add_tangents(const Tensor& a, const Tensor& b) {
  if (!a.defined()) return b;
  return b.defined() ? a.add(b) : a;
}

TORCH_LIBRARY_FRAGMENT(glass, library) {
  Operator(library, "_scale(Tensor source, *, Scalar beta) -> Tensor", scale_kernel)
      .operand("source", kScalar)
      .derivatives(scale_vjp, scale_jvp);
}

}  // namespace glass::binding
