// Plans thousands of problems for three kinds of GPU, without one. Prints a line for each launch that the GPU
// would refuse or that would leave work undone, and then how many launches it checked.
#include <iostream>
#include <set>
#include <sstream>
#include <string>

#include "ops/cholesky/cuda/plan.h"
#include "ops/cholesky/select.h"
#include "ops/lu/cuda/plan.h"
#include "ops/lu/select.h"
#include "ops/product/cuda/ger_plan.h"
#include "ops/product/select.h"
#include "ops/segmented/cuda/grouped_plan.h"
#include "ops/segmented/select.h"
#include "ops/spectral/cuda/plan.h"
#include "ops/spectral/select.h"
#include "ops/transpose/select.h"

using namespace glass;
using namespace glass::gpu;

namespace {

std::set<std::string> faults;
int64_t launches = 0;

struct Setting {
  DeviceLimits device;
  DType dtype;
  int64_t count, m, n;
  bool row_major, aligned;

  Batch batch(uint32_t terms = 1) const {
    Batch batch;
    batch.count = static_cast<uint32_t>(count);
    batch.terms = terms;
    batch.sizes[0] = Divisor(count);
    return batch;
  }

  View dense(int64_t rows, int64_t cols, bool by_rows = true) const {
    const intptr_t address = 4096 + (aligned ? 0 : size_of(dtype));
    return {reinterpret_cast<void*>(address),
            rows,
            cols,
            by_rows ? cols : 1,
            by_rows ? 1 : rows,
            {{rows * cols}}};
  }

  View matrix() const { return dense(m, n, row_major); }

  void expect(bool condition, const char* what) const {
    if (condition) return;
    std::ostringstream line;
    line << "fault " << what << ": sm_" << device.architecture << ", " << size_of(dtype) << "-byte, " << count
         << " x " << m << " x " << n << (row_major ? "" : ", column-major")
         << (aligned ? "" : ", misaligned");
    faults.insert(line.str());
  }

  void expect_launchable(const LaunchSize& size, const char* what, int most_threads = kMaxThreads) const {
    ++launches;
    expect(size.blocks > 0 && size.blocks <= INT32_MAX && size.threads > 0 && size.threads <= most_threads &&
               size.shared_bytes <= device.shared_bytes_per_block,
           what);
  }

  // Checks each step of the problem's plan, and that together they cover its result.
  template <class Problem, class Check>
  void check_plan(const Problem& problem, Check check) const {
    const auto elements = [](const Problem& part) {
      return part.batch.count / part.batch.terms * part.out.rows * part.out.cols;
    };
    const Plan<Problem> plan = select(problem, device);
    int64_t covered = 0;
    for (const Step<Problem>& step : plan.steps) {
      check(step);
      covered += elements(step);
    }
    expect(covered == (plan.handed_to == nullptr ? elements(problem) : 0),
           "the steps leave part of a result out");
  }
};

void check_product_step(const Setting& s, const Step<ProductProblem>& step) {
  using Kernel = ProductKernel;
  const GemvProblem gemv = as_gemv(step);
  const GerProblem ger = as_ger(step);
  const int bytes = size_of(s.dtype);
  const int64_t elements = step.batch.count * step.out.rows * step.out.cols;
  const auto expect_direct = [&](const auto& plan, int most_threads) {
    s.expect_launchable(plan.launch, "direct gemv", most_threads);
    s.expect(plan.split.k_splits.value() * plan.split.cols_per_split >= step.A.cols,
             "gemv leaves columns out");
    s.expect((plan.split.k_splits.value() - 1) * elements * 4 <= 16 << 20, "gemv's workspace");
  };
  switch (step.kernel) {
    case Kernel::LowLatency:
      return s.expect(elements <= INT32_MAX && step.batch.rank == 1, "the low-latency kernel's indices");
    case Kernel::GemvResident: {
      const ResidentGemvPlan plan = plan_resident_gemv(gemv, s.device);
      s.expect_launchable(plan.launch, "resident gemv");
      return s.expect(plan.launch.blocks * plan.vectors_per_block >= step.batch.count,
                      "gemv leaves vectors out");
    }
    case Kernel::GemvStaged:
      return s.expect_launchable(plan_staged_gemv(gemv, s.device).launch, "staged gemv");
    case Kernel::GemvRows:
      return expect_direct(plan_rows(gemv_shape(gemv), bytes, s.device), kMaxThreads);
    case Kernel::GemvColumns:
      return expect_direct(plan_columns(gemv_shape(gemv), s.dtype, s.device), kMaxColumnsThreads);
    case Kernel::GerDense:
      return s.expect_launchable(plan_dense_ger(ger).launch, "dense ger");
    case Kernel::GerStaged:
      return s.expect_launchable(plan_staged_ger(ger, s.device).launch, "staged ger");
    case Kernel::GerPacks:
    case Kernel::GerElements:
      return s.expect_launchable(
          plan_direct_ger(ger, step.kernel == Kernel::GerPacks ? kPackBytes / bytes : 1).launch,
          "direct ger");
    case Kernel::BatchReduce:
      return s.expect_launchable(plan_batch_reduce(step, plan_factors(step), s.device).launch,
                                 "batch-reduce");
    default:
      s.expect(step.kernel != Kernel::TensorCores || s.device.architecture >= 80,
               "tensor cores before sm_80");
      s.expect_launchable(plan_staged_matmul(step, plan_factors(step), s.device).launch, "staged matmul");
  }
}

void plan_products(const Setting& s) {
  const auto check = [&](const Batch& batch, const View& A, const View& B, const View& C, const View& out) {
    if (batch.count / batch.terms * out.rows * out.cols > int64_t{1} << 33) return;
    s.check_plan(ProductProblem{s.dtype, batch, A, B, C, out},
                 [&](const auto& step) { check_product_step(s, step); });
  };
  const auto multiply = [&](const Batch& batch, const View& A, const View& B) {
    check(batch, A, B, {}, s.dense(A.rows, B.cols));
  };
  const View A = s.matrix(), x = s.dense(s.n, 1), y = s.dense(s.m, 1);
  multiply(s.batch(), A, x);
  View one_of_two = A;
  one_of_two.batch_strides = {{0, s.m * s.n}};
  multiply({2, 2 * s.batch().count, 1, {Divisor(s.count), Divisor(2)}}, one_of_two, x);

  check(s.batch(), y, x.transposed(), A, A);
  check(s.batch(), y, x.transposed(), {}, A);
  check(s.batch(), y, x.transposed(), A, s.dense(s.m, s.n));
  for (const auto& step : select(GerGradientsProblem{s.dtype, s.batch(), A, y, x, y, x}, s.device).steps)
    s.expect_launchable(plan_ger_gradients(step, s.device).launch, "ger gradients");

  multiply(s.batch(), A, s.dense(s.n, s.m));
  multiply(s.batch(static_cast<uint32_t>(s.count)), A, s.dense(s.n, s.m));
  // A long matrix, and a small one on either side of it.
  const int64_t small = std::clamp<int64_t>(256 / s.n, 1, kMaxMatmulExtent);
  multiply(s.batch(), A, s.dense(s.n, small));
  multiply(s.batch(), s.dense(s.n, small).transposed(), A.transposed());
  multiply(s.batch(), s.dense(small, s.m, !s.row_major), A);
}

void plan_transpose(const Setting& s) {
  const TransposeProblem problem{size_of(s.dtype), s.batch(), s.matrix().transposed(), s.dense(s.n, s.m)};
  int64_t bytes = 0;
  for (const auto& step : select(problem, s.device).steps) {
    s.expect_launchable(step.kernel == TransposeProblem::Kernel::Staged
                            ? plan_staged_transpose(step, s.device).launch
                        : step.kernel == TransposeProblem::Kernel::Tiled ? plan_tiled_transpose(step).launch
                                                                         : plan_copy(step).launch,
                        "transpose");
    bytes += step.batch.count * step.out.rows * step.out.cols * step.element_bytes;
  }
  s.expect(bytes == s.count * s.m * s.n * size_of(s.dtype), "the transpose leaves bytes out");
}

void expect_factoring(const Setting& s, const LaunchSize& size, const FactorTeams& teams) {
  s.expect_launchable(size, "factorisation");
  s.expect(s.m <= kMaxOrderByThread || size.threads / teams.items_at_once.value() * teams.rows >= s.m,
           "the factorisation leaves rows out");
}

void plan_factorisations(const Setting& s) {
  const View A = s.dense(s.m, s.m, s.row_major), out = s.dense(s.m, s.m);
  for (const auto& step : select(CholeskyProblem{s.dtype, s.batch(), A, out, {}}, s.device).steps) {
    const CholeskyPlan plan = plan_cholesky(step, s.device);
    expect_factoring(s, plan.launch, plan.teams);
  }
  s.check_plan(CholeskyGradientProblem{s.dtype, s.batch(), A, A, out}, [&](const auto& step) {
    s.expect_launchable(plan_cholesky_gradient(step, s.device).launch, "cholesky's gradient");
  });
  for (const View& solved : {View{}, s.matrix()}) {
    s.check_plan(FactorGradientProblem{s.dtype, s.batch(), A, s.matrix(), s.matrix(), out, solved},
                 [&](const auto& step) {
                   s.expect_launchable(plan_factor_gradient(step, s.device).launch, "a factor's gradient");
                 });
  }
}

void plan_solves(const Setting& s) {
  if (s.count * s.m * s.m > int64_t{1} << 33) return;
  const View A = s.dense(s.m, s.m, s.row_major), B = s.matrix();
  // The result of a solve from the right is column-major.
  for (const View& out : {s.dense(s.m, s.n), B}) {
    s.check_plan(SolveProblem{s.dtype, s.batch(), A, B, out}, [&](const auto& step) {
      if (step.kernel == SolveKernel::Streamed) {
        const StreamedSolvePlan plan = plan_streamed_solve(step, s.device);
        s.expect(plan.panels * plan.launch.threads >= s.m, "the solve leaves rows out");
        return s.expect_launchable(plan.launch, "streamed solve");
      }
      const SolveTask task{step.kernel == SolveKernel::ByWarps};
      s.expect_launchable(plan_staged_solve(step, step.part, s.device, task).launch, "staged solve");
    });
  }
  s.check_plan(CholeskySolveProblem{s.dtype, s.batch(), A, B, s.dense(s.m, s.n), false},
               [&](const auto& step) {
                 const CholeskySolvePlan plan = plan_cholesky_solve(step, s.device);
                 expect_factoring(s, plan.solve.launch, plan.teams);
               });
}

void plan_general_solves(const Setting& s) {
  if (s.m > kMaxLuOrder) return;
  const View A = s.dense(s.m, s.m, s.row_major), square = s.dense(s.m, s.m);
  for (const LuProblem& problem :
       {LuProblem{LuTask::Solve, s.dtype, s.batch(), A, s.matrix(), s.dense(s.m, s.n)},
        LuProblem{LuTask::Invert, s.dtype, s.batch(), A, {}, square},
        LuProblem{LuTask::Sandwich, s.dtype, s.batch(), A, A, square}}) {
    s.check_plan(problem, [&](const auto& step) {
      s.expect_launchable(plan_lu(step, s.device).launch, "LU", kMostTeamThreads);
    });
  }
}

// Only before sm_80 is shared memory too small for the largest factors.
void plan_decompositions(const Setting& s) {
  const int64_t k = std::min(s.m, s.n);
  if (k > kMaxSpectralShortSide || s.m + s.n - k > kMaxSpectralLongSide) return;
  for (const int64_t columns : {k, s.m}) {
    const View left = s.dense(s.m, columns), values = s.dense(k, 1);
    std::vector<SpectralProblem> problems{
        {SpectralTask::Qr, s.dtype, s.batch(), s.matrix(), left, {}, s.dense(columns, s.n)}};
    if (s.m >= s.n)
      problems.push_back({SpectralTask::Svd, s.dtype, s.batch(), s.matrix(), left, values, s.dense(k, k)});
    if (s.m == s.n)
      problems.push_back({SpectralTask::Eigh, s.dtype, s.batch(), s.matrix(), left, values, {}});
    for (const SpectralProblem& problem : problems) {
      const Plan<SpectralProblem> plan = select(problem, s.device);
      s.expect(plan.handed_to == nullptr || s.device.architecture < 80, "a decomposition fits");
      for (const auto& step : plan.steps)
        s.expect_launchable(plan_spectral(step, s.device).launch, "decomposition", kMostTeamThreads);
    }
  }
}

void expect_outer(const Setting& s, const OuterPlan& plan) {
  s.expect_launchable(plan.launch, "outer products");
  const int64_t patches = plan.patches_per_block.value(), parts = plan.blocks_per_run.value();
  s.expect(parts * patches >= plan.patches && plan.teams * patches <= plan.launch.threads,
           "outer products leave patches out");
  s.expect(plan.launch.blocks / parts * plan.products_per_block >= plan.products &&
               (plan.patch == Patch::Block ? plan.products_per_block <= plan.teams * plan.run_length
                                           : plan.run_length == 1),
           "outer products leave products out");
}

void plan_segments(const Setting& s) {
  for (const int64_t matrices : {s.count, int64_t{3}}) {
    SegmentedGemvProblem problem;
    problem.dtype = s.dtype;
    problem.segments = s.count;
    problem.addressing = Addressing::Rows;
    problem.A = {s.matrix(), {}, s.m * s.n, matrices};
    problem.x = {s.dense(s.n, 1), {}, s.n, s.count};
    problem.out = {s.dense(s.m, 1), {}, s.m, matrices};
    problem.accumulate = true;
    problem.A.index.data = &matrices;
    const auto kernel_for = [&](const SegmentedGemvProblem& given) {
      return select(given, s.device).steps.at(0).kernel;
    };
    if (kernel_for(problem) == SegmentedKernel::Grouped)
      s.expect_launchable(plan_grouped(problem, s.device).launch, "grouped segments");
    if (kernel_for(problem) == SegmentedKernel::Staged)
      s.expect_launchable(plan_staged_segments(problem, s.device).launch, "staged segments");
    SegmentedGemvProblem batched = problem;
    batched.batch = s.batch();
    if (kernel_for(batched) == SegmentedKernel::Batched) {
      const BatchedSegmentsPlan plan = plan_batched_segments(batched, s.device);
      s.expect_launchable(plan.launch, "batched segments");
      s.expect(plan.tasks == plan.item_step.value() * s.count * s.m, "the batch leaves rows out");
    }
    const Replication replication = plan_replication(problem);
    s.expect((replication.copies - 1) * replication.elements * 8 <= 16 << 20, "the copies' workspace");

    SegmentedGerProblem outer{problem, problem.x, problem.x};
    outer.out = {s.dense(s.m, s.n), {}, s.m * s.n, matrices};
    outer.unset_matrices = matrices;
    for (const Pass pass : {Pass::All, Pass::FirstWriters, Pass::Others})
      expect_outer(s, plan_outer(outer, pass, s.device));
    outer.segments = 3;
    outer.batch = s.batch(static_cast<uint32_t>(s.count));
    expect_outer(s, plan_outer(outer, Pass::All, s.device));
    problem.deterministic = true;
    s.expect_launchable(plan_deterministic(problem).launch, "deterministic sums");
  }
}

}  // namespace

int main() {
  constexpr DeviceLimits kT4{40, 64 << 10, 75, 75}, kRtx3060{28, 99 << 10, 86, 86},
      kH100{132, 227 << 10, 90, 90};
  constexpr int64_t kExtents[] = {1,   2,   3,   4,   6,   8,    10,   13,   16,   19,  22,
                                  32,  47,  48,  63,  64,  65,   90,   94,   125,  128, 129,
                                  136, 167, 232, 235, 238, 1000, 3000, 4096, 70001};
  for (const DeviceLimits& device : {kT4, kRtx3060, kH100}) {
    for (const DType dtype : {DType::Float32, DType::Float64, DType::BFloat16}) {
      for (const int64_t count : {1, 7, 300, 100'000}) {
        for (const int64_t m : kExtents) {
          for (const int64_t n : kExtents) {
            if (count * m * n > int64_t{1} << 33) continue;
            for (const int layout : {0, 1, 2, 3}) {
              const Setting setting{device, dtype, count, m, n, layout % 2 == 0, layout < 2};
              for (const auto plan : {plan_products, plan_transpose, plan_factorisations, plan_solves,
                                      plan_general_solves, plan_decompositions, plan_segments})
                plan(setting);
            }
          }
        }
      }
    }
  }
  for (const std::string& fault : faults) std::cout << fault << '\n';
  std::cout << launches << '\n';
}
