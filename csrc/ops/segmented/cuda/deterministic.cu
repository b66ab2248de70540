// Reproducible sums into shared outputs. With the segments sorted by destination, those that cover one
// element of the result are adjacent: a team finds them by bisection and adds them in a fixed order, without
// atomics.
#include "glass/detail/gemv.cuh"
#include "ops/segmented/cuda/segments.cuh"

namespace glass::gpu {
namespace {

// One segment's share of element (row, col) of its result.
template <class T>
GLASS_DEVICE Compute<T> contribution(const SegmentedGemvProblem& problem, Segment segment, int64_t row,
                                     int64_t) {
  const View& matrix = problem.A.view;
  Compute<T> product = 0;
  if (matrix.cols > 0) {
    const T* A = pointer_to<T>(problem, problem.A, segment);
    const T* x = pointer_to<T>(problem, problem.x, segment);
    if (A == nullptr || x == nullptr) return 0;
    product = detail::dot<Compute<T>>(
        0, matrix.cols, [&](int64_t j) { return widen(A[row * matrix.row_stride + j * matrix.col_stride]); },
        [&](int64_t j) { return widen(x[j * problem.x.view.row_stride]); });
  }
  return Destination<T>(problem, segment).value(problem, row, product);
}

template <class T>
GLASS_DEVICE Compute<T> contribution(const SegmentedGerProblem& problem, Segment segment, int64_t row,
                                     int64_t col) {
  const T* x = pointer_to<T>(problem, problem.x, segment);
  const T* y = pointer_to<T>(problem, problem.y, segment);
  if (x == nullptr || y == nullptr) return 0;
  return static_cast<Compute<T>>(problem.alpha) * widen(x[row * problem.x.view.row_stride]) *
         widen(y[col * problem.y.view.row_stride]);
}

GLASS_DEVICE int64_t segment_at(const SegmentedProblem& problem, int64_t position) {
  return problem.order != nullptr ? problem.order[position] : position;
}

// The first position whose segment's index into the result is at least `key`.
GLASS_DEVICE int64_t first_position_from(const SegmentedProblem& problem, int64_t key) {
  int64_t low = 0, high = problem.segments;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (problem.out.index[segment_at(problem, middle)] < key) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

template <class T, class Problem>
__global__ void __launch_bounds__(kMaxThreads)
    segmented_deterministic_kernel(const __grid_constant__ Problem problem,
                                   const __grid_constant__ DeterministicPlan plan) {
  sync_dependent_launch();
  // The search below never finds a segment whose destination is out of range. Such a segment sorts first or
  // last, so check those two.
  if (blockIdx.x == 0 && threadIdx.x < 2)
    locate(problem, problem.out, {0, segment_at(problem, threadIdx.x * (problem.segments - 1))});

  const auto [task, rank] = team_member(plan.team);
  const auto [result_and_key, place] = plan.places.divide(task);
  const auto [result, key] = plan.keys.divide(result_and_key);
  const auto first_item = static_cast<uint32_t>(result * problem.batch.terms);
  const View& out = problem.out.view;
  Compute<T> sum[1] = {};
  if (task < plan.tasks) {
    const int64_t begin = first_position_from(problem, key - plan.keys_per_segment + 1);
    const int64_t products = (first_position_from(problem, key + 1) - begin) * problem.batch.terms;
    for (int64_t product = rank; product < products; product += plan.team) {
      const auto [position, term] = plan.terms.divide(product);
      const Segment segment{static_cast<uint32_t>(first_item + term), segment_at(problem, begin + position)};
      const auto [row, col] = plan.places_per_line.divide(place + key - problem.out.index[segment.index]);
      if (col < out.cols) sum[0] += contribution<T>(problem, segment, row, col);
    }
  }
  sum_over_team(sum, plan.team);
  if (task >= plan.tasks || rank != 0) return;
  const auto [row, col] = plan.places_per_line.divide(place);
  AddToResult<Compute<T>>{out.template item<Compute<T>>(problem.batch, first_item)}(
      key * problem.out.step + row * out.row_stride + col * out.col_stride, sum[0]);
}

template <class Problem>
void launch_deterministic_kernel(const Problem& problem, CudaContext& context) {
  DeterministicPlan plan = plan_deterministic(problem);
  with_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    plan.launch.shared_bytes = team_sum_bytes<Compute<T>>(1);
    launch(named<segmented_deterministic_kernel<T, Problem>>(), plan.launch, context, problem, plan);
  });
}

}  // namespace

void launch_deterministic(const SegmentedGemvProblem& problem, CudaContext& context) {
  launch_deterministic_kernel(problem, context);
}
void launch_deterministic(const SegmentedGerProblem& problem, CudaContext& context) {
  launch_deterministic_kernel(problem, context);
}

}  // namespace glass::gpu
