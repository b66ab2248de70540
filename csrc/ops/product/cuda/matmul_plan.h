// Which kernel multiplies small matrices, and at what size.
#pragma once

#include <algorithm>

#include "core/gpu/occupancy.h"
#include "core/gpu/slices.h"
#include "ops/product/cuda/low_latency.h"
#include "ops/product/problem.h"

namespace glass::gpu {

enum class MatmulKernel : uint8_t {
  Tiles4x4,     // staged, a thread for each 4 x 4 block of a result
  Tiles8x4,     // the same with 8 x 4 blocks, which read shared memory a quarter less
  TensorCores,  // staged, a warp for each 16 x 16 block of a 16-bit or float64 result
  BatchReduce,  // blocks share out the many terms of one result
};

inline constexpr int kMmaExtent = 16;

// Whether low_latency.h does better than any of these. It is asked first, as it takes a long side whole.
inline bool is_latency_bound(const MatmulProblem& problem, const DeviceLimits& device) {
  constexpr int64_t kMaxLowLatencyProducts = 24 * 1024;
  return is_latency_bound(problem.batch, problem.out, kMaxLowLatencyProducts / problem.A.cols, device);
}

inline LowLatencyProduct low_latency_product(const MatmulProblem& problem) {
  return low_latency_product(problem.batch, problem.A, problem.B, problem.C, problem.out, problem.alpha,
                             problem.beta, problem.keep);
}

// Calls `run` with the problem, or with slices of its long side, which become the items of a batch.
template <class Run>
void for_each_slice(const MatmulProblem& problem, Run run) {
  using P = MatmulProblem;
  const auto [shorter, longer] = std::minmax(problem.out.rows, problem.out.cols);
  const int bytes = size_of(problem.dtype);
  // Each slice stages the small factor again, and reads only its own length of each long line.
  constexpr int64_t kLongestSlice = 128;
  const int64_t fitting = lines_per_slice((problem.A.cols + shorter) * bytes, 2 * kStagedBytes);
  const int64_t length = std::min(fitting, kLongestSlice);
  if (longer <= std::max(kMaxMatmulExtent, std::min(fitting, 2 * length))) return run(problem);
  if (longer == problem.out.rows) {
    for_each_slicing(problem, bytes, Axis::Rows, length, {&P::A, &P::C, &P::out}, {&P::B}, run);
  } else {
    for_each_slicing(problem, bytes, Axis::Columns, length, {&P::B, &P::C, &P::out}, {&P::A}, run);
  }
}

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

// Threads read different lines, and of many different items if a result takes only a few threads. A vector's
// are all read together, and stay a flat copy.
inline Padding matmul_padding(const MatmulProblem& problem, const View& view) {
  constexpr int64_t kLargestSmallResult = 4 * kVec4 * kVec4;
  const bool is_matrix = view.rows > 1 && view.cols > 1;
  return {is_matrix, is_matrix && problem.out.rows * problem.out.cols <= kLargestSmallResult};
}

inline Factors plan_factors(const MatmulProblem& problem) {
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
           std::max(tile.row_access_bytes(), tile.transposed().row_access_bytes()) == kPackBytes;
  };
  return device.architecture >= 80 && in_pieces(factors.A.tile) && in_pieces(factors.B.tile);
}

inline MatmulKernel choose_matmul_kernel(const MatmulProblem& problem, const Factors& factors,
                                         const DeviceLimits& device) {
  const Tile &A = factors.A.tile, &B = factors.B.tile;
  // A thread of the other kernels adds up all terms of its block alone, from one load of shared memory.
  constexpr int64_t kMaxSerialTerms = 32;
  const int64_t terms = problem.batch.terms;
  if (terms > 1 && (terms > kMaxSerialTerms || terms * factors.bytes_per_term() > 2 * kStagedBytes))
    return MatmulKernel::BatchReduce;

  if (suits_tensor_cores(factors, device) && A.rows * B.cols >= kMmaExtent * kMmaExtent)
    return MatmulKernel::TensorCores;
  // Up to half a warp's block, too much of it would be padding.
  if (problem.dtype == DType::Float64 && device.architecture >= 80 &&
      std::min(A.rows, B.cols) > kMmaExtent / 2)
    return MatmulKernel::TensorCores;

  // Taller blocks halve the threads, which smaller results and batches cannot spare.
  constexpr int kMinTallElements = 24 * 24;
  constexpr int64_t kMinTallResultsPerMultiprocessor = 3;
  const bool large = A.rows * B.cols >= kMinTallElements &&
                     problem.batch.count >= kMinTallResultsPerMultiprocessor * device.multiprocessors;
  // Nor do they pay if the last one is half empty, unless they save reading single elements and fill their
  // warps.
  const int tall_blocks = ceil_div(A.rows, 2 * kVec4) * ceil_div(B.cols, kVec4);
  const int tasks = tall_blocks * std::max(1, 3 * kWarpSize / tall_blocks);
  const bool fills_warps = 8 * tasks >= 7 * round_up(tasks, kWarpSize);
  const bool fills_tall =
      round_up(A.rows, 2 * kVec4) - A.rows < kVec4 || (factors.a_access == Access::Elements && fills_warps);
  return large && fills_tall && problem.dtype != DType::Float64 ? MatmulKernel::Tiles8x4
                                                                : MatmulKernel::Tiles4x4;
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

inline StagedMatmulPlan plan_staged_matmul(const MatmulProblem& problem, MatmulKernel kernel,
                                           const Factors& factors, const DeviceLimits& device) {
  const int bytes = size_of(problem.dtype);
  const auto terms = static_cast<int>(problem.batch.terms);
  StagedMatmulPlan plan;
  plan.factors = factors;
  const bool by_warps = kernel == MatmulKernel::TensorCores;
  plan.factors.divide_results(by_warps                           ? kMmaExtent
                              : kernel == MatmulKernel::Tiles8x4 ? 2 * kVec4
                                                                 : kVec4,
                              by_warps ? kMmaExtent : kVec4);
  plan.results = batch_of_results(problem.batch);
  const View& first_value = problem.C.data ? problem.C : problem.out;
  plan.result =
      plan_staging(first_value, bytes, plan.results, matmul_padding(problem, first_value), Use::Overwritten);
  plan.out = plan_transfer(problem.out, plan.results, plan.result.tile);
  plan.result_in_vec4 = access_to(plan.result.tile) == Access::RowVec4;

  const int result_bytes = terms * factors.bytes_per_term() + plan.result.tile.bytes_per_item();
  const int64_t tasks = plan.factors.blocks_per_result.value() * (by_warps ? kWarpSize : 1);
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

// As many as their registers let a multiprocessor hold.
GLASS_HOST_DEVICE constexpr int batch_reduce_blocks(int element_bytes) { return element_bytes == 8 ? 2 : 3; }

inline BatchReducePlan plan_batch_reduce(const MatmulProblem& problem, const Factors& factors,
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
