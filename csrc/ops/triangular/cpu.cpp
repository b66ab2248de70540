#include "core/cpu/product.h"
#include "ops/triangular/cpu_solver.h"
#include "ops/triangular/problem.h"

namespace glass::cpu {
namespace {

// The largest order that is solved in lanes for a few matrices with one right-hand side, which leave lanes
// empty.
constexpr int64_t kMaxLaneVectorOrder = 48;

struct Substitution {
  Triangle part;

  template <class Operand>
  void prepare(const Operand&) const {}

  template <class Element, class Unknown>
  void operator()(Matrix<Element> A, Matrix<Unknown> X, Prefetcher* prefetcher = nullptr) const {
    substitute(A, part, X, prefetcher);
  }
};

// x = solve(part(A), x). The rectangles of a large triangle are threaded.
template <class T, class C>
void solve_by_parts(const Matrix<T>& A, Triangle part, C* x) {
  if (A.rows <= kUncutOrder) return substitute(A, part, Matrix<C>{x, A.rows, 1, 1});
  const TriangleParts<T> parts(A, is_upper(part));
  const Matrix<T>& rectangle = parts.rectangle;
  const Line<C> solved{x + parts.leading_first, rectangle.cols};
  C* const unsolved = x + parts.trailing_first;

  solve_by_parts(parts.leading, part, solved.data);
  if (rectangle.rows * rectangle.cols <= kTaskWork) {
    add_product(-1, rectangle, solved, unsolved);
  } else {
    constexpr int64_t kShortestColumn = 1024;
    const int64_t height = std::min(rows_per_task(rectangle), kShortestColumn);
    run_blocks(rectangle.rows, height, rectangle.cols, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin; first < end; first += height) {
        add_product(-1, rectangle.row_block(first, height), solved, unsolved + first);
      }
    });
  }
  solve_by_parts(parts.trailing, part, unsolved);
}

template <class T>
void solve_column_by_column(const SolveProblem& problem) {
  using C = Compute<T>;
  // About the order from which one solve can keep another thread busy.
  constexpr int64_t kOrderPerThread = 512;
  const int64_t order = problem.A.rows, cols = problem.B.cols;
  run_items(problem.batch.count * cols, order / kOrderPerThread, order * order / 2,
            [&](int64_t begin, int64_t end) {
              const Scratch<C> x(order);
              for_each_pair(begin, end, cols, [&](int64_t item, int64_t column) {
                widen(matrix_of<T>(problem.B, problem.batch, item).column(column), x.data());
                solve_by_parts(matrix_of<T>(problem.A, problem.batch, item), problem.part, x.data());
                write(matrix_of<T>(problem.out, problem.batch, item).column(column), 1, x.data());
              });
            });
}

template <class T>
void solve(const SolveProblem& problem, SolveKernel kernel) {
  const bool fills_lanes = problem.batch.count >= kFewestLaneItems || problem.B.cols > 1;
  const bool reuses_A = problem.B.cols > 1 || problem.batch.is_shared(problem.A.batch_strides);
  const bool has_many_groups = problem.batch.count >= 4 * kLaneCount<T>;
  if (kernel == SolveKernel::CpuInLanes ||
      (fills_lanes &&
       problem.A.rows <= (reuses_A || has_many_groups ? kMaxLaneOrder : kMaxLaneVectorOrder))) {
    solve_in_lanes<T>(problem, Substitution{problem.part});
  } else {
    solve_column_by_column<T>(problem);
  }
}

}  // namespace
}  // namespace glass::cpu

void glass::run_on_cpu(const Step<SolveProblem>& step) {
  cpu::with_element_type(step.dtype,
                         [&](auto tag) { cpu::solve<typename decltype(tag)::type>(step, step.kernel); });
}
