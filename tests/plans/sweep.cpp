// Plans thousands of problems for three kinds of GPU, without one. Prints a line for each kernel that was
// chosen, and one for each launch that the GPU would refuse or that would leave work undone.
#include <iostream>
#include <set>
#include <sstream>
#include <string>

#include "ops/cholesky/cuda/plan.h"
#include "ops/cholesky/routing.h"
#include "ops/product/cuda/ger_plan.h"
#include "ops/product/routing.h"
#include "ops/segmented/cuda/grouped_plan.h"
#include "ops/segmented/cuda/plan.h"
#include "ops/transpose/cuda/plan.h"

using namespace glass;
using namespace glass::gpu;

namespace {

std::set<std::string> lines;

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
    lines.insert(line.str());
  }

  bool fits(const LaunchSize& size) const { return size.shared_bytes <= device.shared_bytes_per_block; }

  void expect_launchable(const LaunchSize& size, const char* what, int most_threads = kMaxThreads) const {
    expect(size.blocks > 0 && size.blocks <= INT32_MAX && size.threads > 0 && size.threads <= most_threads &&
               fits(size),
           what);
  }

  // A thread takes each element, and finds it with a 32-bit index.
  void expect_low_latency(const LowLatencyProduct& product, int64_t elements, const char* what) const {
    expect(product.elements == elements && elements > 0 && elements <= INT32_MAX, what);
  }
};

template <class Kernel>
Kernel record(const std::string& family, Kernel kernel) {
  lines.insert("chose " + family + " " + std::to_string(static_cast<int>(kernel)));
  return kernel;
}

void plan_gemv(const Setting& s) {
  const GemvProblem problem{s.dtype, s.batch(), s.matrix(), s.dense(s.n, 1), {}, s.dense(s.m, 1)};
  const GemvShape shape = gemv_shape(problem);
  const auto expect_direct = [&](const auto& plan, int most_threads) {
    s.expect_launchable(plan.launch, "direct gemv", most_threads);
    s.expect(plan.split.k_splits.value() * plan.split.cols_per_split >= s.n, "gemv leaves columns out");
    s.expect((plan.split.k_splits.value() - 1) * s.count * s.m * 4 <= 16 << 20, "gemv's workspace");
  };
  const auto expect_staged = [&](const GemvProblem& part) {
    s.expect_launchable(plan_staged_gemv(part, s.device).launch, "staged gemv");
  };
  switch (record("GemvKernel", choose_gemv_kernel(problem, s.device))) {
    case GemvKernel::LowLatency:
      return s.expect_low_latency(low_latency_product(problem), s.count * s.m, "low-latency gemv");
    case GemvKernel::Resident:
      return;
    case GemvKernel::Staged:
      return expect_staged(problem);
    case GemvKernel::StagedSlices:
      return for_each_slice(problem, expect_staged);
    case GemvKernel::Rows:
      return expect_direct(plan_rows(shape, size_of(s.dtype), s.device), kMaxThreads);
    case GemvKernel::Columns:
      return expect_direct(plan_columns(shape, s.dtype, s.device), kMaxColumnsThreads);
  }
}

void plan_gemv_by_two_matrices(const Setting& s) {
  GemvProblem problem{s.dtype, s.batch(), s.matrix(), s.dense(s.n, 1), {}, s.dense(s.m, 1)};
  if (s.count > kMaxBatchCount / 2) return;
  problem.A.batch_strides = {{0, s.m * s.n}};
  problem.batch = {2, 2 * problem.batch.count, 1, {Divisor(s.count), Divisor(2)}};
  if (record("GemvKernel", choose_gemv_kernel(problem, s.device)) != GemvKernel::Resident) return;
  const ResidentGemvPlan plan = plan_resident_gemv(problem, s.device);
  s.expect_launchable(plan.launch, "resident gemv");
  s.expect(plan.launch.blocks / 2 * plan.vectors_per_block >= s.count, "gemv leaves vectors out");
}

void plan_update(const Setting& s, const View& A, const View& out) {
  const GerProblem problem =
      with_row_major_result({s.dtype, s.batch(), A, s.dense(s.m, 1), s.dense(s.n, 1), out});
  const auto expect_staged = [&](const GerProblem& part) {
    s.expect_launchable(plan_staged_ger(part, s.device).launch, "staged ger");
  };
  const GerKernel kernel = record("GerKernel", choose_ger_kernel(problem, s.device));
  if (kernel == GerKernel::LowLatency)
    return s.expect_low_latency(low_latency_product(problem), s.count * s.m * s.n, "low-latency ger");
  if (kernel == GerKernel::Dense) return s.expect_launchable(plan_dense_ger(problem).launch, "dense ger");
  if (kernel == GerKernel::Staged) return expect_staged(problem);
  if (kernel == GerKernel::StagedSlices) return for_each_slice(problem, expect_staged);
  s.expect_launchable(
      plan_direct_ger(problem, kernel == GerKernel::Packs ? kPackBytes / size_of(s.dtype) : 1).launch,
      "direct ger");
}

void plan_ger(const Setting& s) {
  plan_update(s, s.matrix(), s.matrix());
  plan_update(s, View{}, s.matrix());
  if (!s.row_major) plan_update(s, s.matrix(), s.dense(s.m, s.n));
  if (routing::fuses_ger_gradients(s.dense(s.m, s.n), size_of(s.dtype))) {
    const View x = s.dense(s.m, 1), y = s.dense(s.n, 1);
    s.expect_launchable(
        plan_ger_gradients({s.dtype, s.batch(), s.dense(s.m, s.n), x, y, x, y}, s.device).launch,
        "ger gradients");
  }
}

void plan_transpose(const Setting& s) {
  const TransposeProblem problem{size_of(s.dtype), s.batch(), s.matrix().transposed(), s.dense(s.n, s.m)};
  const auto expect_staged = [&](const TransposeProblem& part) {
    s.expect_launchable(plan_staged_transpose(part, s.device).launch, "staged transpose");
  };
  switch (record("TransposeKernel", choose_transpose_kernel(problem))) {
    case TransposeKernel::Staged:
      return expect_staged(problem);
    case TransposeKernel::StagedSlices:
      return for_each_slice(problem, expect_staged);
    case TransposeKernel::Tiled:
      return s.expect_launchable(plan_tiled_transpose(problem).launch, "tiled transpose");
    case TransposeKernel::Copy:
      const TransposeProblem wide = widened_copy(problem);
      return s.expect(plan_copy(wide).elements * wide.element_bytes == s.count * s.m * s.n * size_of(s.dtype),
                      "the copy's size");
  }
}

void plan_matmul(const Setting& s) {
  if (std::max(s.m, s.n) > kMaxMatmulExtent) return;
  for (const int64_t terms : {int64_t{1}, s.count}) {
    const MatmulProblem problem{
        s.dtype, s.batch(static_cast<uint32_t>(terms)), s.matrix(), s.dense(s.n, s.m), {}, s.dense(s.m, s.m)};
    if (is_latency_bound(problem, s.device))
      s.expect_low_latency(low_latency_product(problem), s.count * s.m * s.m, "low-latency matmul");
    const Factors factors = plan_factors(problem);
    const MatmulKernel kernel = record("MatmulKernel", choose_matmul_kernel(problem, factors, s.device));
    s.expect(kernel != MatmulKernel::TensorCores || s.device.architecture >= 80, "tensor cores before sm_80");
    const LaunchSize size = kernel == MatmulKernel::BatchReduce
                                ? plan_batch_reduce(problem, factors, s.device).launch
                                : plan_staged_matmul(problem, kernel, factors, s.device).launch;
    // A float64 product that does not fit is halved.
    if (s.fits(size) || s.dtype != DType::Float64) s.expect_launchable(size, "matmul");
  }
}

void plan_long_matmuls(const Setting& s) {
  if (s.m <= kMaxMatmulExtent || s.n > kMaxMatmulExtent) return;
  const int64_t small = std::min(routing::kLargestOfManyResults / s.n, kMaxMatmulExtent);
  const View tall = s.matrix(), factor = s.dense(s.n, small), flat = s.dense(small, s.m, !s.row_major);
  const auto expect_covered = [&](const View& A, const View& B) {
    int64_t elements = 0;
    const MatmulProblem problem{s.dtype, s.batch(), A, B, {}, s.dense(A.rows, B.cols)};
    for_each_slice(problem, [&](const MatmulProblem& part) {
      const Factors factors = plan_factors(part);
      const MatmulKernel kernel = choose_matmul_kernel(part, factors, s.device);
      const LaunchSize size = plan_staged_matmul(part, kernel, factors, s.device).launch;
      // A product that does not fit is halved, which leaves B whole.
      s.expect(factors.B.tile.matrix_bytes < s.device.shared_bytes_per_block * 3 / 4, "a long matmul's B");
      if (s.fits(size)) s.expect_launchable(size, "long matmul");
      elements += part.batch.count * part.out.rows * part.out.cols;
    });
    s.expect(elements == s.count * A.rows * B.cols, "the slices leave part of a product out");
  };
  expect_covered(tall, factor);
  expect_covered(factor.transposed(), tall.transposed());
  if (routing::stages_long_inner(flat, tall, s.count, size_of(s.dtype), /*on_cuda=*/true))
    expect_covered(flat, tall);
}

void expect_factoring(const Setting& s, const LaunchSize& size, const FactorTeams& teams) {
  s.expect_launchable(size, "factorisation");
  s.expect(s.m <= kMaxOrderByThread || size.threads / teams.items_at_once.value() * teams.rows >= s.m,
           "the factorisation leaves rows out");
}

void plan_factorisations(const Setting& s) {
  if (routing::cuda_factors_with_aten(s.m, s.count, s.dtype, s.device.shared_bytes_per_block)) return;
  const View A = s.dense(s.m, s.m, s.row_major), out = s.dense(s.m, s.m);
  const CholeskyPlan plan = plan_cholesky({s.dtype, s.batch(), A, out, {}}, s.device);
  expect_factoring(s, plan.launch, plan.teams);
  if (routing::fuses_cholesky_gradient(s.m, s.dtype, /*on_cuda=*/true)) {
    s.expect_launchable(plan_cholesky_gradient({s.dtype, s.batch(), A, A, out}, s.device).launch,
                        "cholesky's gradient");
  }
  if (routing::fuses_factor_gradient(s.m, s.n, s.dtype, /*on_cuda=*/true)) {
    FactorGradientProblem problem{s.dtype, s.batch(), A, s.matrix(), s.matrix(), out};
    s.expect_launchable(plan_factor_gradient(problem, s.device).launch, "a factor's gradient");
    if (!routing::fuses_solve_gradients(s.m, s.n)) return;
    problem.solved = s.matrix();
    s.expect_launchable(plan_factor_gradient(problem, s.device).launch, "a solve's gradients");
  }
}

void plan_solves(const Setting& s) {
  if (s.count * s.m * s.m > int64_t{1} << 33) return;
  const View A = s.dense(s.m, s.m, s.row_major), B = s.matrix(), out = s.dense(s.m, s.n);
  SolveProblem problem{s.dtype, s.batch(), A, B, out};
  problem.stages_large =
      routing::stages_large_solve(s.m, s.count * s.n, s.dtype, s.device.shared_bytes_per_block);
  if (record("SolveKernel", choose_solve_kernel(problem, s.device)) == SolveKernel::Streamed) {
    const StreamedSolvePlan plan = plan_streamed_solve(problem, s.device);
    s.expect(plan.panels * plan.launch.threads >= s.m, "the solve leaves rows out");
    return s.expect_launchable(plan.launch, "streamed solve");
  }
  int64_t solved = 0;
  for_each_stageable(problem, s.device, [&](const SolveProblem& part) {
    s.expect_launchable(plan_staged_solve(part, part.part, s.device).launch, "staged solve");
    if (!s.row_major) {
      SolveProblem from_the_right = part;
      from_the_right.out = part.B;
      s.expect_launchable(plan_staged_solve(from_the_right, part.part, s.device).launch,
                          "solve from the right");
    }
    solved += part.batch.count * part.B.cols;
    if (s.m > kMaxCholeskyOrder) return;
    const CholeskySolvePlan plan =
        plan_cholesky_solve({s.dtype, part.batch, part.A, part.B, part.out, false}, s.device);
    expect_factoring(s, plan.solve.launch, plan.teams);
  });
  s.expect(solved == s.count * s.n, "the slices leave right-hand sides out");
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
    if (const auto plan = plan_grouped(problem, s.device))
      s.expect_launchable(plan->launch, "grouped segments");
    if (record("SegmentedKernel", choose_segmented_kernel(problem, s.device)) == SegmentedKernel::Staged) {
      s.expect_launchable(plan_staged_segments(problem, s.device).launch, "staged segments");
    }
    SegmentedGemvProblem batched = problem;
    batched.batch = s.batch();
    if (record("SegmentedKernel", choose_segmented_kernel(batched, s.device)) == SegmentedKernel::Batched) {
      const BatchedSegmentsPlan plan = plan_batched_segments(batched, s.device);
      s.expect_launchable(plan.launch, "batched segments");
      s.expect(plan.tasks == plan.item_step.value() * s.count * s.m, "the batch leaves rows out");
    }
    const Replication replication = plan_replication(problem);
    s.expect((replication.copies - 1) * replication.elements * 8 <= 16 << 20, "the copies' workspace");

    SegmentedGerProblem outer{problem, problem.x, problem.x};
    outer.out = {s.dense(s.m, s.n), {}, s.m * s.n, matrices};
    record("SegmentedKernel", choose_segmented_kernel(outer));
    outer.unset_matrices = matrices;
    for (const Pass pass : {Pass::All, Pass::FirstWriters, Pass::Others})
      expect_outer(s, plan_outer(outer, pass, s.device));
    outer.segments = 3;
    outer.batch = s.batch(static_cast<uint32_t>(s.count));
    expect_outer(s, plan_outer(outer, Pass::All, s.device));
    problem.deterministic = true;
    record("SegmentedKernel", choose_segmented_kernel(problem, s.device));
    s.expect_launchable(plan_deterministic(problem).launch, "deterministic sums");
  }
}

}  // namespace

int main() {
  constexpr DeviceLimits kT4{40, 64 << 10, 75}, kRtx3060{28, 99 << 10, 86}, kH100{132, 227 << 10, 90};
  constexpr int64_t kExtents[] = {1,  2,  3,   4,   6,   8,   16,  19,  32,  47,  48,   63,   64,   65,
                                  90, 94, 125, 128, 129, 136, 167, 232, 235, 238, 1000, 3000, 4096, 70001};
  for (const DeviceLimits& device : {kT4, kRtx3060, kH100}) {
    for (const DType dtype : {DType::Float32, DType::Float64, DType::BFloat16}) {
      for (const int64_t count : {1, 7, 300, 100'000}) {
        for (const int64_t m : kExtents) {
          for (const int64_t n : kExtents) {
            if (count * m * n > int64_t{1} << 33) continue;
            for (const int layout : {0, 1, 2, 3}) {
              const Setting setting{device, dtype, count, m, n, layout % 2 == 0, layout < 2};
              for (const auto plan :
                   {plan_gemv, plan_gemv_by_two_matrices, plan_ger, plan_transpose, plan_matmul,
                    plan_long_matmuls, plan_factorisations, plan_solves, plan_segments})
                plan(setting);
            }
          }
        }
      }
    }
  }
  for (const std::string& line : lines) std::cout << line << '\n';
}
