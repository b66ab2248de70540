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

// Our CPU kernels take as long for one item as for a whole group of lanes, and do more arithmetic than
// LAPACK. The one-sided Jacobi method does most, and saves least by skipping the vectors.
bool suits_lapack(const SpectralProblem& problem) {
  constexpr int64_t kLeastOrder = 13, kMostOrderOfValues = 20;
  const int64_t n = problem.short_side();
  const bool is_one_sided = problem.task == SpectralTask::Svd || problem.task == SpectralTask::Polar;
  if (is_one_sided && !problem.has_left() && n > kMostOrderOfValues) return true;
  return n >= kLeastOrder && problem.batch.count < n / (is_one_sided ? 3 : 6);
}

}  // namespace

Plan<SpectralProblem> select(const SpectralProblem& problem, const DeviceLimits& device) {
  if (problem.short_side() > kMaxSpectralShortSide ||
      std::max(problem.A.rows, problem.A.cols) > kMaxSpectralLongSide)
    return SpectralPlan::hand_to(kAten, "the matrix is larger than 64 x 32");
  if (!device.is_cuda() && suits_lapack(problem))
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
