// Which kernel transposes. Nothing goes to ATen.
#pragma once

#include "core/gpu/slices.h"
#include "ops/transpose/cuda/plan.h"

namespace glass {

inline Plan<TransposeProblem> select(const TransposeProblem& problem, const DeviceLimits& device) {
  using P = TransposeProblem;
  // Below this a matrix would leave most of every tile empty.
  constexpr int64_t kSmallestTiledExtent = 48;
  const View& in = problem.in;
  const int bytes = problem.element_bytes;
  const int64_t shorter = std::min(in.rows, in.cols);
  if (!device.is_cuda()) return Plan<P>::run(problem, P::Kernel::Cpu, "it takes every transpose");
  if (in.is_row_major() == problem.out.is_row_major())
    return Plan<P>::run(gpu::widened_copy(problem), P::Kernel::Copy, "the operand is stored transposed");
  if (in.rows * in.cols * bytes <= int64_t{2} * gpu::kStagedBytes)
    return Plan<P>::run(problem, P::Kernel::Staged, "the matrices fit in shared memory");
  if (shorter >= kSmallestTiledExtent) return Plan<P>::run(problem, P::Kernel::Tiled, "the matrix is large");

  Plan<P> plan{"a long, thin matrix is a batch of short ones", {}};
  gpu::for_each_slicing(problem, bytes, in.rows > in.cols ? gpu::Along::Rows : gpu::Along::Columns,
                        gpu::lines_per_slice(shorter * bytes, gpu::kStagedTransposeBytes), {&P::in, &P::out},
                        {}, [&](const P& slices) {
                          plan.steps.push_back({slices, P::Kernel::Staged});
                        });
  return plan;
}

}  // namespace glass
