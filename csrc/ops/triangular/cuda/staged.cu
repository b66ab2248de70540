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

void launch_staged_solve(const SolveProblem& problem, CudaContext& context) {
  const StagedSolvePlan plan = plan_staged_solve(problem, problem.part, context.device);
  with_stored_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    launch(plan.by_warps ? solve_staged_kernel<T, true> : solve_staged_kernel<T, false>, plan.launch, context,
           problem.batch, plan, problem.part);
  });
}

}  // namespace
}  // namespace glass::gpu

void glass::run_on_cuda(const SolveProblem& problem, CudaContext& context) {
  if (gpu::choose_solve_kernel(problem, context.device) == gpu::SolveKernel::Streamed)
    return gpu::launch_streamed_solve(problem, context);
  gpu::for_each_stageable(problem, context.device,
                          [&](const SolveProblem& slice) { gpu::launch_staged_solve(slice, context); });
}
