#include "ops/triangular/cuda/substitution.cuh"

namespace glass::gpu {
namespace {

template <class Stored, bool kByWarps>
__global__ void __launch_bounds__(kMaxThreads, sizeof(Stored) == 4 ? 4 : 3)
    solve_staged_kernel(const __grid_constant__ Batch batch, const __grid_constant__ StagedSolvePlan plan,
                        const Triangle part) {
  using T = Compute<Stored>;
  sync_dependent_launch();
  const ItemRun run = items_of_block(batch.count, plan.items_per_block);
  const SharedItems<T> A = stage_widened<Stored>(plan.A, batch, run);
  const SharedItems<T> X = stage_widened<Stored>(plan.X, batch, run);
  finish_staging();
  solve_staged<kByWarps>(A, plan.access, part, X, run.count, plan);
  unstage_narrowed<Stored>(X, plan.out, batch, run);
}

}  // namespace
}  // namespace glass::gpu

void glass::run_on_cuda(const Step<SolveProblem>& step, CudaContext& context) {
  using namespace gpu;
  if (step.kernel == SolveKernel::Streamed) return launch_streamed_solve(step, context);
  const bool by_warps = step.kernel == SolveKernel::ByWarps;
  const StagedSolvePlan plan = plan_staged_solve(step, step.part, context.device, {by_warps});
  with_stored_type(step.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    launch(by_warps ? named<solve_staged_kernel<T, true>>() : named<solve_staged_kernel<T, false>>(),
           plan.launch, context, step.batch, plan, step.part);
  });
}
