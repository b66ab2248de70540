#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/lu/op.h"

#include "binding/failures.h"
#include "binding/operator.h"
#include "binding/rules.h"
#include "ops/lu/derivatives.h"
#include "ops/lu/tasks.h"

namespace glass::binding {
namespace {

LuOperands operands_in(Style style, const Tensor& A) {
  LuOperands operands{A, {}, {}, {}, {}, {}, {}};
  operands.spreads_nan = style == Style::Ours;
  return operands;
}

SymIntArrayRef batch_of(const Tensor& matrices) { return batch_shape(matrices.sym_sizes(), kMatrix); }

// A matrix of order 0 has no pivot that is zero.
void run_or_clear_info(LuTask task, const LuOperands& operands) {
  if (has_elements(operands.out)) return run_task(task, operands);
  if (has_elements(operands.info)) operands.info.zero_();
}

void check_none_singular(const Tensor& info, const char* alternative) {
  if (const auto failure = first_failure(info)) {
    TORCH_CHECK_LINALG(false, failure->item, " is singular: pivot ", failure->info,
                       " of its LU factorisation is zero. ", alternative, " reports this without raising");
  }
}

template <Style kStyle>
std::tuple<Tensor, Tensor, Tensor> lu_factor_ex_kernel(const Tensor& A, bool pivot, bool check_errors) {
  const Operands checked{{"A", A, kMatrix}};
  LuOperands operands = operands_in(kStyle, A);
  operands.out = new_result(A.sym_sizes(), A, order_of(kStyle));
  operands.pivots = new_integers(checked.result_shape({A.sym_size(-2).min(A.sym_size(-1))}), A);
  operands.info = new_integers(batch_of(A), A);
  operands.pivoting = pivot;
  run_or_clear_info(LuTask::Factor, operands);
  if (check_errors) check_none_singular(operands.info, "lu_factor_ex");
  return {std::move(operands.out), std::move(operands.pivots), std::move(operands.info)};
}

std::tuple<Tensor, Tensor> lu_factor_kernel(const Tensor& A, bool pivot) {
  auto [LU, pivots, info] = lu_factor_ex_kernel<Style::Ours>(A, pivot, /*check_errors=*/true);
  return {std::move(LU), std::move(pivots)};
}

template <Style kStyle>
std::tuple<Tensor, Tensor> inv_ex_kernel(const Tensor& A, bool check_errors) {
  Operands{{"A", A, kMatrix}}.check_square("A");
  LuOperands operands = operands_in(kStyle, A);
  operands.out = new_result(A.sym_sizes(), A, order_of(kStyle));
  operands.info = new_integers(batch_of(A), A);
  run_or_clear_info(LuTask::Invert, operands);
  if (check_errors) check_none_singular(operands.info, "inv_ex");
  return {std::move(operands.out), std::move(operands.info)};
}

Tensor inv_kernel(const Tensor& A) {
  return std::get<0>(inv_ex_kernel<Style::Ours>(A, /*check_errors=*/true));
}

// Gives `operands` its `scalar`, and its `sign` if it is the logarithm that is wanted.
void find_determinant(LuOperands& operands, bool as_logarithm) {
  const Tensor& A = operands.A;
  operands.scalar = new_result(batch_of(A), A);
  if (as_logarithm) operands.sign = new_result(batch_of(A), A);
  if (has_elements(A)) return run_task(LuTask::Factor, operands);
  if (!has_elements(operands.scalar)) return;
  operands.scalar.fill_(as_logarithm ? 0 : 1);
  if (as_logarithm) operands.sign.fill_(1);
}

LuOperands determinant_of(const Tensor& A, bool as_logarithm) {
  Operands{{"A", A, kMatrix}}.check_square("A");
  LuOperands operands = operands_in(Style::Ours, A);
  find_determinant(operands, as_logarithm);
  return operands;
}

Tensor det_kernel(const Tensor& A) { return determinant_of(A, /*as_logarithm=*/false).scalar; }

std::tuple<Tensor, Tensor> slogdet_kernel(const Tensor& A) {
  LuOperands operands = determinant_of(A, /*as_logarithm=*/true);
  return {std::move(operands.sign), std::move(operands.scalar)};
}

// PyTorch's derivatives take the factors too. Without `as_logarithm`, the sign is empty.
std::tuple<Tensor, Tensor, Tensor, Tensor> det_as_torch_kernel(const Tensor& A, bool as_logarithm) {
  const Operands checked{{"A", A, kMatrix}};
  LuOperands operands = operands_in(Style::Torch, A);
  operands.pivots = new_integers(checked.result_shape({checked.check_square("A")}), A);
  operands.out = new_result(A.sym_sizes(), A, ResultOrder::ColumnMajor);
  find_determinant(operands, as_logarithm);
  return {as_logarithm ? operands.sign : new_result({0}, A), operands.scalar, operands.out, operands.pivots};
}

// The result of a solve whose operands are `checked`. X @ A = B is solved as A.mT @ X.mT = B.mT.
LuOperands prepare_solve(Style style, const Operands& checked, const char* name, const Tensor& A,
                         const Tensor& B, bool left) {
  checked.check_size("B", left ? -2 : -1, checked.check_square(name), "order", name);
  LuOperands operands = operands_in(style, A);
  operands.B = B;
  operands.out = new_result(checked.result_shape({B.sym_size(-2), B.sym_size(-1)}), A,
                            left ? order_of(style) : ResultOrder::RowMajor);
  operands.transposes_A = operands.transposes_B = operands.transposes_out = !left;
  return operands;
}

// B holds matrices, and `info` has the result's batch.
template <Style kStyle>
std::tuple<Tensor, Tensor> solve_matrices_ex_kernel(const Tensor& A, const Tensor& B, bool left) {
  LuOperands operands = prepare_solve(kStyle, {{"A", A, kMatrix}, {"B", B, kMatrix}}, "A", A, B, left);
  operands.info = new_integers(batch_of(operands.out), A);
  if (has_elements(A) && has_elements(operands.info) && !has_elements(B)) {
    operands.info.copy_(std::get<2>(lu_factor_ex_kernel<kStyle>(A, /*pivot=*/true, /*check_errors=*/false)));
  } else {
    run_or_clear_info(LuTask::Solve, operands);
  }
  return {std::move(operands.out), std::move(operands.info)};
}

Tensor solve_matrices_kernel(const Tensor& A, const Tensor& B, bool left) {
  auto [X, info] = solve_matrices_ex_kernel<Style::Ours>(A, B, left);
  check_none_singular(info, "solve_ex");
  return std::move(X);
}

// PyTorch's reading: B holds vectors if it has one dimension, or the shape of A without its last.
bool holds_vectors(const Tensor& A, const Tensor& B, bool left) {
  TORCH_CHECK(B.dim() > 0, "B has shape [], but must have at least 1 dimension");
  const auto is_equal = [](const SymInt& a, const SymInt& b) { return TORCH_GUARD_OR_FALSE(a.sym_eq(b)); };
  const bool are_vectors =
      B.dim() == 1 || (B.dim() == A.dim() - 1 && std::equal(B.sym_sizes().begin(), B.sym_sizes().end(),
                                                            A.sym_sizes().begin(), is_equal));
  TORCH_CHECK(left || !are_vectors, "B has shape ", B.sym_sizes(),
              " and so holds vectors, which need left=True; for X @ A = B use B.unsqueeze(-2)");
  return are_vectors;
}

// These two see the shapes that the caller sees, also under vmap, before any batch dimension is added.
Tensor solve_composite(const Tensor& A, const Tensor& B, bool left) {
  static const Dispatched op("glass::_solve");
  return holds_vectors(A, B, left) ? op(A, B.unsqueeze(-1), left).squeeze(-1) : op(A, B, left);
}

std::tuple<Tensor, Tensor> solve_ex_composite(const Tensor& A, const Tensor& B, bool left,
                                              bool check_errors) {
  static const Dispatched solve("glass::_solve_ex");
  if (check_errors) return {solve_composite(A, B, left), A.new_zeros_symint(batch_of(A), at::kInt)};
  const bool are_vectors = holds_vectors(A, B, left);
  const Results results = solve.results(A, are_vectors ? B.unsqueeze(-1) : B, left);
  // `info` has the batch of A, not that of the result.
  const bool is_broadcast = results[0].dim() > A.dim() || is_summed_to(A.sym_sizes(), results[0], kMatrix);
  return {are_vectors ? results[0].squeeze(-1) : results[0],
          is_broadcast ? lu_info(transposed_if(!left, A.detach())) : results[1]};
}

template <Style kStyle>
Tensor lu_solve_kernel(const Tensor& LU, const Tensor& pivots, const Tensor& B, bool left, bool adjoint) {
  const Operands checked{
      {"LU", LU, kMatrix}, {"pivots", pivots, kVector, nullptr, /*holds_int32=*/true}, {"B", B, kMatrix}};
  checked.check_size("pivots", -1, checked.check_square("LU"), "order", "LU");
  LuOperands operands = prepare_solve(kStyle, checked, "LU", LU, B, left);
  operands.pivots = pivots;
  operands.transposes_A = adjoint == left;
  if (has_elements(operands.out))
    run_task(operands.transposes_A ? LuTask::SolveTransposed : LuTask::SolveFactored, operands);
  return std::move(operands.out);
}

template <Style kStyle>
Tensor cholesky_inverse_kernel(const Tensor& L, bool upper) {
  Operands{{"L", L, kMatrix}}.check_square("L");
  LuOperands operands = operands_in(kStyle, L);
  operands.out = new_result(L.sym_sizes(), L, order_of(kStyle));
  operands.transposes_A = upper;
  if (has_elements(L)) run_task(LuTask::InvertCholesky, operands);
  return std::move(operands.out);
}

Tensor sandwich_kernel(const Tensor& X, const Tensor& M) {
  const Operands checked{{"X", X, kMatrix}, {"M", M, kMatrix}};
  const SymInt order = checked.check_square("X");
  for (const int64_t dim : {-2, -1}) checked.check_size("M", dim, order, "order", "X");
  const LuOperands operands{X, M, new_result(checked.result_shape({order, order}), X), {}, {}, {}, {}};
  if (has_elements(operands.out)) run_task(LuTask::Sandwich, operands);
  return operands.out;
}

Tensor det_gradient_kernel(const Tensor& A, const OptionalTensor& weight, bool of_logarithm) {
  const Operands checked{{"A", A, kMatrix}, {"weight", or_undefined(weight), kScalar}};
  const SymInt order = checked.check_square("A");
  LuOperands operands{
      A, {}, new_result(checked.result_shape({order, order}), A), {}, {}, or_undefined(weight), {}};
  operands.transposes_out = true;
  if (has_elements(operands.out)) run_task(of_logarithm ? LuTask::Invert : LuTask::Adjugate, operands);
  return std::move(operands.out);
}

Operator declare_lu_factor(Operator op) {
  return op.operand("A", kMatrix, /*gradient_reads=*/{kResult, "pivots"})
      .derivatives(in_float32<lu::lu_factor_vjp>, lu::lu_factor_jvp);
}

Operator declare_inv(Operator op) {
  return op.operand("A", kMatrix, /*gradient_reads=*/{kResult}).derivatives(lu::inv_vjp, lu::inv_jvp);
}

Operator declare_solve(Operator op) {
  return op.operand("A", kMatrix, /*gradient_reads=*/{"A", kResult})
      .operand("B", kMatrix, /*gradient_reads=*/{"A"})
      .derivatives(in_float32<lu::solve_vjp>, lu::solve_jvp);
}

Operator declare_lu_solve(Operator op) {
  return op.operand("LU", kMatrix, /*gradient_reads=*/{"LU", "pivots", kResult})
      .operand("pivots", kVector)
      .operand("B", kMatrix, /*gradient_reads=*/{"LU", "pivots"})
      .derivatives(in_float32<lu::lu_solve_vjp>, lu::lu_solve_jvp);
}

}  // namespace

Tensor solve_unchecked(const Tensor& A, const Tensor& B, bool left) {
  static const Dispatched op("glass::_solve_ex");
  return op(A, B, left);
}

Tensor lu_info(const Tensor& A) {
  static const Dispatched op("glass::lu_factor_ex");
  return op.results(A, /*pivot=*/true, /*check_errors=*/false)[2];
}

TORCH_LIBRARY_FRAGMENT(glass, library) {
  const std::vector<at::Tag> waits{at::Tag::cudagraph_unsafe};
  constexpr Autocast kFloat32 = Autocast::Float32;

  declare_lu_factor({library, "lu_factor(Tensor A, *, bool pivot=True) -> (Tensor LU, Tensor pivots)",
                     lu_factor_kernel, waits})
      .autocast(kFloat32);
  declare_lu_factor({library,
                     "lu_factor_ex(Tensor A, *, bool pivot=True, bool check_errors=False) -> (Tensor LU, "
                     "Tensor pivots, Tensor info)",
                     lu_factor_ex_kernel<Style::Ours>})
      .autocast(kFloat32);
  declare_lu_solve(
      {library,
       "lu_solve(Tensor LU, Tensor pivots, Tensor B, *, bool left=True, bool adjoint=False) -> Tensor",
       lu_solve_kernel<Style::Ours>})
      .autocast(kFloat32);

  declare_inv({library, "inv(Tensor A) -> Tensor", inv_kernel, waits}).autocast(kFloat32);
  declare_inv({library, "inv_ex(Tensor A, *, bool check_errors=False) -> (Tensor inverse, Tensor info)",
               inv_ex_kernel<Style::Ours>})
      .autocast(kFloat32);

  Operator::composite(library, "solve(Tensor A, Tensor B, *, bool left=True) -> Tensor", solve_composite);
  Operator::composite(library,
                      "solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False) -> (Tensor "
                      "result, Tensor info)",
                      solve_ex_composite);
  declare_solve({library, "_solve(Tensor A, Tensor B, *, bool left) -> Tensor", solve_matrices_kernel, waits})
      .autocast(kFloat32);
  declare_solve({library, "_solve_ex(Tensor A, Tensor B, *, bool left) -> (Tensor, Tensor)",
                 solve_matrices_ex_kernel<Style::Ours>})
      .autocast(kFloat32);

  Operator(library, "det(Tensor A) -> Tensor", det_kernel)
      .operand("A", kMatrix, /*gradient_reads=*/{"A"})
      .derivatives(lu::det_vjp, lu::det_jvp)
      .autocast(kFloat32);
  Operator(library, "slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet)", slogdet_kernel)
      .operand("A", kMatrix, /*gradient_reads=*/{"A"})
      .derivatives(lu::slogdet_vjp, lu::slogdet_jvp)
      .autocast(kFloat32);
  Operator(library, "cholesky_inverse(Tensor L, bool upper=False) -> Tensor",
           cholesky_inverse_kernel<Style::Ours>)
      .operand("L", kMatrix, /*gradient_reads=*/{"L", kResult})
      .derivatives(in_float32<lu::cholesky_inverse_vjp>, lu::cholesky_inverse_jvp)
      .autocast(kFloat32);

  Operator(library, "_sandwich(Tensor X, Tensor M) -> Tensor", sandwich_kernel)
      .operand("X", kMatrix, /*gradient_reads=*/{"X", "M"})
      .operand("M", kMatrix, /*gradient_reads=*/{"X"})
      .derivatives(in_float32<lu::sandwich_vjp>, lu::sandwich_jvp);
  Operator(library, "_det_gradient(Tensor A, Tensor? weight, *, bool of_logarithm) -> Tensor",
           det_gradient_kernel)
      .operand("A", kMatrix, /*gradient_reads=*/{"A", "weight"})
      .operand("weight", kScalar, /*gradient_reads=*/{"A"})
      .derivatives(in_float32<lu::det_gradient_vjp>, lu::det_gradient_jvp);

  declare_lu_factor({library,
                     "_lu_factor_ex_as_torch(Tensor A, *, bool pivot=True, bool check_errors=False) -> "
                     "(Tensor LU, Tensor pivots, Tensor info)",
                     lu_factor_ex_kernel<Style::Torch>});
  declare_lu_solve(
      {library,
       "_lu_solve_as_torch(Tensor LU, Tensor pivots, Tensor B, *, bool left, bool adjoint) -> Tensor",
       lu_solve_kernel<Style::Torch>});
  declare_inv({library, "_inv_ex_as_torch(Tensor A, *, bool check_errors=False) -> (Tensor, Tensor)",
               inv_ex_kernel<Style::Torch>});
  declare_solve({library, "_solve_ex_as_torch(Tensor A, Tensor B, *, bool left) -> (Tensor, Tensor)",
                 solve_matrices_ex_kernel<Style::Torch>});
  // These two are called only below autograd.
  Operator(library, "_det_as_torch(Tensor A, *, bool as_logarithm) -> (Tensor, Tensor, Tensor, Tensor)",
           det_as_torch_kernel);
  Operator(library, "_cholesky_inverse_as_torch(Tensor L, *, bool upper) -> Tensor",
           cholesky_inverse_kernel<Style::Torch>);
}

}  // namespace glass::binding
