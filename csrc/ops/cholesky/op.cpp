#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linalg_cholesky_ex.h>
#include <torch/version.h>

#include <limits>

#include "binding/aten_call.h"
#include "binding/failures.h"
#include "binding/launch.h"
#include "binding/operator.h"
#include "binding/rules.h"
#include "ops/cholesky/gradients.h"
#include "ops/cholesky/select.h"
#include "ops/product/op.h"
#include "ops/transpose/op.h"
#include "ops/triangular/apply.h"
#include "ops/triangular/op.h"

namespace glass::binding {
namespace {

Tensor new_info(const Tensor& A) { return new_integers(batch_shape(A.sym_sizes(), kMatrix), A); }

// The lower factor, in the compute dtype, and `info`.
std::tuple<Tensor, Tensor> factor_with_aten(const Matrices& A) {
  const AtenCall aten_call;
  const at::NoTF32Guard no_tf32;
  const Tensor wide = A.distinct().to(compute_type(*A.tensor));
  if (!uses_cuda_backend(A.device())) return at::linalg_cholesky_ex(wide);

  // cuSOLVER works in place on a column-major copy, which ATen would take twice as long to make.
  Tensor L = new_result(wide.sym_sizes(), wide, ResultOrder::ColumnMajor), info = new_info(wide);
  const Matrices factor = Matrices::to_write(L, kMatrix), orders = Matrices::to_write(info, kScalar);
  copy_to_contiguous(Matrices(wide, kMatrix).transposed_if(true), factor.transposed_if(true));
  at::linalg_cholesky_ex_out(L, info, L);
  NanPivotsProblem problem{factor.dtype(), {}, factor.view, orders.view};
  launch(problem, A.device(), BatchAxes({&factor, &orders}), {&problem.L, &problem.info});
  return {std::move(L), std::move(info)};
}

void launch_factor(const Matrices& A, const Matrices& L, const Matrices& info,
                   c10::function_ref<void()> with_aten) {
  CholeskyProblem problem{A.dtype(), {}, A.view, L.view, info.view};
  launch(problem, A.device(), BatchAxes({&A, &L, &info}), {&problem.A, &problem.L, &problem.info}, with_aten);
}

void factor(const Matrices& A, const Matrices& L, const Matrices& info) {
  launch_factor(A, L, info, [&] {
    const auto [distinct_L, distinct_info] = factor_with_aten(A);
    // ATen's factor is column-major, and its own copy slow to change that.
    if (L.view.is_row_major() && distinct_L.dtype() == L.tensor->dtype()) {
      copy_to_contiguous(Matrices(distinct_L, kMatrix), L);
    } else {
      L.distinct().copy_(distinct_L);
    }
    info.tensor->copy_(distinct_info);
  });
}

// The same results as factor_with_aten, by whichever route is faster.
std::tuple<Tensor, Tensor> factor_widened(const Matrices& A) {
  const Tensor wide = A.distinct().to(compute_type(*A.tensor));
  const Matrices source(wide, kMatrix);
  Tensor L = at::empty(wide.sizes(), wide.options()), info = new_info(wide);
  launch_factor(source, Matrices::to_write(L, kMatrix), Matrices::to_write(info, kScalar), [&] {
    L.reset();
    std::tie(L, info) = factor_with_aten(source);
  });
  return {std::move(L), std::move(info)};
}

// Two triangular solves, with 16-bit operands widened so that the result is rounded once.
void solve_large(const Matrices& A, bool factored, const Tensor& B, const Tensor& result) {
  const at::ScalarType dtype = compute_type(B);
  const auto [L, info] = factored ? std::tuple(A.distinct().to(dtype), Tensor()) : factor_widened(A);
  const Tensor work = result.scalar_type() == dtype ? result : at::empty(result.sizes(), L.options());
  work.copy_(B);
  const Matrices lower(L, kMatrix);
  const Matrices X = Matrices::to_write(work, kMatrix);
  solve_triangle(lower, Triangle::Lower, X, X);
  solve_triangle(lower.transposed_if(true), Triangle::Upper, X, X);
  // Looking at `info` first would stall a GPU.
  if (!factored && (!info.is_cpu() || info.any().item<bool>())) {
    work.masked_fill_(as_matrices(info.ne(0)), std::numeric_limits<double>::quiet_NaN());
  }
  result.copy_(work);
}

struct SolveArguments {
  const char* matrix_name;
  const Tensor &matrix, &B;
  bool factored, upper;

  SymDimVector result_shape() const {
    const Operands operands{{matrix_name, matrix, kMatrix}, {"B", B, kMatrix}};
    operands.check_size("B", -2, operands.check_square(matrix_name), "order", matrix_name);
    return operands.result_shape({B.sym_size(-2), B.sym_size(-1)});
  }

  void compute(const Tensor& result) const {
    const Matrices A = Matrices(matrix, kMatrix).transposed_if(upper);
    const Matrices in(B, kMatrix);
    const Matrices out = Matrices::to_write(result, kMatrix);
    CholeskySolveProblem problem{A.dtype(), {}, A.view, in.view, out.view, factored};
    launch(problem, A.device(), BatchAxes({&A, &in, &out}), {&problem.A, &problem.B, &problem.out},
           [&] { solve_large(A, factored, B, result); });
  }
};

template <ResultOrder kOrder>
std::tuple<Tensor, Tensor> cholesky_ex_kernel(const Tensor& A, bool upper) {
  Operands{{"A", A, kMatrix}}.check_square("A");
  Tensor L = new_result(A.sym_sizes(), A, kOrder);
  Tensor info = new_info(A);
  if (has_elements(L)) {
    factor(Matrices(A, kMatrix).transposed_if(upper), Matrices::to_write(L, kMatrix).transposed_if(upper),
           Matrices::to_write(info, kScalar));
  } else if (has_elements(info)) {
    info.zero_();
  }
  return {std::move(L), std::move(info)};
}

// Where we leave NaN in a failed factor, LAPACK leaves numbers, and code that masks such items out relies on
// them for a finite gradient.
std::tuple<Tensor, Tensor> cholesky_ex_as_torch_kernel(const Tensor& A, bool upper) {
  auto [L, info] = cholesky_ex_kernel<ResultOrder::ColumnMajor>(A, upper);
  if (!info.is_cpu() || !info.any().item<bool>()) return {std::move(L), std::move(info)};
  const AtenCall aten_call;
  return at::linalg_cholesky_ex(A, upper);
}

Tensor cholesky_kernel(const Tensor& A, bool upper) {
  auto [L, info] = cholesky_ex_kernel<ResultOrder::RowMajor>(A, upper);
  if (const auto failure = first_failure(info)) {
    TORCH_CHECK_LINALG(false, failure->item, " is not positive-definite: its leading minor of order ",
                       failure->info, " is not. cholesky_ex reports this without raising");
  }
  return std::move(L);
}

template <ResultOrder kOrder>
Tensor cholesky_solve_kernel(const Tensor& B, const Tensor& L, bool upper) {
  return compute_new(SolveArguments{"L", L, B, /*factored=*/true, upper}, B, kOrder);
}

Tensor solve_spd_from_triangle_kernel(const Tensor& A, const Tensor& B, bool upper) {
  return compute_new(SolveArguments{"A", A, B, /*factored=*/false, upper}, B);
}

Tensor solve_spd_kernel(const Tensor& A, const Tensor& B) {
  return solve_spd_from_triangle_kernel(A, B, /*upper=*/false);
}

// What the derivatives of a solve take its factor to be.
enum class Factor : uint8_t { Triangular, Whole };

// Before 2.16 PyTorch's take the whole matrix, though its solve too reads one triangle.
constexpr Factor kTorchFactor =
    TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 16 ? Factor::Whole : Factor::Triangular;

template <Factor kFactor>
Tensor solve_factored(const Tensor& B, const Tensor& L, bool upper) {
  static const Dispatched op(kFactor == Factor::Whole ? "glass::_cholesky_solve_as_torch"
                                                      : "glass::cholesky_solve");
  return op(B, L, upper);
}

Tensor solve_spd(const Tensor& A, const Tensor& B, bool upper) {
  static const Dispatched op("glass::_solve_spd");
  return op(A, B, upper);
}

// As in PyTorch, the gradient is symmetric, and a tangent is taken to be.
void cholesky_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  const bool upper = call.flag("upper");
  gradients["A"] = cholesky_gradient(transposed_if(upper, call.result()), transposed_if(upper, grad));
}

Tensor cholesky_jvp(const Call& call, const Derivatives& tangents) {
  const bool upper = call.flag("upper");
  const Tensor L = transposed_if(upper, call.result());
  const Tensor whitened = solve_on_both_sides(L, tangents["A"], /*transpose=*/false);
  const Tensor doubled_below_diagonal = whitened.tril().add(whitened.tril(-1));
  return transposed_if(upper, summed_product(L, doubled_below_diagonal, 0.5, SummedDims(), Triangle::Lower));
}

Triangle factor_triangle(const Call& call, Factor factor) {
  if (factor == Factor::Whole) return Triangle::Full;
  return stored_triangle(call.flag("upper"), /*unitriangular=*/false);
}

template <Factor kFactor>
void cholesky_solve_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  const bool upper = call.flag("upper");
  if (kFactor == Factor::Triangular && gradients.wants("L") &&
      !is_summed_to(call.shape("L"), grad, kMatrix)) {
    const Results both = solve_gradients(transposed_if(upper, call.tensor("L")), call.result(), grad);
    if (gradients.wants("B")) gradients["B"] = both[0];
    gradients["L"] = view_as_shape(transposed_if(upper, both[1]), call.shape("L"));
    return;
  }
  const Tensor grad_B = solve_factored<kFactor>(grad, call.tensor("L"), upper);
  if (gradients.wants("B")) gradients["B"] = grad_B;
  if (!gradients.wants("L")) return;
  const Triangle stored = factor_triangle(call, kFactor);
  const Tensor L = masked(call.tensor("L"), stored);
  const Tensor grad_A = plus_transpose(product_to(call.shape("L"), grad_B, call.result().mT(), -1));
  gradients["L"] = summed_product(upper ? L : grad_A, upper ? grad_A : L, 1, SummedDims(), stored);
}

template <Factor kFactor>
Tensor cholesky_solve_jvp(const Call& call, const Derivatives& tangents) {
  const bool upper = call.flag("upper");
  Tensor residual = tangents["B"];
  if (tangents["L"].defined()) {
    const auto lower = [&](const Tensor& factor) {
      return transposed_if(upper, masked(factor, factor_triangle(call, kFactor)));
    };
    const Tensor dA = plus_transpose(matmul(lower(tangents["L"]), lower(call.tensor("L")).mT(), {}, 1));
    residual = matmul(dA, call.result(), residual, -1);
  }
  return solve_factored<kFactor>(residual, call.tensor("L"), upper);
}

bool reads_upper(const Call& call) { return call.has("upper") && call.flag("upper"); }

void solve_spd_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  // A general solve's rule has A.mT here. The value is the same, but second derivatives would not be.
  const Tensor grad_B = solve_spd(call.tensor("A").mT(), grad, !reads_upper(call));
  if (gradients.wants("A")) gradients["A"] = product_to(call.shape("A"), grad_B, call.result().mT(), -1);
  if (gradients.wants("B")) gradients["B"] = grad_B;
}

Tensor solve_spd_jvp(const Call& call, const Derivatives& tangents) {
  Tensor residual = tangents["B"];
  if (tangents["A"].defined()) residual = matmul(tangents["A"], call.result(), residual, -1);
  return solve_spd(call.tensor("A"), residual, reads_upper(call));
}

Operator declare_factorisation(Operator op) {
  return op.operand("A", kMatrix, /*gradient_reads=*/{kResult}).derivatives(cholesky_vjp, cholesky_jvp);
}

template <Factor kFactor>
Operator declare_factored_solve(Operator op) {
  return op.operand("B", kMatrix, /*gradient_reads=*/{"L"})
      .operand("L", kMatrix, /*gradient_reads=*/{"L", kResult})
      .derivatives(in_float32<cholesky_solve_vjp<kFactor>>, cholesky_solve_jvp<kFactor>);
}

void declare_solve_spd(Operator op) {
  op.operand("A", kMatrix, /*gradient_reads=*/{"A", kResult})
      .operand("B", kMatrix, /*gradient_reads=*/{"A"})
      .derivatives(in_float32<solve_spd_vjp>, solve_spd_jvp)
      .autocast(Autocast::Float32);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(glass, library) {
  declare_factorisation({library,
                         "cholesky(Tensor A, *, bool upper=False) -> Tensor",
                         cholesky_kernel,
                         {at::Tag::cudagraph_unsafe}})
      .autocast(Autocast::Float32);
  declare_factorisation({library, "cholesky_ex(Tensor A, *, bool upper=False) -> (Tensor L, Tensor info)",
                         cholesky_ex_kernel<ResultOrder::RowMajor>})
      .autocast(Autocast::Float32);
  declare_factorisation({library, "_cholesky_ex_as_torch(Tensor A, *, bool upper) -> (Tensor L, Tensor info)",
                         cholesky_ex_as_torch_kernel});

  declare_factored_solve<Factor::Triangular>(
      {library, "cholesky_solve(Tensor B, Tensor L, *, bool upper=False) -> Tensor",
       cholesky_solve_kernel<ResultOrder::RowMajor>})
      .autocast(Autocast::Float32);
  declare_factored_solve<kTorchFactor>(
      {library, "_cholesky_solve_as_torch(Tensor B, Tensor L, *, bool upper) -> Tensor",
       cholesky_solve_kernel<ResultOrder::ColumnMajor>});

  declare_solve_spd({library, "solve_spd(Tensor A, Tensor B) -> Tensor", solve_spd_kernel});
  declare_solve_spd(
      {library, "_solve_spd(Tensor A, Tensor B, *, bool upper) -> Tensor", solve_spd_from_triangle_kernel});
}

}  // namespace glass::binding
