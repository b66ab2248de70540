// On an H100, in float32 unless noted. The gain is the time without the special case over that with it.
//
//   special case                the call that justifies it               gain
//   is_latency_bound            matmul, 256 of 6 x 6                      1.8
//   suits_tall_tiles            matmul, 17,199 of 61 x 61                1.17
//                               matmul, 62,500 of 32 x 32                1.10
//   multiplies_on_tensor_cores  matmul, 32,768 of 32 x 32, bfloat16       1.6
//                               matmul, 4,096 of 64 x 64, float64         1.4
//   stages_long_inner           matmul, 32,768 of 8 x 128 by 128 x 8      3.0
//   splits_inner                matmul, 6 x 2^22 by 2^22 x 6              4.5
//   suits_packs                 ger, 4,096 x 4,096 without A, bfloat16    2.2
//   stages_whole_result         ger, 2^20 of 6 x 6 without A              1.4
//   stages_slices               ger, 2^22 x 3, column-major, bfloat16     1.2
//   suits_dense_kernel          ger, 16 of 1,001 x 1,001, bfloat16        1.3
//   is_matrix_product           gemv, 1,024 x 1,024 for 256 vectors       6.5
//   is_refetched_too_often      gemv, 4,096 x 4,096 for 8 vectors         3.7
//   is_long_and_much_shared     gemv, 3 x 170 for 2^18 vectors            1.7
//   is_tall_product             gemv, 12 x 12 for 2^21 vectors            1.2
//   keeps_matrix_in_registers   gemv, 16 of 3 x 3 for 2^18 vectors each   2.4
//   scales_as_outer_product     gemv, 16 of 2^20 x 1                      1.5
//   suits_staging_when_many     gemv, 4,096 of 150 x 150, bfloat16        1.5
//   is_tall_with_short_rows     gemv, 2^23 x 3                            1.3
//   GerGradientsProblem         ger, forward and backward, 32 x 32        1.4
#include "ops/product/select.h"

#include <algorithm>

#include "core/gpu/slices.h"
#include "ops/product/cuda/gemv_plan.h"
#include "ops/product/cuda/ger_plan.h"
#include "ops/product/cuda/matmul_plan.h"

namespace glass {
namespace {

using namespace gpu;
using Problem = ProductProblem;
using Kernel = ProductKernel;
using ProductPlan = Plan<Problem>;

constexpr const char* kSmallOnCpu = "its matrices are small, or each is read once";
constexpr const char* kTooManyTerms = "the sums have too many terms for one launch";
constexpr const char* kLatencyBound = "there is so little work that only the latency counts";

// The low-latency kernel loads both factors of every multiplication. Beyond a few thousand of those for each
// multiprocessor, its L1 cache takes longer than staging would. How many depends on how well neighbours share
// their loads.
bool is_latency_bound(const Problem& problem, int64_t products_per_multiprocessor,
                      const DeviceLimits& device) {
  // A thread takes one element, and all of them must be resident at once.
  const int64_t elements = std::min(products_per_multiprocessor / problem.A.cols * device.multiprocessors,
                                    saturating_threads(device));
  const Batch& batch = problem.batch;
  return batch.rank == 1 && batch.terms == 1 && problem.out.rows <= elements / problem.out.cols / batch.count;
}

ProductPlan run_in_slices_of_rows(const Problem& problem, int64_t row_length, Kernel kernel,
                                  const char* reason) {
  const int bytes = size_of(problem.dtype);
  ProductPlan plan{reason, {}};
  for_each_slicing(problem, bytes, Along::Rows, lines_per_slice(row_length * bytes),
                   {&Problem::A, &Problem::C, &Problem::out}, {&Problem::B}, [&](const Problem& slices) {
                     plan.steps.push_back({slices, kernel});
                   });
  return plan;
}

// Matrix times matrix.

// An 8 x 4 tile halves the threads, which smaller results and small batches cannot spare. Nor does it pay if
// the last tile is half empty.
bool suits_tall_tiles(const Problem& problem, const DeviceLimits& device) {
  constexpr int64_t kFewestElements = int64_t{32} * 32, kFewestResultsPerMultiprocessor = 3;
  const int64_t rows = problem.out.rows;
  return problem.dtype != DType::Float64 && rows * problem.out.cols >= kFewestElements &&
         problem.batch.count >= kFewestResultsPerMultiprocessor * device.multiprocessors &&
         round_up<int64_t>(rows, 8) - rows < kVec4;
}

// A warp computes a 16 x 16 block, so a smaller result would be mostly padding.
bool multiplies_on_tensor_cores(const Problem& problem, const Factors& factors, const DeviceLimits& device) {
  const int rows = factors.A.tile.rows, cols = factors.B.tile.cols;
  if (problem.dtype == DType::Float64)
    return device.has_fast_float64_mma() && std::min(rows, cols) > kMmaExtent / 2;
  return suits_tensor_cores(factors, device) && rows * cols >= kMmaExtent * kMmaExtent;
}

Kernel matmul_kernel(const Problem& problem, const Factors& factors, const DeviceLimits& device) {
  // A thread of the other kernels adds up all terms of its tile alone, from one load of shared memory.
  constexpr int64_t kMostSerialTerms = 32;
  const int64_t terms = problem.batch.terms;
  if (terms > 1 && (terms > kMostSerialTerms || terms * factors.bytes_per_term() > int64_t{2} * kStagedBytes))
    return Kernel::BatchReduce;
  if (multiplies_on_tensor_cores(problem, factors, device)) return Kernel::TensorCores;
  if (suits_tall_tiles(problem, device)) return Kernel::Tiles8x4;
  return Kernel::Tiles4x4;
}

bool fits_shared_memory(const Step<Problem>& step, const Factors& factors, const DeviceLimits& device) {
  const int64_t result_bytes = step.out.rows * step.out.cols * size_of(step.dtype);
  if (factors.A.tile.matrix_bytes + factors.B.tile.matrix_bytes + result_bytes <= kStagedBytes) return true;
  const LaunchSize size = step.kernel == Kernel::BatchReduce
                              ? plan_batch_reduce(step, factors, device).launch
                              : plan_staged_matmul(step, factors, device).launch;
  return size.shared_bytes <= device.shared_bytes_per_block;
}

Problem rows_of(Problem problem, int64_t first, int64_t count) {
  for (View* view : {&problem.A, &problem.C, &problem.out}) {
    view->rows = count;
    if (view->data != nullptr)
      view->data = static_cast<char*>(view->data) + first * view->row_stride * size_of(problem.dtype);
  }
  problem.first_row += static_cast<int>(first);
  return problem;
}

void add_matmul(ProductPlan& plan, const Problem& problem, const DeviceLimits& device) {
  const Factors factors = plan_factors(problem);
  const Step<Problem> step{problem, matmul_kernel(problem, factors, device)};
  if (fits_shared_memory(step, factors, device)) return plan.steps.push_back(step);
  // The largest float64 products need more shared memory than some GPUs have.
  const int64_t half = problem.out.rows / 2;
  add_matmul(plan, rows_of(problem, 0, half), device);
  add_matmul(plan, rows_of(problem, half, problem.out.rows - half), device);
}

ProductPlan select_matmul(const Problem& problem, const DeviceLimits& device, const char* reason) {
  if (!device.is_cuda()) return ProductPlan::run(problem, Kernel::CpuMatmul, reason);
  if (is_latency_bound(problem, /*products_per_multiprocessor=*/24 << 10, device))
    return ProductPlan::run(problem, Kernel::LowLatency, kLatencyBound);

  // The slices of a long side become the items of a batch. Each stages the small factor again.
  constexpr int64_t kLongestSlice = 128;
  const auto [shorter, longer] = std::minmax(problem.out.rows, problem.out.cols);
  const int bytes = size_of(problem.dtype);
  const int64_t fitting = lines_per_slice((problem.A.cols + shorter) * bytes, 2 * kStagedBytes);
  const int64_t length = std::min(fitting, kLongestSlice);
  ProductPlan plan{reason, {}};
  const auto add = [&](const Problem& slices) { add_matmul(plan, slices, device); };
  using P = Problem;
  if (longer <= std::max(kMaxMatmulExtent, std::min(fitting, 2 * length))) {
    add(problem);
  } else if (longer == problem.out.rows) {
    for_each_slicing(problem, bytes, Along::Rows, length, {&P::A, &P::C, &P::out}, {&P::B}, add);
  } else {
    for_each_slicing(problem, bytes, Along::Columns, length, {&P::B, &P::C, &P::out}, {&P::A}, add);
  }
  return plan;
}

// With more than kFewResults, we beat cuBLAS on a long inner dimension only if each result is this small.
constexpr int64_t kLargestOfManyResults = 256;

// Whether a block holds whole factors although their inner dimension is above kMaxMatmulExtent.
bool stages_long_inner(const Problem& problem) {
  constexpr int64_t kLongestInner = 256, kMostFactorBytes = 32 << 10;
  const View &A = problem.A, &B = problem.B;
  return problem.batch.terms == 1 && problem.batch.count > kFewResults &&
         A.rows * B.cols <= kLargestOfManyResults && A.cols <= kLongestInner &&
         std::max(A.rows, B.cols) * A.cols * size_of(problem.dtype) <= kMostFactorBytes;
}

// Whether a long inner dimension is split among threads and blocks, as a sum of outer products. That reads
// best if each one's two vectors are compact.
bool splits_inner(const Problem& problem, const DeviceLimits& device) {
  const View &A = problem.A, &B = problem.B;
  if (problem.C.data != nullptr) return false;
  const bool is_compact =
      (A.rows == 1 || A.row_stride <= A.col_stride) && (B.cols == 1 || B.col_stride <= B.row_stride);
  if (!device.is_cuda()) return is_compact;
  const bool has_few_results = problem.batch.count / problem.batch.terms <= kFewResults;
  if (is_compact) return has_few_results || A.rows * B.cols <= kLargestOfManyResults;
  // Other layouts are copied element by element, which in 16 bits is not asynchronous.
  return has_few_results && A.rows * B.cols <= (size_of(problem.dtype) == 2 ? 8 * 8 : 32 * 32);
}

Problem as_sum_of_outer_products(Problem problem) {
  View &A = problem.A, &B = problem.B;
  insert_innermost(problem.batch, A.cols);
  problem.batch.terms *= static_cast<uint32_t>(A.cols);
  insert_innermost(A, A.col_stride);
  insert_innermost(B, B.row_stride);
  insert_innermost(problem.out, 0);
  A.cols = A.col_stride = B.rows = B.row_stride = 1;
  return problem;
}

ProductPlan select_matrix_times_matrix(const Problem& problem, const DeviceLimits& device) {
  const View &A = problem.A, &B = problem.B;
  if (A.rows > kMaxMatmulExtent || B.cols > kMaxMatmulExtent) {
    const bool has_small_factor =
        std::max(A.cols, std::min(A.rows, B.cols)) <= largest_factor_of_long_side(size_of(problem.dtype));
    if (device.is_cuda() && has_small_factor && problem.batch.terms == 1 && problem.keep == Triangle::Full)
      return select_matmul(problem, device, "a long factor times a small one is a batch of small products");
    return ProductPlan::hand_to(kAten, "the result is over 64 rows or columns, which suits a BLAS");
  }
  if (A.cols <= kMaxMatmulExtent) return select_matmul(problem, device, "no extent is over 64");
  if (device.is_cuda() && stages_long_inner(problem))
    return select_matmul(problem, device, "the results are small and many, and a block holds their factors");
  if (A.cols > kMaxBatchCount / problem.batch.count) return ProductPlan::hand_to(kAten, kTooManyTerms);
  if (splits_inner(problem, device)) {
    return select_matmul(as_sum_of_outer_products(problem), device,
                         "a long sum into a small result is split among threads");
  }
  return ProductPlan::hand_to(kAten, "the inner extent is over 64, in a shape or layout that suits a BLAS");
}

// Outer products.

// A thread of the direct kernels takes several rows.
bool has_too_few_rows(const GerProblem& problem) { return problem.out.rows < kGerRowsInPacks; }

// One store by the threads of GerPacks covers a quarter of a matrix that has no addend, or one row if there
// are few. That is efficient if it is a whole number of cache lines, or a large one.
bool suits_packs(const GerProblem& problem) {
  const int bytes = size_of(problem.dtype);
  for (const View& view : {problem.out, problem.A}) {
    if (view.data != nullptr && row_access_bytes(view, problem.batch, bytes) < kPackBytes) return false;
  }
  const int64_t row_bytes = problem.out.cols * bytes, matrix_bytes = problem.out.rows * row_bytes;
  return matrix_bytes % (int64_t{4} * kCacheLineBytes) == 0 || matrix_bytes >= kStagedBytes ||
         (has_too_few_rows(problem) && row_bytes >= kCacheLineBytes);
}

constexpr int64_t kMostStagedRowBytes = int64_t{8} * kFetchBytes;

bool adds_column_major(const GerProblem& problem) {
  return problem.A.data != nullptr && !problem.A.is_row_major();
}

bool stages_whole_result(const GerProblem& problem) {
  const int bytes = size_of(problem.dtype);
  const int64_t row_bytes = problem.out.cols * bytes, matrix_bytes = problem.out.rows * row_bytes;
  // In single elements, a few long rows would leave too few bytes in flight.
  if (row_bytes > kMostStagedRowBytes) return has_too_few_rows(problem) && matrix_bytes <= kStagedBytes;
  // A column-major A slows the direct kernels, so it may take, with x, as much as any GPU's block has.
  return matrix_bytes <= int64_t{2} * kStagedBytes ||
         (adds_column_major(problem) && matrix_bytes + problem.out.rows * bytes <= int64_t{3} * kStagedBytes);
}

bool stages_slices(const GerProblem& problem) {
  return adds_column_major(problem) && problem.out.cols * size_of(problem.dtype) < kMostStagedRowBytes / 2 &&
         problem.keep == Triangle::Full;
}

// GerDense loads an element of x and one of y for each element of the result. In 32 and 64 bits, the wait for
// A hides those loads. In 16 bits it does not, so the kernel is used only in place of GerElements, or for
// tiny matrices and single rows.
bool suits_dense_kernel(const GerProblem& problem, bool in_packs, bool staged) {
  const auto is_one_aligned_run = [&](const View& view) {
    return view.data == nullptr || (is_packed_by_rows(view, problem.batch) &&
                                    reinterpret_cast<uintptr_t>(view.data) % kPackBytes == 0);
  };
  const auto is_dense = [](const View& vector) {
    return vector.rows <= INT32_MAX && (vector.rows == 1 || vector.row_stride == 1);
  };
  const View& out = problem.out;
  if (problem.batch.rank > 1 || problem.keep != Triangle::Full || !is_one_aligned_run(out) ||
      !is_one_aligned_run(problem.A) || !is_dense(problem.x) || !is_dense(problem.y))
    return false;
  const bool has_addend = problem.A.data != nullptr;
  if (size_of(problem.dtype) > 2) return has_addend && !in_packs;
  return (!in_packs && !staged) ||
         (has_addend && (out.rows == 1 || out.rows * out.cols < int64_t{kVec4} * kVec4));
}

ProductPlan select_outer_product(const Problem& given, const DeviceLimits& device) {
  // The kernels write along rows, so a column-major result is computed as its transpose.
  const Problem problem = given.out.is_row_major() ? given : transposed(given);
  if (!device.is_cuda()) return ProductPlan::run(problem, Kernel::CpuGer, "it is an outer product");
  if (is_latency_bound(problem, /*products_per_multiprocessor=*/768, device))
    return ProductPlan::run(problem, Kernel::LowLatency, kLatencyBound);
  const GerProblem ger = as_ger(problem);
  const bool in_packs = suits_packs(ger), whole = stages_whole_result(ger), sliced = stages_slices(ger);
  if (suits_dense_kernel(ger, in_packs, whole || sliced))
    return ProductPlan::run(problem, Kernel::GerDense,
                            "the result is one aligned run of short or unaligned rows");
  if (in_packs) return ProductPlan::run(problem, Kernel::GerPacks, "the result's rows are aligned packs");
  if (whole) return ProductPlan::run(problem, Kernel::GerStaged, "the results fit in shared memory");
  if (sliced) {
    return run_in_slices_of_rows(problem, problem.out.cols, Kernel::GerStaged,
                                 "a tall, column-major addend is a batch of short ones");
  }
  return ProductPlan::run(problem, Kernel::GerElements, "the result is large, and its rows are not aligned");
}

// Matrix times vector.

// Fewer vectors leave most of a BLAS tile empty.
constexpr int64_t kFewestProductVectors = 16;

// A matrix that many vectors share makes a matrix product, which a BLAS runs out of registers.
bool is_matrix_product(const View& A, int64_t vectors) {
  constexpr int64_t kMostCachedElements = 512;  // reading these again costs less than a call into ATen
  return vectors >= kFewestProductVectors && A.rows > kMostCachedElements / A.cols;
}

// On the CPU, over a thousand vectors repay the call into ATen however small the matrix is, unless they are
// 16-bit and must be widened for it. A single row stays here, because a BLAS would take it to its gemv, whose
// rounding depends on the thread count.
bool is_small_product_on_cpu(const View& A, int64_t vectors, int bytes) {
  constexpr int64_t kMostVectors = 1024;
  return A.rows > 1 && bytes > 2 && vectors > kMostVectors;
}

// Our CUDA kernels fetch a large matrix again for each vector, so cuBLAS wins with only a few vectors. The
// column-major kernel lasts a little longer, because its blocks find the matrix in the L2 cache.
bool is_refetched_too_often(const View& A, int64_t vectors, int bytes) {
  constexpr int64_t kFewestFetchedBytes = 64 << 20;
  const int64_t fewest_vectors = A.is_row_major() || bytes == 2 ? 2 : 6;
  return A.rows > 1 && vectors >= fewest_vectors && vectors < kFewestProductVectors &&
         A.rows >= kFewestFetchedBytes / bytes / vectors / A.cols;
}

// cuBLAS also wins when very many vectors share a small matrix whose rows or columns are too long for one
// thread.
bool is_long_and_much_shared(const View& A, int64_t vectors) {
  constexpr int64_t kFewestVectors = 1 << 14, kLongExtent = 128;
  return vectors >= kFewestVectors && (A.cols > kLongExtent || (A.rows >= kLongExtent && A.cols > 1));
}

// When thousands of vectors share a small matrix, they become the rows of a tall left factor. Register tiles
// then beat the gemv kernels, which read the matrix again for each vector.
bool is_tall_product(const Problem& problem) {
  constexpr int64_t kFewestVectors = 4096, kFewestRows = 4, kFewestElements = 36;
  const View& A = problem.A;
  return consecutive_sharing_items(A, problem.batch) >= kFewestVectors && A.rows <= kMaxMatmulExtent &&
         A.cols <= kMaxMatmulExtent && A.rows >= kFewestRows && A.rows * A.cols >= kFewestElements;
}

// The vectors along the innermost batch dimension, which share A, become the rows of the left factor.
Problem as_tall_product(const Problem& vectors) {
  Problem problem = transposed(vectors);
  Batch& batch = problem.batch;
  const uint32_t count = batch.sizes[0].value();
  for (View* view : {&problem.A, &problem.C, &problem.out}) {
    view->rows = count;
    view->row_stride = view->batch_strides.of[0];
  }
  for (View* view : {&problem.A, &problem.B, &problem.C, &problem.out}) {
    auto& strides = view->batch_strides.of;
    std::copy(strides + 1, std::end(strides), strides);
  }
  std::copy(batch.sizes + 1, std::end(batch.sizes), batch.sizes);
  batch.count /= count;
  batch.rank = std::max(batch.rank - 1, 1);
  return problem;
}

// Several small matrices with many vectors each. The staged kernels would copy a matrix again for every few
// vectors, which they avoid only when the whole batch shares one.
bool keeps_matrix_in_registers(const Problem& problem) {
  constexpr int64_t kFewestVectors = 64;
  const View& A = problem.A;
  return problem.batch.rank > 1 && consecutive_sharing_items(A, problem.batch) >= kFewestVectors &&
         A.rows <= kMaxMatmulExtent && A.cols <= kMaxResidentColumns;
}

// A matrix of one column times a vector is both a gemv and a ger. The latter costs less for each item on the
// CPU, and on CUDA when it has an addend to read or is too long for a block to hold many.
bool scales_as_outer_product(const Problem& problem, const DeviceLimits& device) {
  constexpr int64_t kMostShortRows = 256;
  return problem.A.cols == 1 &&
         (problem.C.data != nullptr || !device.is_cuda() || problem.A.rows > kMostShortRows);
}

// Rows this short would leave most threads of the direct kernel with nothing to load.
bool is_tall_with_short_rows(const Problem& problem, bool in_packs) {
  const int64_t row_bytes = problem.A.cols * size_of(problem.dtype);
  return row_bytes < (in_packs ? kFetchBytes : 4 * kFetchBytes) && problem.A.rows * row_bytes > kStagedBytes;
}

ProductPlan select_gemv_on_cuda(const Problem& problem, const DeviceLimits& device) {
  const View& A = problem.A;
  const bool is_full = problem.part == Triangle::Full;
  // Longer rows are shared out among threads by the other kernels.
  constexpr int64_t kMostLowLatencyColumns = 16;
  if (is_full && A.cols <= kMostLowLatencyColumns &&
      is_latency_bound(problem, /*products_per_multiprocessor=*/4096, device))
    return ProductPlan::run(problem, Kernel::LowLatency, kLatencyBound);
  if (is_full && keeps_matrix_in_registers(problem))
    return ProductPlan::run(problem, Kernel::GemvResident, "several small matrices have many vectors each");

  const int bytes = size_of(problem.dtype);
  const bool in_packs = moves_in_packs(A, problem.batch, bytes);
  if (suits_staging(A, bytes, in_packs))
    return ProductPlan::run(problem, Kernel::GemvStaged, "the matrices fit in shared memory");
  // The direct kernels waste nothing on lines of whole cache lines.
  const int64_t line_bytes = (A.is_row_major() ? A.cols : A.rows) * bytes;
  if ((!in_packs || line_bytes % kCacheLineBytes != 0) && !problem.batch.is_shared(A.batch_strides) &&
      suits_staging_when_many(A, bytes, problem.batch.count, device, problem.part))
    return ProductPlan::run(problem, Kernel::GemvStaged,
                            "the matrices are many, and their lines are not aligned");
  if (!A.is_row_major())
    return ProductPlan::run(problem, Kernel::GemvColumns, "the matrix is large and column-major");
  if (is_full && is_tall_with_short_rows(problem, in_packs))
    return run_in_slices_of_rows(problem, A.cols, Kernel::GemvStaged,
                                 "a tall matrix is a batch of short ones");
  return ProductPlan::run(problem, Kernel::GemvRows, "the matrix is large and row-major");
}

constexpr const char* kSharedMatrix = "the vectors that share a matrix make a matrix product";

ProductPlan select_matrix_times_vector(const Problem& problem, const DeviceLimits& device) {
  const View& A = problem.A;
  const int bytes = size_of(problem.dtype);
  const int64_t vectors = sharing_items(A, problem.batch);
  if (is_matrix_product(A, vectors)) return ProductPlan::hand_to(kAten, kSharedMatrix);
  if (!device.is_cuda()) {
    if (is_small_product_on_cpu(A, vectors, bytes)) return ProductPlan::hand_to(kAten, kSharedMatrix);
    if (scales_as_outer_product(problem, device)) return select_outer_product(problem, device);
    return ProductPlan::run(problem, Kernel::CpuGemv, kSmallOnCpu);
  }
  if (is_refetched_too_often(A, vectors, bytes)) return ProductPlan::hand_to(kAten, kSharedMatrix);
  if (is_long_and_much_shared(A, vectors)) return ProductPlan::hand_to(kAten, kSharedMatrix);
  // A matrix in registers beats a tall product only if the vectors move four elements at a time.
  const bool is_resident = keeps_matrix_in_registers(problem) && A.rows % kVec4 == 0 && A.cols % kVec4 == 0;
  if (is_tall_product(problem) && !is_resident)
    return select_matmul(as_tall_product(problem), device, kSharedMatrix);
  if (scales_as_outer_product(problem, device)) return select_outer_product(problem, device);
  return select_gemv_on_cuda(problem, device);
}

// A triangle that many vectors share is worth a copy with zeros, which makes it a matrix like any other.
ProductPlan select_triangle_times_vector(const Problem& problem, const DeviceLimits& device) {
  const View& A = problem.A;
  const int64_t vectors = sharing_items(A, problem.batch);
  const bool is_copied = A.rows > kMaxMatmulExtent ? is_matrix_product(A, vectors)
                         : device.is_cuda()        ? is_tall_product(problem)
                                            : is_small_product_on_cpu(A, vectors, size_of(problem.dtype));
  if (is_copied)
    return ProductPlan::hand_to(kOtherOperators,
                                "many vectors share the triangle, so it is copied with zeros");
  if (!device.is_cuda()) return ProductPlan::run(problem, Kernel::CpuGemv, kSmallOnCpu);
  return select_gemv_on_cuda(problem, device);
}

}  // namespace

Plan<ProductProblem> select(const ProductProblem& problem, const DeviceLimits& device) {
  if (!problem.has_all_terms) return ProductPlan::hand_to(kAten, kTooManyTerms);
  if (problem.part != Triangle::Full) return select_triangle_times_vector(problem, device);
  if (problem.batch.terms == 1) {
    if (problem.out.cols == 1 && problem.keep == Triangle::Full)
      return select_matrix_times_vector(problem, device);
    if (problem.A.cols == 1) return select_outer_product(problem, device);
  }
  return select_matrix_times_matrix(problem, device);
}

// One pass over G saves a quarter of the memory traffic of the forward and backward passes together. But
// smaller matrices would give each warp too little to do, and 16-bit ones too much.
Plan<GerGradientsProblem> select(const GerGradientsProblem& problem, const DeviceLimits& device) {
  using GradientsPlan = Plan<GerGradientsProblem>;
  constexpr int64_t kFewestRows = 16, kFewestPacks = 4;
  const View& G = problem.G;
  const int bytes = size_of(problem.dtype);
  if (device.is_cuda() && bytes >= 4 && G.rows >= kFewestRows &&
      G.cols * bytes >= kFewestPacks * kPackBytes &&
      row_access_bytes(G, problem.batch, bytes) == kPackBytes && sharing_items(G, problem.batch) == 1) {
    return GradientsPlan::run(problem, OnlyKernel::Own, "both gradients come from one pass over the matrix");
  }
  return GradientsPlan::hand_to(kOtherOperators, "each gradient is a gemv");
}

}  // namespace glass
