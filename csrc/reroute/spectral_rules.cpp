// The rules for PyTorch's eigenvalues, singular values and QR factorisation. Its other spectral functions,
// such as pinv and matrix_rank, call these operators.
#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "reroute/rules.h"
#include "reroute/support.h"

namespace glass::reroute::rules {
namespace {

using Pair = std::tuple<Tensor, Tensor>;
using Triple = std::tuple<Tensor, Tensor, Tensor>;

bool has_rectangles(const Candidate& call, const Tensor& A) {
  return has_factorable_dtype(call, A) && call.require(A.dim() >= kMatrix, kInvalid);
}

bool accept(const Candidate& call, decltype(qr_shape) shape_of, const Tensor& A) {
  return call.accept(shape_of(c10::multiply_integers(batch_of(A)), A.size(-2), A.size(-1)));
}

// A matrix that is not finite may be an error for PyTorch, which then raises it in its own words.
template <class Compute>
auto unless_it_fails(Compute compute) -> std::optional<decltype(compute())> {
  try {
    return unless_compiling_fails(compute);
  } catch (const c10::LinAlgError&) {
    return {};
  }
}

}  // namespace

std::optional<Pair> eigh(const Tensor& A, std::string_view UPLO, bool compute_v) {
  const Candidate call(compute_v ? "linalg.eigh" : "linalg.eigvalsh", {&A});
  if (!has_solver_operands(call, A) || !call.require(UPLO == "L" || UPLO == "U", "UPLO is neither L nor U") ||
      !accept(call, jacobi_shape, A))
    return {};
  static const Ours<Pair, const Tensor&, std::string_view> with_vectors("glass::_eigh_as_torch");
  static const Ours<Tensor, const Tensor&, std::string_view> values("glass::_eigvalsh_as_torch");
  return unless_it_fails(
      [&] { return compute_v ? with_vectors(A, UPLO) : Pair(values(A, UPLO), A.new_empty({0})); });
}

std::optional<Triple> svd(const Tensor& A, bool full_matrices, bool compute_uv,
                          std::optional<std::string_view> driver) {
  const Candidate call(compute_uv ? "linalg.svd" : "linalg.svdvals", {&A});
  if (!has_rectangles(call, A) || !call.require(!driver, "it names a driver") ||
      !accept(call, jacobi_shape, A))
    return {};
  static const Ours<Triple, const Tensor&, bool, decltype(driver)> with_vectors("glass::_svd_as_torch");
  static const Ours<Tensor, const Tensor&, decltype(driver)> values("glass::_svdvals_as_torch");
  return unless_it_fails([&] {
    return compute_uv ? with_vectors(A, full_matrices, driver)
                      : Triple(A.new_empty({0}), values(A, driver), A.new_empty({0}));
  });
}

std::optional<Pair> qr(const Tensor& A, std::string_view mode) {
  const Candidate call("linalg.qr", {&A});
  if (!has_rectangles(call, A) ||
      !call.require(mode == "reduced" || mode == "complete" || mode == "r", "the mode is unknown") ||
      !accept(call, qr_shape, A))
    return {};
  static const Ours<Pair, const Tensor&, bool> with_q("glass::_qr_as_torch");
  static const Ours<Tensor, const Tensor&> triangle("glass::_qr_triangle_as_torch");
  return unless_compiling_fails(
      [&] { return mode == "r" ? Pair(A.new_empty({0}), triangle(A)) : with_q(A, mode == "complete"); });
}

}  // namespace glass::reroute::rules
