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
  const Tensor inner = quotient(turn, as_row(values).add(as_column(values)), turn.eq(0));
  return X.copy_(times(times(V, inner), V.mT()));
}

// The rules of these operators read their results.
Operator declare_factors(Operator op, Operator::Names results, VjpOfSeveral vjp, JvpOfSeveral jvp) {
  return op.operand("A", kMatrix, /*gradient_reads=*/results).recomputes_in_16_bits().derivatives(vjp, jvp);
}

// These skip some factors, which their rules find again.
Operator declare_part(Operator op, Vjp vjp, Jvp jvp) {
  return op.operand("A", kMatrix, /*gradient_reads=*/{"A"}).derivatives(vjp, jvp);
}

template <Style kStyle>
void declare_in_style(torch::Library& library) {
  using namespace spectral;
  const auto define = [&](const std::string& name, const char* signature, auto* kernel, bool torch_waits) {
    if (kStyle == Style::Ours)
      return Operator(library, (name + signature).c_str(), kernel).autocast(Autocast::Float32);
    const std::string schema = (name[0] == '_' ? "" : "_") + name + "_as_torch" + signature;
    return Operator(library, schema.c_str(), kernel,
                    std::vector(torch_waits ? 1 : 0, at::Tag::cudagraph_unsafe));
  };
  declare_factors(define("eigh", "(Tensor A, str UPLO='L') -> (Tensor eigenvalues, Tensor eigenvectors)",
                         eigh_kernel<kStyle>, /*torch_waits=*/true),
                  {"eigenvalues", "eigenvectors"}, in_float32<eigh_vjp<kStyle>>, eigh_jvp);
  declare_part(
      define("eigvalsh", "(Tensor A, str UPLO='L') -> Tensor", eigvalsh_kernel<kStyle>, /*torch_waits=*/true),
      in_float32<eigvalsh_vjp>, eigvalsh_jvp);
  declare_factors(
      define("svd",
             "(Tensor A, bool full_matrices=True, *, str? driver=None) -> (Tensor U, Tensor S, Tensor Vh)",
             svd_kernel<kStyle>, /*torch_waits=*/true),
      {"U", "S", "Vh"}, in_float32<svd_vjp<kStyle>>, svd_jvp);
  declare_part(define("svdvals", "(Tensor A, *, str? driver=None) -> Tensor", svdvals_kernel<kStyle>,
                      /*torch_waits=*/true),
               in_float32<svdvals_vjp>, svdvals_jvp);
  declare_factors(define("_qr", "(Tensor A, *, bool complete) -> (Tensor Q, Tensor R)", qr_kernel<kStyle>,
                         /*torch_waits=*/false),
                  {"Q", "R"}, in_float32<qr_vjp>, qr_jvp);
  declare_part(
      define("_qr_triangle", "(Tensor A) -> Tensor", qr_triangle_kernel<kStyle>, /*torch_waits=*/false),
      in_float32<qr_triangle_vjp>, qr_triangle_jvp);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(glass, library) {
  declare_in_style<Style::Ours>(library);
  declare_in_style<Style::Torch>(library);
  Operator::composite(library, "qr(Tensor A, str mode='reduced') -> (Tensor Q, Tensor R)", qr_composite);
  declare_factors({library, "polar(Tensor A) -> (Tensor U, Tensor H)", polar_kernel}, {"U", "H"},
                  in_float32<spectral::polar_vjp>, spectral::polar_jvp)
      .autocast(Autocast::Float32);
  Operator(library, "_solve_skew(Tensor H, Tensor C) -> Tensor", solve_skew_kernel)
      .operand("H", kMatrix, /*gradient_reads=*/{"H", kResult})
      .operand("C", kMatrix, /*gradient_reads=*/{"H"})
      .derivatives(spectral::solve_skew_vjp, spectral::solve_skew_jvp);
}

}  // namespace glass::binding
