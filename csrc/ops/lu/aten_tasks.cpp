// Large or rectangular matrices are factored by ATen. What follows from the factors is made to keep the
// promises of our own kernels: NaN spreads, no partial product overflows, and a singular matrix has an
// adjugate.
#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <ATen/Context.h>
#include <ATen/ops/_assert_async.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/linalg_lu_factor_ex.h>
#include <ATen/ops/lu_unpack.h>

#include <limits>

#include "binding/aten_call.h"
#include "binding/matrices.h"
#include "ops/lu/tasks.h"
#include "ops/triangular/apply.h"

namespace glass::binding {
namespace {

// NaN where any element along `dims` is not finite, and else 0.
Tensor poison_of(const Tensor& tensor, c10::IntArrayRef dims) {
  return tensor.mul(0).sum(dims, /*keepdim=*/true);
}

struct Factors {
  Tensor LU, pivots;

  Tensor diagonal() const { return LU.diagonal(0, -2, -1); }
};

void check_pivots(const Tensor& pivots) {
  const int64_t order = pivots.size(-1);
  const Tensor are_valid = pivots.ge(1).logical_and_(pivots.le(order)).all();
  if (!pivots.is_cpu()) return at::_assert_async(are_valid, "glass_torch: pivot out of range");
  TORCH_CHECK_INDEX(are_valid.item<bool>(), "each of the pivots must be from 1 to ", order);
}

// For each row of the factors, the row of the matrix that it came from, as a column. ATen gives a permutation
// only as a dense matrix, so a large batch goes in parts.
Tensor source_rows(const Tensor& pivots, const Tensor& like) {
  constexpr int64_t kFewestElements = 1 << 18;
  const int64_t n = pivots.size(-1), elements = std::max(pivots.numel(), kFewestElements);
  std::vector<Tensor> parts = pivots.view({-1, n}).split(ceil_div(elements, n * n));
  for (Tensor& part : parts) {
    const Tensor unread = like.new_empty({}).expand({part.size(0), n, n});
    part = std::get<0>(at::lu_unpack(unread, part, /*unpack_data=*/false)).argmax(-2);
  }
  return at::cat(parts).view_as(pivots).unsqueeze(-1);
}

// By our triangular solves, which do not copy factors that many items share. `LU` may be transposed.
Tensor solve(const Factors& factors, const Tensor& B, c10::IntArrayRef shape, bool transposed) {
  const Tensor sources = source_rows(factors.pivots, factors.LU).expand(shape);
  Tensor X = transposed ? at::empty(shape, B.options()).copy_(B) : B.expand(shape).gather(-2, sources);
  const Matrices LU(factors.LU, kMatrix), solution = Matrices::to_write(X, kMatrix);
  solve_triangle(LU, transposed ? Triangle::Lower : Triangle::StrictLower, solution, solution);
  solve_triangle(LU, transposed ? Triangle::StrictUpper : Triangle::Upper, solution, solution);
  return transposed ? at::empty(shape, B.options()).scatter_(-2, sources, X) : X;
}

struct Determinant {
  explicit Determinant(const Factors& factors) {
    const Tensor& pivots = factors.pivots;
    const Tensor diagonal = factors.diagonal().to(at::kDouble);
    terms = diagonal.where(pivots.eq(at::arange(1, pivots.size(-1) + 1, pivots.options())), diagonal.neg());
  }

  // sign() of NaN is 0, which the sum of zeros mends.
  Tensor sign() const { return terms.sign().prod(-1).add_(terms.clamp(-1, 1).mul_(0).sum(-1)); }
  Tensor log_magnitude() const { return terms.abs().log_().sum(-1); }

  // The logarithms are less accurate, and serve only if a partial product could leave the range.
  Tensor value() const {
    constexpr double kLargestLogarithm = 700;
    const Tensor is_safe = terms.abs().log_().abs_().sum(-1).lt(kLargestLogarithm);
    return terms.prod(-1).where(is_safe, log_magnitude().exp_().mul_(sign()));
  }

  Tensor terms;  // whose product it is, in float64
};

// A pivot that is zero is replaced by one far below the rounding errors of the others.
Tensor adjugate(const Factors& factors, const Tensor& identity) {
  const double epsilon = factors.LU.scalar_type() == at::kDouble ? std::numeric_limits<double>::epsilon()
                                                                 : std::numeric_limits<float>::epsilon();
  const Factors wide{factors.LU.to(at::kDouble, /*non_blocking=*/false, /*copy=*/true), factors.pivots};
  const Tensor diagonal = wide.diagonal(), largest = diagonal.abs().amax(-1, /*keepdim=*/true);
  diagonal.copy_(diagonal.where(diagonal.ne(0), largest.clamp_min(1e-150).mul_(epsilon * epsilon)));
  const Tensor det = as_matrices(Determinant(wide).value());
  // Many such pivots make the determinant underflow, and the inverse may then overflow.
  return solve(wide, identity.to(at::kDouble), wide.LU.sizes(), /*transposed=*/false)
      .mul_(det)
      .masked_fill_(det.eq(0), 0);
}

// After a zero pivot, cuSOLVER and MAGMA leave factors that are not the matrix's. So the items that had one
// are moved by about one of float64's rounding errors and are factored again.
Factors factor_singular_items_again(const Tensor& A, const Tensor& info) {
  constexpr double kRelative = 2 * std::numeric_limits<double>::epsilon(), kAbsolute = 1e-150;
  const int64_t n = A.size(-1);
  const Tensor wide = A.to(at::kDouble);
  const Tensor noise = at::arange(1, n * n + 1, wide.options()).square_().sin_().view({n, n});
  const Tensor moved = wide.abs().mul_(kRelative).add_(kAbsolute).mul_(noise).add_(wide);
  auto [LU, pivots, unused] = at::linalg_lu_factor_ex(moved.where(as_matrices(info.ne(0)), wide));
  return {std::move(LU), std::move(pivots)};
}

void write_factorisation(const Factors& factors, const Tensor& poison, const LuOperands& given) {
  if (given.out.defined()) {
    transposed_if(given.transposes_out, given.out).copy_(factors.LU.add_(poison));
    given.pivots.copy_(factors.pivots);
  }
  if (!given.scalar.defined()) return;
  Determinant det(factors);
  det.terms = det.terms.add(poison.squeeze(-1));
  given.scalar.copy_(given.sign.defined() ? det.log_magnitude() : det.value());
  if (given.sign.defined()) given.sign.copy_(det.sign());
}

}  // namespace

void run_task_with_aten(LuTask task, const LuOperands& given) {
  const AtenCall aten_call;
  const at::NoTF32Guard no_tf32;
  const auto operand = [](const Tensor& tensor, bool transposes) {
    return Matrices(tensor, kMatrix).transposed_if(transposes).distinct().to(compute_type(tensor));
  };
  const Tensor A = operand(given.A, given.transposes_A);
  const Tensor poison = given.spreads_nan ? poison_of(A, {-2, -1}) : A.new_zeros({1, 1});

  Factors factors{A, given.pivots};
  if (factors_first(task)) {
    Tensor info;
    std::tie(factors.LU, factors.pivots, info) = at::linalg_lu_factor_ex(A, given.pivoting);
    if (task == LuTask::Adjugate && !A.is_cpu()) factors = factor_singular_items_again(A, info);
    if (given.info.defined()) given.info.copy_(info.masked_fill_(poison.isnan().squeeze(-1).squeeze(-1), 0));
  } else {
    check_pivots(given.pivots);
  }
  // This keeps in range whatever cuSOLVER chooses from a column of NaN.
  factors.pivots = factors.pivots.clamp(1, A.size(-2)).contiguous();
  if (task == LuTask::Factor) return write_factorisation(factors, poison, given);

  const Tensor out = transposed_if(given.transposes_out, given.out);
  const Tensor B = reads_B(task) ? operand(given.B, given.transposes_B) : at::eye(A.size(-1), A.options());
  Tensor X = task == LuTask::Adjugate ? adjugate(factors, B)
                                      : solve(factors, B, out.sizes(), task == LuTask::SolveTransposed);
  if (given.spreads_nan) X.add_(poison).add_(poison_of(B, {-2}));
  out.copy_(given.scalar.defined() ? X.mul(as_matrices(given.scalar)) : X);
}

}  // namespace glass::binding
