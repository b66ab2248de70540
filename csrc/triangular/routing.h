// Which triangular solves and products stay on our kernels, and in what form.
#pragma once

#include <cstdint>

namespace glass::routing {

// Up to this order our kernels hold a whole triangle on chip, and so take any number of columns.
inline constexpr int64_t kLargestResidentOrder = 64;

struct SolveThresholds {
  // Above kLargestResidentOrder we read A again for each column, and for each item that shares it. These
  // are the most of each that a blocked solver does not beat.
  int64_t columns, sharing_columns;
  // From this order on, loading A costs enough that the items which share it are best made its columns.
  int64_t order_to_fold;
};

inline constexpr SolveThresholds kSolveOnCpu{2, 15, 17};
inline constexpr SolveThresholds kSolveOnCuda{4, 15, 17};

constexpr SolveThresholds solve_thresholds(bool on_cuda) { return on_cuda ? kSolveOnCuda : kSolveOnCpu; }

constexpr bool solves_with_aten(int64_t order, int64_t columns, int64_t sharing_items, bool on_cuda) {
  const SolveThresholds thresholds = solve_thresholds(on_cuda);
  return order > kLargestResidentOrder &&
         (columns > thresholds.columns || sharing_items > thresholds.sharing_columns / columns);
}

constexpr bool folds_sharing_items(int64_t order, bool on_cuda) {
  return order >= solve_thresholds(on_cuda).order_to_fold && order <= kLargestResidentOrder;
}

// PyTorch 2.11's batched solve on CUDA is silently wrong beyond half a million right-hand sides, so no call
// gets more than this many columns, or matrices.
inline constexpr int64_t kAtenSolveChunk = 1 << 15;

}  // namespace glass::routing
