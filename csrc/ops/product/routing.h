// Which products stay on our kernels, and in what form.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/gpu/launch_size.h"
#include "ops/product/problem.h"

namespace glass::routing {

// Fewer vectors leave most of a BLAS tile empty.
inline constexpr int64_t kFewestProductVectors = 16;

// A matrix that many vectors share makes a matrix product, which a BLAS runs out of registers.
constexpr bool is_matrix_product(const View& matrix, int64_t sharing_vectors) {
  constexpr int64_t kMostCachedElements = 512;  // re-reading these costs less than a call into ATen
  return sharing_vectors >= kFewestProductVectors && matrix.rows > kMostCachedElements / matrix.cols;
}

// On the CPU, many more repay that call however small the matrix is, unless they must be widened for it. A
// BLAS would take a single row to its gemv, whose rounding depends on the thread count.
constexpr bool is_small_product_on_cpu(const View& matrix, int64_t sharing_vectors, int element_bytes) {
  constexpr int64_t kMostVectors = 1024;
  return matrix.rows > 1 && element_bytes > 2 && sharing_vectors > kMostVectors;
}

// On CUDA, even a few vectors make one of a large matrix, which our kernels would fetch again for each.
// Blocks that walk down its columns run close enough together to find it in the cache a few times.
inline bool is_refetched_too_often(const View& matrix, int64_t sharing_vectors, int element_bytes) {
  constexpr int64_t kFewestFetchedBytes = 64 << 20;
  const int64_t fewest_vectors = matrix.is_row_major() || element_bytes == 2 ? 2 : 6;
  return matrix.rows > 1 && sharing_vectors >= fewest_vectors && sharing_vectors < kFewestProductVectors &&
         matrix.rows >= kFewestFetchedBytes / element_bytes / sharing_vectors / matrix.cols;
}

// So do very many vectors of a small matrix, if it is too long for a thread to take a whole row or column.
constexpr bool is_long_and_much_shared(const View& matrix, int64_t sharing_vectors) {
  constexpr int64_t kFewestVectors = 1 << 14, kLongExtent = 128;
  return sharing_vectors >= kFewestVectors &&
         (matrix.cols > kLongExtent || (matrix.rows >= kLongExtent && matrix.cols > 1));
}

inline bool multiplies_vectors_with_aten(const View& matrix, int64_t sharing_vectors, int element_bytes,
                                         bool on_cuda) {
  if (is_matrix_product(matrix, sharing_vectors)) return true;
  if (!on_cuda) return is_small_product_on_cpu(matrix, sharing_vectors, element_bytes);
  return is_refetched_too_often(matrix, sharing_vectors, element_bytes) ||
         is_long_and_much_shared(matrix, sharing_vectors);
}

// On CUDA, far more vectors make a smaller matrix one too, as the rows of a tall left factor. Our own
// kernel's register tiles then beat the gemv kernel, which reads the matrix again for each vector.
constexpr bool is_tall_product(const View& matrix, int64_t consecutive_sharing_vectors, bool on_cuda) {
  constexpr int64_t kFewestVectors = 4096, kFewestRows = 4, kFewestElements = 36;
  return on_cuda && consecutive_sharing_vectors >= kFewestVectors && matrix.rows <= kMaxMatmulExtent &&
         matrix.cols <= kMaxMatmulExtent && matrix.rows >= kFewestRows &&
         matrix.rows * matrix.cols >= kFewestElements;
}

// Several small matrices with many vectors each. The staged kernels would copy a matrix again for every few
// vectors, which they avoid only when the whole batch shares one. On an H100 this is 2.5 times as fast for 16
// float32 matrices of 3 x 3.
constexpr bool keeps_matrix_in_registers(const View& A, int64_t consecutive_sharing_vectors, int batch_rank) {
  constexpr int64_t kFewestVectors = 64, kMostRows = 64;
  return batch_rank > 1 && consecutive_sharing_vectors >= kFewestVectors && A.rows <= kMostRows &&
         A.cols <= kMaxResidentColumns;
}

// That is faster than a tall product only when the vectors move four elements at a time.
constexpr bool beats_tall_product(const View& A, int64_t consecutive_sharing_vectors, int batch_rank) {
  return keeps_matrix_in_registers(A, consecutive_sharing_vectors, batch_rank) && A.rows % gpu::kVec4 == 0 &&
         A.cols % gpu::kVec4 == 0;
}

// One pass over `G`, which is dense, saves a quarter of the memory traffic of the forward and backward passes
// together. But smaller matrices would give each warp too little to do, and 16-bit ones too much. On an H100
// the two passes are 38% faster at order 32.
inline bool fuses_ger_gradients(const View& G, int element_bytes) {
  constexpr int64_t kFewestRows = 16;
  const int64_t row_bytes = G.cols * element_bytes;
  return element_bytes >= 4 && G.rows >= kFewestRows && row_bytes / gpu::kPackBytes >= kFewestGradientPacks &&
         (reinterpret_cast<intptr_t>(G.data) | row_bytes) % gpu::kPackBytes == 0;
}

// A matrix of one column times a vector is both a gemv and a ger. The latter costs less for each item on the
// CPU, and on CUDA when it has an addend to read or is too long for a block to hold many.
constexpr bool scales_vector_as_outer_product(const View& A, bool has_addend, bool on_cuda) {
  constexpr int64_t kMostShortRows = 256;
  return A.cols == 1 && (has_addend || !on_cuda || A.rows > kMostShortRows);
}

constexpr bool has_small_result(const View& A, const View& B) {
  return A.rows <= kMaxMatmulExtent && B.cols <= kMaxMatmulExtent;
}

// Our CUDA kernels beat cuBLAS on a tall matrix times a small one, or a small one times a wide one, up to
// this extent of the small one. Beyond it the product is bound by arithmetic, at which cuBLAS is better.
constexpr int largest_factor_of_long_side(int element_bytes) { return element_bytes == 2 ? 8 : 24; }

constexpr bool slices_long_side(const View& A, const View& B, int element_bytes, bool on_cuda) {
  return on_cuda && std::max(A.cols, std::min(A.rows, B.cols)) <= largest_factor_of_long_side(element_bytes);
}

// cuBLAS gives each small result of a batch one block, so this many leave most of a GPU idle.
inline constexpr int64_t kFewResults = 64;
// With more results, we beat it on a long inner dimension only if each has at most this many elements.
inline constexpr int64_t kLargestOfManyResults = 256;

// Whether a CUDA block holds whole factors although their inner dimension is above kMaxMatmulExtent.
constexpr bool stages_long_inner(const View& A, const View& B, int64_t results, int element_bytes,
                                 bool on_cuda) {
  constexpr int64_t kLongestInner = 256, kMostFactorBytes = 32 << 10;
  return on_cuda && results > kFewResults && A.rows * B.cols <= kLargestOfManyResults &&
         A.cols <= kLongestInner && std::max(A.rows, B.cols) * A.cols * element_bytes <= kMostFactorBytes;
}

// Whether a long inner dimension is split among threads and blocks, as a sum of outer products. That reads
// best if each one's two vectors are compact.
constexpr bool splits_inner(const View& A, const View& B, int64_t results, int element_bytes, bool on_cuda) {
  const bool is_compact =
      (A.rows == 1 || A.row_stride <= A.col_stride) && (B.cols == 1 || B.col_stride <= B.row_stride);
  if (!on_cuda) return is_compact;
  if (is_compact) return results <= kFewResults || A.rows * B.cols <= kLargestOfManyResults;
  // Other layouts are copied element by element, which in 16 bits is not asynchronous.
  return results <= kFewResults && A.rows * B.cols <= (element_bytes == 2 ? 8 * 8 : 32 * 32);
}

// A batch that shares its left factor is one wide product only after its right factors and its results are
// copied. A BLAS is faster item by item, once an item fills its tiles.
constexpr bool repeats_shared_factor(const View& out, bool on_cuda) {
  constexpr int64_t kFewestColumnsOnCuda = 32, kFewestColumnsOnCpu = 16;
  if (on_cuda) return out.cols >= kFewestColumnsOnCuda;
  // A CPU's packs the factor again for each item, which a tall one needs more columns to repay.
  constexpr int64_t kMostRowsPerColumn = 32;
  return out.cols >= std::max(kFewestColumnsOnCpu, out.rows / kMostRowsPerColumn);
}

// cuBLAS splits a long sum among blocks when the result has too few tiles to fill the GPU, and PyTorch lets
// it add the parts in 16 bits. Such products ask for a float32 result, which is cheap because it is small.
inline constexpr int64_t kShortestSplitSum = 256;
inline constexpr int64_t kLargestSplitResult = 1 << 22;

constexpr bool cublas_may_split_sum(int64_t result_elements, int64_t inner_extent) {
  return inner_extent >= kShortestSplitSum && result_elements <= kLargestSplitResult;
}

// cuBLAS's split of a 16-bit sum drops the last k % splits terms if k / splits is a multiple of its tile of
// 64 (seen in 13.1 on Hopper, from k = 2,561). That cannot happen to a multiple of this, in up to this many
// splits, and what is left over is too short to be split.
inline constexpr int64_t kSafeSumMultiple = kShortestSplitSum;

}  // namespace glass::routing
