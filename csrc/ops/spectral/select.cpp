// What the special cases gain, as the time without them over that with them. On an H100, in float32:
//
//   fits_one_thread         eigh of order 3            5.6     of order 10   2.3
//                           svd of order 3             4.1     of order 8    1.2
//                           qr of order 3              2.9     of order 12   2.4
//
// On two cores of an AMD EPYC:
//
//   leaves_lanes_idle       one svd of order 16        1.9     of order 32   7.5
//                           one eigh of order 24       1.5     of order 32   2.5
//   has_large_values_only   1,024 svdvals of order 21  1.3     of order 32   2.1
#include "ops/spectral/select.h"

#include "ops/spectral/cuda/plan.h"

namespace glass {
namespace {

using Kernel = SpectralProblem::Kernel;
using SpectralPlan = Plan<SpectralProblem>;

// A thread has the registers for all that it works on, and so needs no shuffle or barrier.
bool fits_one_thread(const SpectralProblem& problem) {
  constexpr int64_t kMostRegisters = 160;
  // A sweep is unrolled, and a longer one would take too long to compile.
  constexpr int64_t kMostRotatedColumns = 10;
  const int64_t m = problem.A.rows, n = problem.A.cols;
  const bool rotates = problem.task != SpectralTask::Qr;
  const int64_t of_A =
      problem.task == SpectralTask::Eigh ? n * (n + 1) / 2 : m * std::max(n, problem.left_columns());
  const int64_t elements = of_A + (rotates && problem.has_left() ? n * n : 0);
  return elements * size_of(compute_dtype(problem.dtype)) / 4 <= kMostRegisters &&
         (!rotates || n <= kMostRotatedColumns);
}

// Our CPU kernels take as long for one item as for a whole group of lanes. The one-sided Jacobi method does
// the most arithmetic, and so needs the most items.
bool leaves_lanes_idle(const SpectralProblem& problem) {
  const int64_t n = problem.short_side(), items = problem.batch.count;
  const bool is_one_sided = problem.task == SpectralTask::Svd || problem.task == SpectralTask::Polar;
  return is_one_sided ? n >= 16 && items < n / 3 : n >= 24 && items < 4;
}

// LAPACK saves far more than that method by skipping the vectors.
bool has_large_values_only(const SpectralProblem& problem) {
  return problem.task == SpectralTask::Svd && !problem.has_left() && problem.dtype == DType::Float64 &&
         problem.short_side() > 20;
}

}  // namespace

Plan<SpectralProblem> select(const SpectralProblem& problem, const DeviceLimits& device) {
  if (problem.short_side() > kMaxSpectralShortSide ||
      std::max(problem.A.rows, problem.A.cols) > kMaxSpectralLongSide)
    return SpectralPlan::hand_to(kAten, "the matrix is larger than 64 x 32");
  if (!device.is_cuda() && (leaves_lanes_idle(problem) || has_large_values_only(problem)))
    return SpectralPlan::hand_to(kAten, "LAPACK is faster at this size and batch");
  if (!device.is_cuda()) return SpectralPlan::run(problem, Kernel::Cpu, "the matrix is at most 64 x 32");
  const Kernel kernel = fits_one_thread(problem) ? Kernel::ByThreads : Kernel::ByTiles;
  if (gpu::plan_spectral({problem, kernel}, device).launch.shared_bytes > device.shared_bytes_per_block)
    return SpectralPlan::hand_to(kAten, "the factors do not fit in this GPU's shared memory");
  return SpectralPlan::run(problem, kernel,
                           kernel == Kernel::ByThreads ? "a matrix fits in a thread's registers"
                                                       : "a column fits in a lane's registers");
}

}  // namespace glass
