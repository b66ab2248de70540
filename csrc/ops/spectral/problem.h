#pragma once

#include "core/plan.h"
#include "ops/spectral/cuda/arguments.jit.cuh"

namespace glass {

inline constexpr int64_t kMaxSpectralShortSide = 32, kMaxSpectralLongSide = 64;

// One of the tasks of SpectralTask. No extent is 0, and `values` is a column.
struct SpectralProblem {
  enum class Kernel : uint8_t {
    Cpu,
    ByThreads,  // a thread for each item
    ByTiles,    // a tile of lanes for each item, with a lane for each column
  };

  SpectralTask task{};
  DType dtype{};
  Batch batch;
  View A, left, values, right;

  bool has_left() const { return left.data != nullptr; }
  int64_t short_side() const { return A.rows < A.cols ? A.rows : A.cols; }
  // Those of `left`, or those that a thin one would have.
  int64_t left_columns() const { return has_left() ? left.cols : short_side(); }
};

void run_on_cpu(const SpectralProblem& problem);
void run_on_cuda(const Step<SpectralProblem>& step, CudaContext& context);

}  // namespace glass
