#pragma once

#include "core/plan.h"

namespace glass {

enum class SolveKernel : uint8_t {
  Cpu,
  CpuInLanes,  // a large triangle too is solved for several right-hand sides at once, one in each SIMD lane
  ByThreads,   // through shared memory, with a thread for each right-hand side
  ByWarps,     // through shared memory, with a warp for each right-hand side and a lane for each row
  Streamed,    // a block for each panel of rows, through which the matrix streams in tiles
};

// Solves part(A) @ out = B. No extent is 0. A strict `part` has ones on its diagonal. `out` may be `B`.
struct SolveProblem {
  using Kernel = SolveKernel;

  DType dtype{};
  Batch batch;
  View A, B, out;
  Triangle part = Triangle::Lower;
};

void run_on_cpu(const Step<SolveProblem>& step);
void run_on_cuda(const Step<SolveProblem>& step, CudaContext& context);

}  // namespace glass
