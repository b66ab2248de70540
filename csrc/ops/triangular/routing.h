// Which triangular solves and products stay on our kernels, and in what form.
#pragma once

#include <cstdint>

#include "core/dtype.h"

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

constexpr bool wants_blocked_solver(int64_t order, int64_t columns, int64_t sharing_items, bool on_cuda) {
  const SolveThresholds thresholds = solve_thresholds(on_cuda);
  return order > kLargestResidentOrder &&
         (columns > thresholds.columns || sharing_items > thresholds.sharing_columns / columns);
}

// Where a blocked solver would be called for, a GPU does better still to hold the triangle in shared memory,
// if it fits beside a warp's columns, and if there are enough columns in all to keep every block busy.
constexpr bool stages_large_solve(int64_t order, int64_t all_columns, DType dtype,
                                  int shared_bytes_per_block) {
  constexpr int64_t kLargestOrder = 128, kFewestColumns = 4096, kPadding = 8, kWarpColumns = 32;
  return order <= kLargestOrder && all_columns >= kFewestColumns &&
         (order + kWarpColumns) * (order + kPadding) * size_of(compute_dtype(dtype)) <=
             shared_bytes_per_block;
}

// A CPU holds the triangle in its second-level cache. LAPACK takes a batch's matrices in turn, and wins only
// with systems that are large enough to block and thread by themselves: larger still, if there are several.
constexpr bool caches_large_solve(int64_t order, int64_t columns, int64_t matrices, DType dtype) {
  constexpr int64_t kLargestOrder = 256, kFewestInBatch = 4;
  const int64_t most_bytes_of_solution = matrices < kFewestInBatch ? 64 << 10 : 256 << 10;
  return order <= kLargestOrder &&
         columns <= most_bytes_of_solution / (order * size_of(compute_dtype(dtype)));
}

// Each item stages its own triangle, unless the whole batch shares one. With few columns to pay for that,
// items that share theirs are better solved as one wide system.
constexpr bool would_restage_triangles(int64_t columns, int64_t items, int64_t sharing_items) {
  constexpr int64_t kEnoughColumns = 32;
  return columns < kEnoughColumns && sharing_items > 1 && sharing_items < items;
}

enum class Solver : uint8_t { Own, OwnWithLargeTriangles, Aten };

struct Systems {
  int64_t order, columns, items;
  int64_t sharing_items;  // for each matrix
  DType dtype;
};

// `shared_bytes_per_block()` is called only on CUDA, and only for a large triangle.
template <class SharedBytes>
constexpr Solver choose_solver(const Systems& systems, bool on_cuda, SharedBytes shared_bytes_per_block) {
  const auto& [order, columns, items, sharing_items, dtype] = systems;
  if (!wants_blocked_solver(order, columns, sharing_items, on_cuda)) return Solver::Own;
  if (would_restage_triangles(columns, items, sharing_items)) return Solver::Aten;
  const bool stages = on_cuda ? stages_large_solve(order, items * columns, dtype, shared_bytes_per_block())
                              : caches_large_solve(order, columns, items / sharing_items, dtype);
  return stages ? Solver::OwnWithLargeTriangles : Solver::Aten;
}

constexpr bool folds_sharing_items(int64_t order, bool on_cuda) {
  return order >= solve_thresholds(on_cuda).order_to_fold && order <= kLargestResidentOrder;
}

// A CPU's BLAS vectorises a row-major solution along its rows, so short ones are better transposed first.
constexpr bool aten_solves_rows_well(int64_t columns, bool on_cuda) {
  constexpr int64_t kFewestColumnsOnCpu = 64;
  return on_cuda || columns >= kFewestColumnsOnCpu;
}

// PyTorch 2.11's batched solve on CUDA is silently wrong beyond half a million right-hand sides, so no call
// gets more than this many columns, or matrices.
inline constexpr int64_t kAtenSolveChunk = 1 << 15;

}  // namespace glass::routing
