// What the host and the LU kernels, which are compiled at run time, both know.
#pragma once

#include "core/gpu/teams.jit.cuh"

namespace glass {

// A is square. A task writes those of `out`, `pivots`, `info`, `scalar` and `sign` that it has and is given.
enum class LuTask : uint8_t {
  Factor,           // out = the factors; scalar = det(A), or with a `sign` the logarithm of its magnitude
  Solve,            // A @ out = B
  Invert,           // out = inv(A), times `scalar` if that is given
  Adjugate,         // out = det(A) * inv(A), times `scalar` if that is given
  SolveFactored,    // the same as Solve, where A holds the factors and `pivots` is given
  SolveTransposed,  // the same for the transposed matrix, where A holds the transposed factors
  InvertCholesky,   // out = inv(tril(A) @ tril(A).T)
  Sandwich,         // out = -A @ B @ A, the derivative of an inverse
};

GLASS_HOST_DEVICE constexpr bool factors_first(LuTask task) { return task <= LuTask::Adjugate; }
GLASS_HOST_DEVICE constexpr bool reads_pivots(LuTask task) {
  return task == LuTask::SolveFactored || task == LuTask::SolveTransposed;
}
GLASS_HOST_DEVICE constexpr bool reads_B(LuTask task) {
  return task == LuTask::Solve || task == LuTask::Sandwich || reads_pivots(task);
}

}  // namespace glass

namespace glass::gpu {

// The size of Factors in kernel.jit.cuh: an odd number of packs, so that the tiles of a warp read from
// different banks.
GLASS_HOST_DEVICE constexpr int factors_bytes(int order, int element_bytes) {
  return (order * odd_packs(order, element_bytes) * element_bytes + 2 * round_up(order, kVec4) * 4) |
         kPackBytes;
}

struct LuArguments {
  Batch batch;
  int items_per_block = 0;
  Staged A, B;
  // The result takes the place of B, or else of A, whose lines it may run across.
  Transfer out;
  bool transposes_result = false;
  View pivots, info, scalar, sign;
  DType dtype{};
  bool pivoting = true, spreads_nan = true;
};

}  // namespace glass::gpu
