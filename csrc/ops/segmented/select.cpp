// On an H100, in float32 unless noted. The gain is the time without the special case over that with it.
//
//   special case                 the call that justifies it                    gain
//   groups_by_matrix             2^20 segments over 8 matrices of 32 x 32       7.0
//   shares_indices_across_batch  2^17 items of 12 segments of 6 x 6             1.4
//   gathers_matrices             2^20 segments over as many matrices of 6 x 6   1.4
//   sorts_outer_products         the first call, forward and backward           2.5
//   uses_first_writers           2^20 permuted 6 x 6, forward and backward      1.5
#include "ops/segmented/select.h"

#include <utility>

#include "ops/segmented/cuda/grouped_plan.h"

namespace glass {
namespace {

using namespace gpu;
using Kernel = SegmentedKernel;

constexpr const char* kAnyOnCpu = "it takes all segments";
constexpr const char* kReproducible = "deterministic algorithms are on, and the segments may share outputs";

// A few matrices that are picked by many segments. Below these sizes, reading each segment's matrix from the
// cache takes no longer than the launch that groups them.
bool groups_by_matrix(const SegmentedGemvProblem& problem, const DeviceLimits& device) {
  constexpr int64_t kSmallestMatrixBytes = 1024, kFewestTotalBytes = 64 << 20;
  const View& A = problem.A.view;
  const int64_t matrices = problem.A.limit, matrix_bytes = A.rows * A.cols * size_of(problem.dtype);
  const bool is_picked_often = problem.addressing == Addressing::Rows && problem.A.index.data != nullptr &&
                               problem.segments <= INT32_MAX && matrices > 0 &&
                               std::min<int64_t>(problem.segments, kWindow) >= kSmallestGroup * matrices;
  if (!is_picked_often || matrix_bytes < kSmallestMatrixBytes ||
      problem.batch.count * problem.segments < ceil_div(kFewestTotalBytes, matrix_bytes) ||
      columns_per_term(A.cols) == 0)
    return false;
  const GroupedPlan plan = plan_grouped(problem, device);
  return 2 * working_blocks(problem, plan) >= device.multiprocessors &&
         plan.launch.shared_bytes <= device.shared_bytes_per_block;
}

bool shares_indices_across_batch(const SegmentedGemvProblem& problem) {
  constexpr int64_t kFewestItems = 8;
  const Batch& batch = problem.batch;
  // Each row finds its segment anew, which many very short rows do not repay.
  const View& A = problem.A.view;
  const bool is_narrow = A.cols < kVec4 && A.rows >= 16 && batch.terms == 1;
  return batch.rank == 1 && batch.count >= kFewestItems && A.cols <= kMaxBatchedColumns && !is_narrow &&
         problem.segments <= INT32_MAX / problem.out.view.rows / batch.count;
}

// In packs, a gather of large matrices gains nothing over the direct kernels.
bool gathers_matrices(const SegmentedGemvProblem& problem, const DeviceLimits& device) {
  const View& A = problem.A.view;
  const int bytes = size_of(problem.dtype);
  const bool in_packs = moves_in_packs(A, problem.batch, bytes);
  return suits_staging(A, bytes, in_packs) ||
         (!in_packs && suits_staging_when_many(A, bytes, problem.batch.count * problem.segments, device));
}

// The kernels write along rows, so a column-major result is computed as its transpose.
SegmentedGerProblem with_row_major_result(SegmentedGerProblem problem) {
  const View& out = problem.out.view;
  // With offsets even a single row counts as column-major if it has gaps, which the deterministic sums must
  // know of.
  const bool by_offset = problem.addressing == Addressing::Offsets;
  if (by_offset ? out.col_stride == problem.out.step : out.is_row_major()) return problem;
  problem.out.view = problem.out.view.transposed();
  std::swap(problem.x, problem.y);
  return problem;
}

}  // namespace

Plan<SegmentedGemvProblem> select(const SegmentedGemvProblem& problem, const DeviceLimits& device) {
  const auto run = [&](Kernel kernel, const char* reason) {
    return Plan<SegmentedGemvProblem>::run(problem, kernel, reason);
  };
  const View& A = problem.A.view;
  if (!device.is_cuda()) return run(Kernel::Cpu, kAnyOnCpu);
  if (problem.accumulate && problem.deterministic) return run(Kernel::Deterministic, kReproducible);
  if (groups_by_matrix(problem, device))
    return run(Kernel::Grouped, "the segments that share a matrix make a matrix product");
  if (shares_indices_across_batch(problem))
    return run(Kernel::Batched, "the segments are small, and a batch shares their indices");
  if (A.cols == 0) return run(Kernel::Rows, "there is nothing to multiply");
  if (gathers_matrices(problem, device)) return run(Kernel::Staged, "the matrices fit in shared memory");
  return run(A.is_row_major() ? Kernel::Rows : Kernel::Columns, "the matrices are large");
}

Plan<SegmentedGerProblem> select(const SegmentedGerProblem& problem, const DeviceLimits& device) {
  using OuterProducts = Plan<SegmentedGerProblem>;
  if (!device.is_cuda()) return OuterProducts::run(problem, Kernel::Cpu, kAnyOnCpu);
  const auto run = [&](Kernel kernel, const char* reason) {
    return OuterProducts::run(with_row_major_result(problem), kernel, reason);
  };
  if (problem.accumulate && problem.deterministic) return run(Kernel::Deterministic, kReproducible);
  if (problem.unset_matrices > 0)
    return run(Kernel::FirstWriters, "a segment of each matrix can write it, in place of zeros");
  return run(Kernel::Outer, problem.order != nullptr
                                ? "sorted outer products are summed before they are added"
                                : "the outer products are written or added one by one");
}

}  // namespace glass
