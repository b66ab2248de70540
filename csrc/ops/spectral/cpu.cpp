// Each SIMD lane holds one item, and the device library's bodies for a thread work on all of them at once.
#include "core/cpu/lanes.h"
#include "ops/spectral/by_thread.jit.cuh"
#include "ops/spectral/problem.h"

namespace glass::cpu {
namespace {

// A matrix in scratch memory. Rotations and reflections run down its columns, so those are dense.
template <class L>
struct Columns {
  L* data;
  int64_t rows;

  GLASS_INLINE L& operator()(int64_t i, int64_t j) const { return data[i + j * rows]; }
};

int64_t scratch_elements(const SpectralProblem& problem) {
  const int64_t n = problem.A.cols;
  return problem.A.rows * std::max(n, problem.left_columns()) + n * (n + 3);
}

template <SpectralTask kTask, class L>
GLASS_INLINE void decompose_lanes(const SpectralProblem& problem, const Matrix<L>& A, const Matrix<L>& left,
                                  const Matrix<L>& values, const Matrix<L>& right, const Matrix<L>& scratch) {
  const int64_t m = A.rows, n = A.cols, columns = problem.left_columns();
  const Columns<L> V{scratch.data, n}, work{&V(0, n + 3), m};
  const auto found = column_of(V, n), first = column_of(V, n + 1), second = column_of(V, n + 2);
  copy_matrix(m, n, A, work);
  decompose<kTask>(m, n, problem.short_side(), columns, problem.has_left(), work, found, right, V, first,
                   second);
  if (problem.has_left()) copy_matrix(m, columns, work, left);
  repeat(values.rows, [&](int64_t j) { values(j, 0) = found(j); });
}

// This is apart from the stored type, so that it is compiled once for each type of arithmetic.
template <class... Operands>
void decompose_group(const SpectralProblem& problem, const Operands&... operands) {
  with_static_size<4>(static_cast<int>(problem.task) + 1, [&](auto number) {
    constexpr auto kTask = static_cast<SpectralTask>(decltype(number){} - 1);
    with_lanes([&](auto... lanes) { decompose_lanes<kTask>(problem, lanes...); }, operands...);
  });
}

template <class T>
void run_items_between(const SpectralProblem& problem, int64_t begin, int64_t end) {
  using C = Compute<T>;
  Group<T> A(problem.A), left(problem.left), values(problem.values), right(problem.right);
  const Scratch<C> memory(scratch_elements(problem) * kLaneCount<T>);
  const Interleaved<C> scratch{{memory.data()}};
  for (int64_t first = begin; first < end; first += kLaneCount<T>) {
    const auto store = [&](const Group<T>& group, const View& view) {
      if (view.data != nullptr) group.store(view, problem.batch, first);
    };
    A.load(problem.A, problem.batch, first);
    decompose_group(problem, A.matrices(), left.matrices(), values.matrices(), right.matrices(), scratch);
    store(left, problem.left);
    store(values, problem.values);
    store(right, problem.right);
  }
}

}  // namespace
}  // namespace glass::cpu

void glass::run_on_cpu(const SpectralProblem& problem) {
  cpu::with_element_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    const int64_t passes = problem.task == SpectralTask::Qr ? 1 : 6;
    cpu::run_groups<T>(problem.batch, passes * problem.A.rows * problem.A.cols * problem.left_columns(),
                       [&](int64_t begin, int64_t end) { cpu::run_items_between<T>(problem, begin, end); });
  });
}
