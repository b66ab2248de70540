// The launch sizes of the kernels that multiply small matrices.
#pragma once

#include <algorithm>

#include "core/gpu/occupancy.h"
#include "ops/product/cuda/launchers.h"

namespace glass::gpu {

inline constexpr int kMmaExtent = 16;

// The two factors in shared memory, and how a result is divided among threads.
struct Factors {
  Staged A, B;
  // B is read as its transpose, so that both are walked along rows. Neither is read by vec4s unless both are.
  Access a_access = Access::Elements, b_access = Access::Elements;
  Divisor blocks_across, blocks_per_result;

  int bytes_per_term() const { return A.tile.bytes_per_item() + B.tile.bytes_per_item(); }

  void choose_access() {
    a_access = access_to(A.tile);
    b_access = access_to(B.tile.transposed());
    if (a_access == Access::Elements || b_access == Access::Elements) a_access = b_access = Access::Elements;
  }

  void divide_results(int block_rows, int block_cols) {
    blocks_across = Divisor(ceil_div(B.tile.cols, block_cols));
    blocks_per_result = Divisor(int64_t{ceil_div(A.tile.rows, block_rows)} * blocks_across.value());
  }
};

// Neighbouring threads read different lines of a matrix, so its lines are padded. If a result takes only a
// few threads, they also read different items, so those are padded too. A vector needs no padding.
inline Padding matmul_padding(const ProductProblem& problem, const View& view) {
  constexpr int64_t kLargestSmallResult = int64_t{4} * kVec4 * kVec4;
  const bool is_matrix = view.rows > 1 && view.cols > 1;
  return {is_matrix, is_matrix && problem.out.rows * problem.out.cols <= kLargestSmallResult};
}

inline Factors plan_factors(const ProductProblem& problem) {
  const int bytes = size_of(problem.dtype);
  Factors factors;
  factors.A = plan_staging(problem.A, bytes, problem.batch, matmul_padding(problem, problem.A));
  factors.B = plan_staging(problem.B, bytes, problem.batch, matmul_padding(problem, problem.B));
  factors.choose_access();
  return factors;
}

inline bool suits_tensor_cores(const Factors& factors, const DeviceLimits& device) {
  // ldmatrix reads 8 x 8 pieces, in aligned rows of 16 bytes.
  const auto in_pieces = [](const Tile& tile) {
    return tile.element_bytes == 2 && tile.rows % 8 == 0 && tile.cols % 8 == 0 &&
           std::max(row_access_bytes(tile), row_access_bytes(tile.transposed())) == kPackBytes;
  };
  return device.architecture >= 80 && in_pieces(factors.A.tile) && in_pieces(factors.B.tile);
}

// The batch of the results, to which the strides of `out` and `C` apply as they are.
inline Batch batch_of_results(Batch batch) {
  batch.count /= batch.terms;
  for (int dim = 0; batch.terms > 1; ++dim) {
    batch.terms /= batch.sizes[dim].value();
    batch.sizes[dim] = Divisor(1);
  }
  return batch;
}

struct StagedMatmulPlan {
  LaunchSize launch;
  int results_per_block = 0;
  Factors factors;
  Batch results;
  Staged result;  // starts as C, if there is one
  Transfer out;
  bool result_in_vec4 = false;
};

inline StagedMatmulPlan plan_staged_matmul(const Step<ProductProblem>& problem, const Factors& factors,
                                           const DeviceLimits& device) {
  const int bytes = size_of(problem.dtype);
  const auto terms = static_cast<int>(problem.batch.terms);
  StagedMatmulPlan plan;
  plan.factors = factors;
  const bool by_warps = problem.kernel == ProductKernel::TensorCores;
  plan.factors.divide_results(by_warps                                    ? kMmaExtent
                              : problem.kernel == ProductKernel::Tiles8x4 ? 2 * kVec4
                                                                          : kVec4,
                              by_warps ? kMmaExtent : kVec4);
  plan.results = batch_of_results(problem.batch);
  const View& first_value = problem.C.data ? problem.C : problem.out;
  plan.result =
      plan_staging(first_value, bytes, plan.results, matmul_padding(problem, first_value), Use::Overwritten);
  plan.out = plan_transfer(problem.out, plan.results, plan.result.tile);
  plan.result_in_vec4 = access_to(plan.result.tile) == Access::RowVec4;

  const int result_bytes = terms * factors.bytes_per_term() + plan.result.tile.bytes_per_item();
  const int64_t tasks = int64_t{plan.factors.blocks_per_result.value()} * (by_warps ? kWarpSize : 1);
  const auto [results, threads] =
      shape_compute_bound_block(plan.results.count, {result_bytes, tasks}, device);
  plan.results_per_block = results;
  for (Staged* factor : {&plan.factors.A, &plan.factors.B})
    plan_l2_prefetch(factor->transfer, problem.batch, results * terms, device);
  const int factor_bytes = place({&plan.factors.A.tile, &plan.factors.B.tile}, results * terms);

  plan.launch = {ceil_div<int64_t>(plan.results.count, results), threads,
                 place({&plan.result.tile}, results, factor_bytes)};
  return plan;
}

// Whether the terms of a sum of outer products take their vectors from neighbouring elements of long lines,
// as the columns of a row-major A are.
inline bool has_interleaved_terms(const View& vector) {
  return vector.cols == 1 && vector.rows > 1 && vector.batch_strides.of[0] < vector.row_stride;
}

// Such vectors keep that order in shared memory, so that a warp copies a run of one line. The odd pitch puts
// different lines in different banks.
inline void interleave_terms(Tile& vector, int terms) {
  vector.item_pitch = 1;
  vector.row_pitch = terms | 1;
  vector.matrix_bytes = ((vector.rows - 1) * vector.row_pitch + 1) * vector.element_bytes;
}

struct BatchReducePlan {
  LaunchSize launch;
  Factors factors;
  bool interleaves_A = false, interleaves_B = false;
  Divisor results;
  int k_splits = 1;  // split-K: the blocks that share a result
  uint32_t terms_per_split = 0;
  int terms_per_round = 0;
  int k_slices = 1;  // sliced-K: the groups of threads in a block that each sum their own terms
};

// The blocks that fit on a multiprocessor, given the registers that they use.
GLASS_HOST_DEVICE constexpr int batch_reduce_blocks(int element_bytes) { return element_bytes == 8 ? 2 : 3; }

inline BatchReducePlan plan_batch_reduce(const ProductProblem& problem, const Factors& factors,
                                         const DeviceLimits& device) {
  constexpr int64_t kMaxWorkspaceBytes = 8 << 20;
  const int64_t terms = problem.batch.terms, results = problem.batch.count / terms;
  const int64_t result_bytes = problem.out.rows * problem.out.cols * size_of(compute_dtype(problem.dtype));
  BatchReducePlan plan;
  plan.factors = factors;
  plan.factors.divide_results(kVec4, kVec4);
  plan.results = Divisor(results);
  const int64_t round =
      std::clamp<int64_t>(2 * kStagedBytes / std::max(factors.bytes_per_term(), 8), 1, terms);
  const int64_t wanted =
      std::min(int64_t{batch_reduce_blocks(size_of(problem.dtype))} * device.multiprocessors,
               kMaxWorkspaceBytes / result_bytes) /
      results;
  const int64_t terms_per_split =
      ceil_div(terms, std::clamp<int64_t>(wanted, 1, ceil_div(4 * terms, round + 3)));
  plan.terms_per_split = static_cast<uint32_t>(terms_per_split);
  plan.k_splits = static_cast<int>(ceil_div(terms, terms_per_split));
  plan.terms_per_round = static_cast<int>(std::min(round, terms_per_split));
  plan.k_slices =
      std::min(kMaxThreads / static_cast<int>(plan.factors.blocks_per_result.value()), plan.terms_per_round);
  Tile &A = plan.factors.A.tile, &B = plan.factors.B.tile;
  plan.interleaves_A = A.item_pitch != 0 && has_interleaved_terms(problem.A);
  plan.interleaves_B = B.item_pitch != 0 && has_interleaved_terms(problem.B.transposed());
  if (plan.interleaves_A) interleave_terms(A, plan.terms_per_round);
  if (plan.interleaves_B) {
    B = B.transposed();
    interleave_terms(B, plan.terms_per_round);
    B = B.transposed();
  }
  if (plan.interleaves_A || plan.interleaves_B)
    plan.factors.a_access = plan.factors.b_access = Access::Elements;
  const int factor_bytes = place({&A, &B}, plan.terms_per_round);
  plan.launch = {results * plan.k_splits, kMaxThreads,
                 std::max(factor_bytes, static_cast<int>(plan.k_slices * result_bytes))};
  return plan;
}

}  // namespace glass::gpu
