#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/lu/tasks.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/eye.h>

#include "binding/launch.h"
#include "binding/matrices.h"
#include "binding/rules.h"
#include "ops/cholesky/op.h"
#include "ops/lu/select.h"
#include "ops/product/op.h"

namespace glass::binding {
namespace {

void solve_with_shared_factors(const LuOperands& given) {
  const Tensor A = Matrices(given.A, kMatrix).distinct().to(compute_type(given.A));
  const c10::IntArrayRef sizes = A.sizes();
  const Tensor LU = at::empty(sizes, A.options());
  const Tensor pivots = at::empty(sizes.slice(0, A.dim() - 1), given.info.options());
  const Tensor info = at::empty(sizes.slice(0, A.dim() - kMatrix), given.info.options());
  run_task(LuTask::Factor,
           {transposed_if(given.transposes_A, A), {}, LU, pivots, info, {}, {}, true, given.spreads_nan});
  given.info.copy_(info);

  // A 16-bit result is rounded once, so the factors stay in float32.
  const Tensor out = given.out.dtype() == A.dtype() ? given.out : at::empty(given.out.sizes(), A.options());
  LuOperands factored{LU, widened(given.B), out, pivots, {}, {}, {}};
  factored.spreads_nan = given.spreads_nan;
  factored.transposes_B = given.transposes_B;
  factored.transposes_out = given.transposes_out;
  run_task(LuTask::SolveFactored, factored);
  given.out.copy_(out);
}

void invert_cholesky_by_solving(const LuOperands& given) {
  const Tensor L = widened(transposed_if(given.transposes_A, given.A));
  const Tensor inverse = cholesky_solve(at::eye(L.size(-1), L.options()), L);
  Tensor symmetric = inverse.tril().add_(inverse.tril(-1).mT());
  if (given.spreads_nan) symmetric.add_(L.tril().mul_(0).sum({-2, -1}, /*keepdim=*/true));
  given.out.copy_(symmetric);
}

void sandwich_by_products(const LuOperands& given) {
  const Tensor A = widened(given.A);
  given.out.copy_(matmul(A, matmul(widened(given.B), A, {}, 1), {}, -1));
}

}  // namespace

void run_task(LuTask task, const LuOperands& given) {
  const Matrices A = Matrices(given.A, kMatrix).transposed_if(given.transposes_A);
  const Matrices B = Matrices(given.B, kMatrix).transposed_if(given.transposes_B);
  const Matrices out = Matrices(given.out, kMatrix).transposed_if(given.transposes_out);
  const Matrices pivots(given.pivots, kVector), info(given.info, kScalar);
  const Matrices scalar(given.scalar, kScalar), sign(given.sign, kScalar);
  LuProblem p{task,        A.dtype(), {},          A.view,    B.view,         out.view,
              pivots.view, info.view, scalar.view, sign.view, given.pivoting, given.spreads_nan};
  launch(p, A.device(), BatchAxes({&A, &B, &out, &pivots, &info, &scalar, &sign}),
         {&p.A, &p.B, &p.out, &p.pivots, &p.info, &p.scalar, &p.sign}, [&] {
           if (task == LuTask::Sandwich) return sandwich_by_products(given);
           if (task == LuTask::InvertCholesky) return invert_cholesky_by_solving(given);
           if (task == LuTask::Solve && A.view.rows <= kMaxLuOrder) return solve_with_shared_factors(given);
           run_task_with_aten(task, given);
         });
}

}  // namespace glass::binding
