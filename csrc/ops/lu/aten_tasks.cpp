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

#include <cmath>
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
// only as a dense matrix, so a large batch goes in parts. A CPU's parts fit its cache. A GPU's may be as
// large as the matrices in `like`, because each part costs several launches.
Tensor source_rows(const Tensor& pivots, const Tensor& like) {
  constexpr int64_t kFewestElements = 1 << 18;
  const int64_t n = pivots.size(-1);
  const int64_t elements = std::max({pivots.numel(), like.is_cpu() ? 0 : like.numel(), kFewestElements});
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

// Two factors reach further than one.
Tensor times_power_of_two(const Tensor& tensor, const Tensor& exponent) {
  const Tensor whole = exponent.clamp(-2046, 2046), half = whole.mul(0.5).floor_();
  return tensor.mul(half.exp2()).mul_(whole.sub(half).exp2_());
}

// mantissa * 2 ** exponent, in float64, so that no partial product leaves the range.
struct Determinant {
  explicit Determinant(const Factors& factors) {
    const Tensor& pivots = factors.pivots;
    const Tensor diagonal = factors.diagonal().to(at::kDouble);
    const Tensor is_in_place = pivots.eq(at::arange(1, pivots.size(-1) + 1, pivots.options()));
    // Each term gives up the power of two that keeps the product so far near 1.
    const Tensor logarithms = diagonal.abs().log2_().nan_to_num_(0, 0, 0),
                 so_far = logarithms.cumsum(-1).round_();
    const Tensor taken = so_far.diff(1, -1, so_far.slice(-1, 0, 1).mul(0));
    mantissa = times_power_of_two(diagonal.where(is_in_place, diagonal.neg()), taken.neg()).prod(-1);
    exponent = so_far.select(-1, -1);
  }

  // sign() of NaN is 0.
  Tensor sign() const { return mantissa.where(mantissa.isnan(), mantissa.sign()); }
  Tensor log_magnitude() const { return mantissa.abs().log_().add_(exponent, std::log(2.0)); }
  Tensor value() const { return times_power_of_two(mantissa, exponent); }

  Tensor mantissa, exponent;
};

// LAPACK may subtract a pivot's terms one at a time, and in a determinant all of those roundings add up. So
// each pivot is found again, with its terms summed first. One that would change its sign, or is zero, stays
// as it is.
void refine_pivots(const Factors& factors, const Tensor& A) {
  const Tensor pivots = factors.diagonal();
  const Tensor terms = factors.LU.mul(factors.LU.mT()).tril_(-1).sum(-1);
  const Tensor refined = A.gather(-2, source_rows(factors.pivots, A).mT()).squeeze(-2).sub_(terms);
  pivots.copy_(refined.where(refined.mul(pivots.sign()).nan_to_num_(0, 0, 0).gt(0), pivots));
}

// After a zero pivot, cuSOLVER and MAGMA leave factors that are not the matrix's, and no solve can use one.
// So such items are moved by about one of float64's rounding errors, and factored again.
Factors invertible_factors(const Tensor& A) {
  constexpr double kEpsilon = std::numeric_limits<double>::epsilon(), kTiny = 1e-150;
  const int64_t n = A.size(-1);
  auto [LU, pivots, info] = at::linalg_lu_factor_ex(A);
  if (A.is_cpu() && !info.any().item<bool>()) return {LU, pivots};
  const Tensor noise = at::arange(1, n * n + 1, A.options()).square_().sin_().view({n, n});
  const Tensor moved = A.abs().mul_(2 * kEpsilon).add_(kTiny).mul_(noise).add_(A);
  std::tie(LU, pivots, info) = at::linalg_lu_factor_ex(moved.where(as_matrices(info.ne(0)), A));
  // The last pivot may still cancel by chance.
  LU.diagonal(0, -2, -1).masked_fill_(LU.diagonal(0, -2, -1).eq(0), kTiny);
  return {LU, pivots};
}

// Half of the determinant's exponent goes into the solve, because the inverse alone may be out of range.
Tensor adjugate(const Factors& factors) {
  const Determinant det(factors);
  const Tensor half = as_matrices(det.exponent.mul(0.5).round_().clamp_(-1000, 1000));
  const Tensor B = at::eye(factors.LU.size(-1), factors.LU.options()).mul(half.exp2());
  const Tensor X =
      solve(factors, B, factors.LU.sizes(), /*transposed=*/false).mul_(as_matrices(det.mantissa));
  return times_power_of_two(X, as_matrices(det.exponent).sub(half));
}

void write_factorisation(const Factors& factors, const Tensor& poison, const LuOperands& given) {
  if (given.out.defined()) {
    transposed_if(given.transposes_out, given.out).copy_(factors.LU.add_(poison));
    given.pivots.copy_(factors.pivots);
  }
  if (!given.scalar.defined()) return;
  Determinant det(factors);
  det.mantissa = det.mantissa.add(poison.squeeze(-1).squeeze(-1));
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
  if (task == LuTask::Adjugate) {
    factors = invertible_factors(A.to(at::kDouble));
  } else if (factors_first(task)) {
    Tensor info;
    std::tie(factors.LU, factors.pivots, info) = at::linalg_lu_factor_ex(A, given.pivoting);
    if (given.info.defined()) given.info.copy_(info.masked_fill_(poison.isnan().squeeze(-1).squeeze(-1), 0));
  } else {
    check_pivots(given.pivots);
  }
  // This keeps in range whatever cuSOLVER chooses from a column of NaN.
  factors.pivots = factors.pivots.clamp(1, A.size(-2)).contiguous();
  if (task == LuTask::Adjugate || (task == LuTask::Factor && given.scalar.defined()))
    refine_pivots(factors, A.to(factors.LU.dtype()));
  if (task == LuTask::Factor) return write_factorisation(factors, poison, given);

  const Tensor out = transposed_if(given.transposes_out, given.out);
  Tensor X;
  if (reads_B(task)) {
    const Tensor B = operand(given.B, given.transposes_B);
    X = solve(factors, B, out.sizes(), task == LuTask::SolveTransposed);
    if (given.spreads_nan) X.add_(poison_of(B, {-2}));
  } else if (task == LuTask::Invert) {
    X = solve(factors, at::eye(A.size(-1), A.options()), out.sizes(), /*transposed=*/false);
  } else {
    X = adjugate(factors);
  }
  if (given.spreads_nan) X.add_(poison);
  out.copy_(given.scalar.defined() ? X.mul(as_matrices(given.scalar)) : X);
}

}  // namespace glass::binding
