#pragma once

#include "core/plan.h"
#include "ops/lu/cuda/arguments.jit.cuh"

namespace glass {

inline constexpr int64_t kMaxLuOrder = 32;

// One of the tasks of LuTask. No extent is 0. `pivots` and `info` hold int32, and count from 1.
struct LuProblem {
  enum class Kernel : uint8_t {
    Cpu,
    ByThreads,      // a thread for each item
    ByNarrowTiles,  // 8 lanes for each item, with several rows or right-hand sides in each
    ByTiles,  // a tile of lanes for each item, with a lane for each row and then for each right-hand side
    ByTilesOfRows,  // the same, but the lanes keep to the rows of each right-hand side in turn
  };

  LuTask task{};
  DType dtype{};
  Batch batch;
  View A, B, out, pivots, info, scalar, sign;
  bool pivoting = true;
  // Whether an element that is not finite makes all of its item's results NaN. In B it spoils its own column.
  bool spreads_nan = true;
};

// The CPU backend checks given pivots as it goes, and the CUDA one by an assertion.
void run_on_cpu(const LuProblem& problem);
void run_on_cuda(const Step<LuProblem>& step, CudaContext& context);

}  // namespace glass
