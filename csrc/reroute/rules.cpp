#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "reroute/rules.h"

#include <ATen/ExpandUtils.h>
#include <ATen/SavedTensorHooks.h>
#include <ATen/TensorUtils.h>
#include <ATen/ops/_linalg_check_errors.h>

#include "ops/product/problem.h"
#include "reroute/support.h"

namespace glass::reroute::rules {
namespace {

using binding::OptionalTensor;

Tensor glass_matmul(const Tensor& A, const Tensor& B, const OptionalTensor& C = {}, const Scalar& alpha = 1,
                    const Scalar& beta = 1) {
  static const Ours<Tensor, const Tensor&, const Tensor&, const OptionalTensor&, const Scalar&, const Scalar&>
      op("glass::matmul");
  return op(A, B, C, alpha, beta);
}

// The checks of mm, whose operands have `rank` 2, and of bmm, whose operands have 3.
bool is_product(const Candidate& call, const Tensor& A, const Tensor& B, int64_t rank) {
  return call.has_plain_operands() && call.require(A.dim() == rank && B.dim() == rank &&
                                                       batch_of(A) == batch_of(B) && A.size(-1) == B.size(-2),
                                                   kInvalid);
}

Shape shape_of_product(const Tensor& A, const Tensor& B) {
  return product_shape(c10::multiply_integers(batch_of(A)), A.size(-2), A.size(-1), B.size(-1));
}

std::optional<Tensor> product(const char* function, int64_t rank, const Tensor& A, const Tensor& B) {
  const Candidate call(function, {&A, &B});
  if (!is_product(call, A, B, rank) || !call.accept(shape_of_product(A, B))) return {};
  return glass_matmul(A, B);
}

// With an alpha of 0 a BLAS does not read the factors, and ours may. A scalar that overflows is an error.
bool are_ordinary(const Scalar& alpha, const Scalar& beta) {
  const auto is_ordinary = [](const Scalar& value) {
    constexpr double kLargestHalf = 65504;
    return !value.isComplex() && !value.isBoolean() && !value.isSymbolic() &&
           std::abs(value.toDouble()) <= kLargestHalf;
  };
  return is_ordinary(alpha) && is_ordinary(beta) && alpha.toFloat() != 0 &&
         (beta.toFloat() != 0 || beta.toDouble() == 0);
}

std::optional<Tensor> product_with_addend(const char* function, int64_t rank, const Tensor& C,
                                          const Tensor& A, const Tensor& B, const Scalar& beta,
                                          const Scalar& alpha) {
  const Candidate call(function, {&C, &A, &B});
  if (!is_product(call, A, B, rank)) return {};
  c10::DimVector sizes(A.sizes());
  sizes.back() = B.size(-1);
  if (!call.require(at::is_expandable_to(C.sizes(), sizes), kInvalid) ||
      !call.require(A.size(-1) <= kMaxMatmulExtent, "glass has no kernel for a long sum with an addend") ||
      !call.require(are_ordinary(alpha, beta),
                    "alpha is 0, or alpha or beta is not a real number in range") ||
      !call.accept(shape_of_product(A, B)))
    return {};
  // Our addend broadcasts only along the batch.
  return glass_matmul(A, B, C.sizes() == c10::IntArrayRef(sizes) ? C : C.expand(sizes), alpha, beta);
}

bool accept_solve(const Candidate& call, const Tensor& A, const Tensor& B, bool left) {
  if (!has_solver_operands(call, A)) return false;
  const std::optional<c10::DimVector> batch = broadcast_batch(A, B);
  return call.require(batch && B.size(left ? -2 : -1) == A.size(-1), kInvalid) &&
         call.accept(solve_shape(c10::multiply_integers(*batch), A.size(-1), B.size(left ? -1 : -2)));
}

// Tracers, dispatch modes and torch.func all add a key, and expect to see PyTorch's own operators.
bool is_observed() {
  const c10::DispatchKeySet included = c10::impl::tls_local_dispatch_key_set().included_;
  return (included | c10::default_included_set) != c10::default_included_set;
}

// Whether autograd would see a difference between our derivative and PyTorch's.
bool needs_pytorchs_graph(const Tensor& A, const Tensor& B) {
  // A checkpoint pairs the tensors that two runs saved by their order, and only one run may be rerouted.
  if (!at::SavedTensorDefaultHooks::get_tls_state().stack.empty()) return true;
  // PyTorch may fold a batch that meets a single matrix into one mm, whose gradients have other strides.
  return std::min(A.dim(), B.dim()) == kMatrix || (A.dim() == 3 && B.dim() == 3 && A.size(0) != B.size(0));
}

// PyTorch flattens the broadcast batch, and saves that view or copy for backward. A program may then replace
// the operand's .data, or if it was copied overwrite it. So we save a view or a copy too, but not expanded.
Tensor saved_as_pytorch_would(const Tensor& operand, c10::IntArrayRef batch) {
  if (batch.size() <= 1) return operand.alias();
  const int64_t rows = operand.size(-2), cols = operand.size(-1);
  c10::DimVector expanded(batch);
  expanded.append({rows, cols});
  const auto [sizes, strides] =
      at::inferExpandGeometry_dimvector(operand.sizes(), operand.strides(), expanded);
  const c10::DimVector flat{c10::multiply_integers(batch), rows, cols};
  return at::detail::computeStride(sizes, strides, flat) ? operand.alias() : operand.clone();
}

}  // namespace

std::optional<Tensor> mv(const Tensor& A, const Tensor& x) {
  const Candidate call("mv", {&A, &x});
  if (!call.has_plain_operands() ||
      !call.require(A.dim() == kMatrix && x.dim() == 1 && A.size(1) == x.size(0), kInvalid) ||
      !call.accept(product_shape(1, A.size(0), A.size(1), 1)))
    return {};
  static const Ours<Tensor, const Tensor&, const Tensor&, const OptionalTensor&, const Scalar&, const Scalar&,
                    bool>
      op("glass::gemv");
  return op(A, x, {}, /*alpha=*/1, /*beta=*/1, /*transpose=*/false);
}

std::optional<Tensor> mm(const Tensor& A, const Tensor& B) { return product("mm", 2, A, B); }

std::optional<Tensor> bmm(const Tensor& A, const Tensor& B) { return product("bmm", 3, A, B); }

std::optional<Tensor> addmm(const Tensor& C, const Tensor& A, const Tensor& B, const Scalar& beta,
                            const Scalar& alpha) {
  return product_with_addend("addmm", 2, C, A, B, beta, alpha);
}

std::optional<Tensor> baddbmm(const Tensor& C, const Tensor& A, const Tensor& B, const Scalar& beta,
                              const Scalar& alpha) {
  return product_with_addend("baddbmm", 3, C, A, B, beta, alpha);
}

std::optional<Tensor> solve_triangular(const Tensor& A, const Tensor& B, bool upper, bool left,
                                       bool unitriangular) {
  if (!accept_solve({"linalg.solve_triangular", {&A, &B}}, A, B, left)) return {};
  static const Ours<Tensor, const Tensor&, const Tensor&, bool, bool, bool, bool> op("glass::_trsm_as_torch");
  return op(A, B, upper, /*transpose=*/false, unitriangular, left);
}

std::optional<Tensor> cholesky_solve(const Tensor& B, const Tensor& L, bool upper) {
  if (!accept_solve({"cholesky_solve", {&B, &L}}, L, B, /*left=*/true)) return {};
  static const Ours<Tensor, const Tensor&, const Tensor&, bool> op("glass::_cholesky_solve_as_torch");
  return op(B, L, upper);
}

std::optional<std::tuple<Tensor, Tensor>> cholesky_ex(const Tensor& A, bool upper, bool check_errors) {
  const Candidate call("linalg.cholesky_ex", {&A});
  if (!has_solver_operands(call, A) ||
      !call.accept(factorisation_shape(c10::multiply_integers(batch_of(A)), A.size(-1))))
    return {};
  static const Ours<std::tuple<Tensor, Tensor>, const Tensor&, bool> op("glass::_cholesky_ex_as_torch");
  std::tuple<Tensor, Tensor> results = op(A, upper);
  if (check_errors) at::_linalg_check_errors(std::get<1>(results), "linalg.cholesky_ex", A.dim() == kMatrix);
  return results;
}

std::optional<Tensor> matmul(const Tensor& A, const Tensor& B) {
  if (std::max(A.dim(), B.dim()) <= kMatrix) return {};
  const Candidate call("matmul", {&A, &B}, Candidate::Refusal::Provisional);
  if (!call.has_plain_operands() || is_observed()) return {};
  const std::optional<c10::DimVector> batch = broadcast_batch(A, B);
  const bool is_recorded = c10::GradMode::is_enabled() && (A.requires_grad() || B.requires_grad());
  if (!batch || A.size(-1) != B.size(-2) || (is_recorded && needs_pytorchs_graph(A, B))) return {};

  // To compete with, PyTorch makes one tall product of a batch times a single matrix.
  const int64_t items = c10::multiply_integers(*batch), folded = B.dim() == kMatrix ? items : 1;
  if (!call.accept(product_shape(items / folded, folded * A.size(-2), A.size(-1), B.size(-1)))) return {};
  if (!is_recorded) return glass_matmul(A, B);
  return glass_matmul(B.requires_grad() ? saved_as_pytorch_would(A, *batch) : A,
                      A.requires_grad() ? saved_as_pytorch_would(B, *batch) : B);
}

}  // namespace glass::reroute::rules
