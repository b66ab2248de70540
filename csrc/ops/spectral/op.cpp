#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <ATen/ops/_linalg_eigh.h>
#include <ATen/ops/_linalg_svd.h>

#include "binding/aten_call.h"
#include "ops/spectral/derivatives.h"
#include "ops/spectral/tasks.h"
#include "ops/spectral/terms.h"

namespace glass::binding {
namespace {

using Driver = std::optional<std::string_view>;

// PyTorch's treatment of a matrix that is not finite depends on the device and the library, so such a call is
// given to it. Like PyTorch, this waits for the GPU.
template <class Redo>
void redo_if_spoilt(Style style, const Tensor& values, Redo redo) {
  if (style == Style::Ours || values.is_meta() || !std::isnan(values.sum().item<double>())) return;
  const AtenCall aten_call;
  redo();
}

// An orthogonal factor of a matrix that has no elements.
void set_to_identity(const Tensor& factor) {
  if (factor.defined() && has_elements(factor)) factor.zero_().diagonal(0, -2, -1).fill_(1);
}

SpectralOperands find_eigenvalues(Style style, const Tensor& A, std::string_view UPLO, bool with_vectors) {
  const Operands checked{{"A", A, kMatrix}};
  const bool upper = UPLO == "U" || UPLO == "u";
  TORCH_CHECK(upper || UPLO == "L" || UPLO == "l", "UPLO is '", UPLO, "', but must be 'L' or 'U'");
  SpectralOperands found{A, {}, new_result(checked.result_shape({checked.check_square("A")}), A), {}, upper};
  if (with_vectors) found.left = new_result(A.sym_sizes(), A, order_of(style));
  if (!has_elements(A)) return found;
  run_task(SpectralTask::Eigh, found);
  redo_if_spoilt(style, found.values, [&] {
    const auto [values, vectors] = at::_linalg_eigh(A, UPLO, with_vectors);
    found.values.copy_(values);
    if (with_vectors) found.left.copy_(vectors);
  });
  return found;
}

template <Style kStyle>
std::tuple<Tensor, Tensor> eigh_kernel(const Tensor& A, std::string_view UPLO) {
  SpectralOperands found = find_eigenvalues(kStyle, A, UPLO, /*with_vectors=*/true);
  return {std::move(found.values), std::move(found.left)};
}

template <Style kStyle>
Tensor eigvalsh_kernel(const Tensor& A, std::string_view UPLO) {
  return find_eigenvalues(kStyle, A, UPLO, /*with_vectors=*/false).values;
}

// `full_matrices` is empty if only the values are wanted.
std::tuple<Tensor, Tensor, Tensor> find_singular_values(Style style, const Tensor& A,
                                                        std::optional<bool> full_matrices, Driver driver) {
  const Operands checked{{"A", A, kMatrix}};
  TORCH_CHECK(!driver || driver == "gesvd" || driver == "gesvdj" || driver == "gesvda", "driver is '",
              *driver, "', but must be None, 'gesvd', 'gesvdj' or 'gesvda'");
  const SymInt m = A.sym_size(-2), n = A.sym_size(-1), k = m.min(n);
  Tensor U, S = new_result(checked.result_shape({k}), A), Vh;
  if (full_matrices) {
    U = new_result(checked.result_shape({m, *full_matrices ? m : k}), A, order_of(style));
    // It is V that cuSOLVER leaves column-major.
    Vh = new_result(checked.result_shape({*full_matrices ? n : k, n}), A,
                    goes_to_cusolver(A) ? ResultOrder::RowMajor : order_of(style));
  }
  if (!has_elements(A)) {
    set_to_identity(U);
    set_to_identity(Vh);
    return {U, S, Vh};
  }
  const bool is_wide = m < n;
  SpectralOperands operands{A, is_wide ? Vh : U, S, is_wide ? U : Vh, is_wide, is_wide, !is_wide};
  operands.driver = driver.value_or(operands.driver);
  run_task(SpectralTask::Svd, operands);
  redo_if_spoilt(style, S, [&] {
    const auto [left, values, right] =
        at::_linalg_svd(A, full_matrices == true, full_matrices.has_value(), driver);
    S.copy_(values);
    if (!full_matrices) return;
    U.copy_(left);
    Vh.copy_(right);
  });
  return {std::move(U), std::move(S), std::move(Vh)};
}

template <Style kStyle>
std::tuple<Tensor, Tensor, Tensor> svd_kernel(const Tensor& A, bool full_matrices, Driver driver) {
  return find_singular_values(kStyle, A, full_matrices, driver);
}

template <Style kStyle>
Tensor svdvals_kernel(const Tensor& A, Driver driver) {
  return std::get<1>(find_singular_values(kStyle, A, std::nullopt, driver));
}

// `complete` is empty if only R is wanted.
SpectralOperands find_qr(Style style, const Tensor& A, std::optional<bool> complete) {
  const Operands checked{{"A", A, kMatrix}};
  const SymInt m = A.sym_size(-2), n = A.sym_size(-1), k = complete == true ? m : m.min(n);
  SpectralOperands found{A, {}, {}, new_result(checked.result_shape({k, n}), A, order_of(style))};
  if (complete.has_value()) found.left = new_result(checked.result_shape({m, k}), A, order_of(style));
  if (has_elements(A)) {
    run_task(SpectralTask::Qr, found);
  } else {
    set_to_identity(found.left);
  }
  return found;
}

template <Style kStyle>
std::tuple<Tensor, Tensor> qr_kernel(const Tensor& A, bool complete) {
  SpectralOperands found = find_qr(kStyle, A, complete);
  return {std::move(found.left), std::move(found.right)};
}

template <Style kStyle>
Tensor qr_triangle_kernel(const Tensor& A) {
  return find_qr(kStyle, A, std::nullopt).right;
}

// The empty Q of mode "r" has no batch, so it cannot be a result of a batched operator.
std::tuple<Tensor, Tensor> qr_composite(const Tensor& A, std::string_view mode) {
  static const Dispatched with_q("glass::_qr"), triangle("glass::_qr_triangle");
  TORCH_CHECK(mode == "reduced" || mode == "complete" || mode == "r", "mode is '", mode,
              "', but must be 'reduced', 'complete' or 'r'");
  if (mode == "r") {
    const Tensor R = triangle(A);
    return {R.new_empty({0}), R};
  }
  const Results results = with_q.results(A, mode == "complete");
  return {results[0], results[1]};
}

std::tuple<Tensor, Tensor> polar_kernel(const Tensor& A) {
  const Operands checked{{"A", A, kMatrix}};
  const SymInt n = A.sym_size(-1);
  TORCH_CHECK(A.sym_size(-2).sym_ge(n).expect_true(__FILE__, __LINE__), "A has shape ", A.sym_sizes(),
              ", but must be square or tall; for A = H @ U, transpose the results of polar(A.mT)");
  SpectralOperands found{A, new_result(A.sym_sizes(), A), {}, new_result(checked.result_shape({n, n}), A)};
  if (has_elements(A)) run_task(SpectralTask::Polar, found);
  return {std::move(found.left), std::move(found.right)};
}

// The skew X that solves H @ X + X @ H = C - C.mT, for a symmetric H.
Tensor solve_skew_kernel(const Tensor& H, const Tensor& C) {
  using namespace spectral;
  const Operands checked{{"H", H, kMatrix}, {"C", C, kMatrix}};
  const SymInt order = checked.check_square("H");
  for (const int64_t dim : {-2, -1}) checked.check_size("C", dim, order, "order", "H");
  Tensor X = new_result(checked.result_shape({order, order}), H);
  if (!has_elements(X)) return X;
  const auto [values, V] = eigh_kernel<Style::Ours>(widened(H), "L");
  const Tensor turn = minus_transpose(times(V.mT(), times(widened(C), V)));
  const Tensor inner = quotient(turn, sums_of(values), turn.eq(0));
  return X.copy_(times(times(V, inner), V.mT()));
}

template <Style kStyle>
Operator declare_eigh(Operator op) {
  return op.operand("A", kMatrix, /*gradient_reads=*/{"eigenvalues", "eigenvectors"})
      .derivatives(in_float32<spectral::eigh_vjp<kStyle>>, spectral::eigh_jvp);
}

Operator declare_eigvalsh(Operator op) {
  return op.operand("A", kMatrix, /*gradient_reads=*/{"A"})
      .derivatives(in_float32<spectral::eigvalsh_vjp>, spectral::eigvalsh_jvp);
}

template <Style kStyle>
Operator declare_svd(Operator op) {
  return op.operand("A", kMatrix, /*gradient_reads=*/{"U", "S", "Vh"})
      .derivatives(in_float32<spectral::svd_vjp<kStyle>>, spectral::svd_jvp);
}

Operator declare_svdvals(Operator op) {
  return op.operand("A", kMatrix, /*gradient_reads=*/{"A"})
      .derivatives(in_float32<spectral::svdvals_vjp>, spectral::svdvals_jvp);
}

Operator declare_qr(Operator op) {
  return op.operand("A", kMatrix, /*gradient_reads=*/{"Q", "R"})
      .derivatives(in_float32<spectral::qr_vjp>, spectral::qr_jvp);
}

Operator declare_qr_triangle(Operator op) {
  return op.operand("A", kMatrix, /*gradient_reads=*/{"A"})
      .derivatives(in_float32<spectral::qr_triangle_vjp>, spectral::qr_triangle_jvp);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(glass, library) {
  const std::vector<at::Tag> waits{at::Tag::cudagraph_unsafe};
  constexpr Autocast kFloat32 = Autocast::Float32;

  declare_eigh<Style::Ours>({library,
                             "eigh(Tensor A, str UPLO='L') -> (Tensor eigenvalues, Tensor eigenvectors)",
                             eigh_kernel<Style::Ours>})
      .recomputes_in_16_bits()
      .autocast(kFloat32);
  declare_eigvalsh({library, "eigvalsh(Tensor A, str UPLO='L') -> Tensor", eigvalsh_kernel<Style::Ours>})
      .autocast(kFloat32);

  declare_svd<Style::Ours>(
      {library,
       "svd(Tensor A, bool full_matrices=True, *, str? driver=None) -> (Tensor U, Tensor S, Tensor Vh)",
       svd_kernel<Style::Ours>})
      .recomputes_in_16_bits()
      .autocast(kFloat32);
  declare_svdvals({library, "svdvals(Tensor A, *, str? driver=None) -> Tensor", svdvals_kernel<Style::Ours>})
      .autocast(kFloat32);

  Operator::composite(library, "qr(Tensor A, str mode='reduced') -> (Tensor Q, Tensor R)", qr_composite);
  declare_qr({library, "_qr(Tensor A, *, bool complete) -> (Tensor Q, Tensor R)", qr_kernel<Style::Ours>})
      .recomputes_in_16_bits()
      .autocast(kFloat32);
  declare_qr_triangle({library, "_qr_triangle(Tensor A) -> Tensor", qr_triangle_kernel<Style::Ours>})
      .autocast(kFloat32);

  Operator(library, "polar(Tensor A) -> (Tensor U, Tensor H)", polar_kernel)
      .operand("A", kMatrix, /*gradient_reads=*/{"U", "H"})
      .derivatives(in_float32<spectral::polar_vjp>, spectral::polar_jvp)
      .recomputes_in_16_bits()
      .autocast(kFloat32);
  Operator(library, "_solve_skew(Tensor H, Tensor C) -> Tensor", solve_skew_kernel)
      .operand("H", kMatrix, /*gradient_reads=*/{"H", kResult})
      .operand("C", kMatrix, /*gradient_reads=*/{"H"})
      .derivatives(spectral::solve_skew_vjp, spectral::solve_skew_jvp);

  declare_eigh<Style::Torch>(
      {library, "_eigh_as_torch(Tensor A, str UPLO) -> (Tensor eigenvalues, Tensor eigenvectors)",
       eigh_kernel<Style::Torch>, waits});
  declare_eigvalsh(
      {library, "_eigvalsh_as_torch(Tensor A, str UPLO) -> Tensor", eigvalsh_kernel<Style::Torch>, waits});
  declare_svd<Style::Torch>(
      {library,
       "_svd_as_torch(Tensor A, bool full_matrices, *, str? driver=None) -> (Tensor U, Tensor S, Tensor Vh)",
       svd_kernel<Style::Torch>, waits});
  declare_svdvals({library, "_svdvals_as_torch(Tensor A, *, str? driver=None) -> Tensor",
                   svdvals_kernel<Style::Torch>, waits});
  declare_qr(
      {library, "_qr_as_torch(Tensor A, *, bool complete) -> (Tensor Q, Tensor R)", qr_kernel<Style::Torch>});
  declare_qr_triangle(
      {library, "_qr_triangle_as_torch(Tensor A) -> Tensor", qr_triangle_kernel<Style::Torch>});
}

}  // namespace glass::binding
