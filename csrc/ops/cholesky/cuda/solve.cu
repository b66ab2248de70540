#include "ops/cholesky/cuda/factorization.cuh"
#include "ops/cholesky/cuda/plan.h"
#include "ops/triangular/cuda/substitution.cuh"

namespace glass::gpu {
namespace {

template <class Stored, bool kByWarps, bool kFactors>
__global__ void __launch_bounds__(kMaxThreads, sizeof(Stored) == 8               ? 2
                                               : sizeof(Stored) == 2 || kFactors ? 3
                                                                                 : 4)
    cholesky_solve_kernel(const __grid_constant__ Batch batch,
                          const __grid_constant__ CholeskySolvePlan plan) {
  using T = Compute<Stored>;
  sync_dependent_launch();
  const StagedSolvePlan& solve = plan.solve;
  const ItemRun run = items_of_block(batch.count, solve.items_per_block);
  SharedItems<T> L = stage_widened<Stored>(solve.A, batch, run);
  const SharedItems<T> X = stage_widened<Stored>(solve.X, batch, run);
  finish_staging();
  if constexpr (kFactors) factor_staged(L, solve.A.tile.rows, run.count, plan.teams);

  Access access = solve.access;
#pragma unroll 1
  for (int pass = 0; pass < 2; ++pass) {
    solve_staged<kByWarps>(L, access, pass == 0 ? Triangle::Lower : Triangle::Upper, X, run.count, solve);
    L = L.transposed();
    access = access_to_transpose(access);
  }
  unstage_narrowed<Stored>(X, solve.out, batch, run);
}

template <class T, bool kFactors>
auto kernel_for(SolveKernel kernel) {
  return kernel == SolveKernel::ByWarps ? named<cholesky_solve_kernel<T, true, kFactors>>()
                                        : named<cholesky_solve_kernel<T, false, kFactors>>();
}

}  // namespace
}  // namespace glass::gpu

void glass::run_on_cuda(const Step<CholeskySolveProblem>& step, CudaContext& context) {
  const gpu::CholeskySolvePlan plan = gpu::plan_cholesky_solve(step, context.device);
  gpu::with_stored_type(step.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    gpu::launch(
        step.factored ? gpu::kernel_for<T, false>(step.kernel) : gpu::kernel_for<T, true>(step.kernel),
        plan.solve.launch, context, step.batch, plan);
  });
}
