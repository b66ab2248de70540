// The rules for PyTorch's general solves. Its derivatives use the factors that its private operators return,
// so these return the very factors that it would.
#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <ATen/ops/_linalg_check_errors.h>
#include <torch/version.h>

#include "reroute/rules.h"
#include "reroute/support.h"

namespace glass::reroute::rules {
namespace {

using binding::transposed_if;

bool accept_matrices(const Candidate& call, const Tensor& A) {
  return has_solver_operands(call, A) &&
         call.accept(lu_shape(c10::multiply_integers(batch_of(A)), A.size(-1)));
}

bool accept_systems(const Candidate& call, const Tensor& A, const Tensor& B, bool left) {
  const std::optional<c10::DimVector> batch = broadcast_batch(A, B);
  return call.require(batch && B.size(left ? -2 : -1) == A.size(-1), kInvalid) &&
         call.accept(lu_shape(c10::multiply_integers(*batch), A.size(-1)));
}

std::tuple<Tensor, Tensor, Tensor> factor(const Tensor& A) {
  static const Ours<std::tuple<Tensor, Tensor, Tensor>, const Tensor&, bool, bool> op(
      "glass::_lu_factor_ex_as_torch");
  return op(A, /*pivot=*/true, /*check_errors=*/false);
}

Tensor solve_factored(const Tensor& LU, const Tensor& pivots, const Tensor& B, bool left, bool adjoint) {
  static const Ours<Tensor, const Tensor&, const Tensor&, const Tensor&, bool, bool> op(
      "glass::_lu_solve_as_torch");
  return op(LU, pivots, B, left, adjoint);
}

// The sign, the determinant or its logarithm, the factors and the pivots. PyTorch factors the transpose of a
// contiguous matrix, which saves it a copy.
std::optional<std::tuple<Tensor, Tensor, Tensor, Tensor>> determinant(const char* function, const Tensor& A,
                                                                      bool as_logarithm) {
  if (!accept_matrices({function, {&A}}, A)) return {};
  static const Ours<std::tuple<Tensor, Tensor, Tensor, Tensor>, const Tensor&, bool> op(
      "glass::_det_as_torch");
  return unless_compiling_fails([&] { return op(transposed_if(A.is_contiguous(), A), as_logarithm); });
}

}  // namespace

std::optional<std::tuple<Tensor, Tensor, Tensor>> lu_factor_ex(const Tensor& A, bool pivot,
                                                               bool check_errors) {
  const Candidate call("linalg.lu_factor_ex", {&A});
  if (!has_solver_operands(call, A) || !call.require(pivot, "it has pivot=False") ||
      !accept_matrices(call, A))
    return {};
  auto results = unless_compiling_fails([&] { return factor(A); });
  if (results && check_errors)
    at::_linalg_check_errors(std::get<2>(*results), "torch.linalg.lu_factor_ex", A.dim() == kMatrix);
  return results;
}

std::optional<Tensor> lu_solve(const Tensor& LU, const Tensor& pivots, const Tensor& B, bool left,
                               bool adjoint) {
  const Candidate call("linalg.lu_solve", {&LU, &B});
  if (!has_solver_operands(call, LU)) return {};
  const bool are_pivots = is_dense(pivots) && pivots.scalar_type() == at::kInt &&
                          pivots.device() == LU.device() &&
                          pivots.sizes() == LU.sizes().slice(0, LU.dim() - 1);
  if (!call.require(are_pivots, kInvalid) || !accept_systems(call, LU, B, left)) return {};
  try {
    return unless_compiling_fails([&] { return solve_factored(LU, pivots, B, left, adjoint); });
  } catch (const c10::IndexError&) {
    return {};  // PyTorch has its own error for a pivot that is out of range
  }
}

std::optional<std::tuple<Tensor, Tensor>> inv_ex(const Tensor& A, bool check_errors) {
  if (!accept_matrices({"linalg.inv_ex", {&A}}, A)) return {};
  static const Ours<std::tuple<Tensor, Tensor>, const Tensor&, bool> op("glass::_inv_ex_as_torch");
  auto results = unless_compiling_fails([&] { return op(A, /*check_errors=*/false); });
  if (results && check_errors)
    at::_linalg_check_errors(std::get<1>(*results), "linalg.inv_ex", A.dim() == kMatrix);
  return results;
}

std::optional<std::tuple<Tensor, Tensor, Tensor, Tensor>> solve_ex(const Tensor& A, const Tensor& B,
                                                                   bool left, bool check_errors) {
  const Candidate call("linalg.solve_ex", {&A, &B});
  if (!has_solver_operands(call, A)) return {};
  const bool are_vectors = B.dim() == 1 || B.sizes() == A.sizes().slice(0, A.dim() - 1);
  const Tensor columns = are_vectors ? B.unsqueeze(-1) : B;
  if (!call.require(left || !are_vectors, kInvalid) || !accept_systems(call, A, columns, left)) return {};
  return unless_compiling_fails([&] {
    // PyTorch 2.10 factors the transpose of a contiguous matrix here too.
    const bool transposes = TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 11 && A.is_contiguous();
    auto [LU, pivots, info] = factor(transposed_if(transposes, A));
    if (check_errors) at::_linalg_check_errors(info, "torch.linalg.solve_ex", A.dim() == kMatrix);
    Tensor X = solve_factored(LU, pivots, columns, left, /*adjoint=*/transposes);
    if (are_vectors) X = X.squeeze(-1);
    // PyTorch lays out even a batch of vectors as a column-major matrix.
    if (are_vectors && X.dim() >= kMatrix)
      X = binding::new_result(X.sym_sizes(), X, binding::ResultOrder::ColumnMajor).copy_(X);
    return std::tuple(std::move(X), std::move(LU), std::move(pivots), std::move(info));
  });
}

std::optional<std::tuple<Tensor, Tensor, Tensor>> det(const Tensor& A) {
  const auto results = determinant("linalg.det", A, /*as_logarithm=*/false);
  if (!results) return {};
  const auto& [sign, value, LU, pivots] = *results;
  return {{value, LU, pivots}};
}

std::optional<std::tuple<Tensor, Tensor, Tensor, Tensor>> slogdet(const Tensor& A) {
  return determinant("linalg.slogdet", A, /*as_logarithm=*/true);
}

std::optional<Tensor> cholesky_inverse(const Tensor& L, bool upper) {
  const Candidate call("cholesky_inverse", {&L});
  // On the CPU, PyTorch raises for a zero on the diagonal.
  if (!has_solver_operands(call, L) ||
      !call.require(!L.is_cpu() || L.diagonal(0, -2, -1).all().item<bool>(), "the factor is singular") ||
      !accept_matrices(call, L))
    return {};
  static const Ours<Tensor, const Tensor&, bool> op("glass::_cholesky_inverse_as_torch");
  return unless_compiling_fails([&] { return op(L, upper); });
}

}  // namespace glass::reroute::rules
