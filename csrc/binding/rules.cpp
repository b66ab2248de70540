#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "binding/rules.h"

#include <ATen/ExpandUtils.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <c10/core/GradMode.h>

#include <algorithm>

#include "binding/launch.h"

namespace glass::binding {
namespace {

// `dim` counts from the innermost.
bool broadcasts_along(SymIntArrayRef batch, size_t dim) {
  return dim >= batch.size() || is_one(batch[batch.size() - 1 - dim]);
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

Tensor addend_gradient(const Tensor& grad, double beta, SymIntArrayRef shape) {
  if (beta == 0) return grad.new_zeros_symint(shape);
  return addend_tangent(at::sum_to(grad, shape), beta);
}

Tensor addend_tangent(const Tensor& tangent, double beta) {
  if (!tangent.defined() || beta == 0) return {};
  return beta == 1 ? tangent : tangent.mul(beta);
}

bool is_plain(const Tensor& tensor) {
  const bool is_recorded =
      (tensor.requires_grad() && c10::GradMode::is_enabled()) || tensor._fw_grad(0).defined();
  // Tracing counts as a subclass.
  return !is_recorded && !tensor.is_neg() && !tensor._is_zerotensor() && !at::isTensorSubclassLike(tensor);
}

bool suits_cuda_kernel(const Tensor& grad, const Tensor& first, const Tensor& second, int operand_rank) {
  const auto suits = [&](const Tensor& operand) {
    return is_plain(operand) && operand.scalar_type() == grad.scalar_type() &&
           batch_shape(operand.sym_sizes(), operand_rank) == batch_shape(grad.sym_sizes(), kMatrix);
  };
  return uses_cuda_backend(grad.device()) && is_plain(grad) && grad.numel() > 0 && suits(first) &&
         suits(second);
}

Tensor add_tangents(const Tensor& a, const Tensor& b) {
  if (!a.defined()) return b;
  return b.defined() ? a.add(b) : a;
}

}  // namespace glass::binding
