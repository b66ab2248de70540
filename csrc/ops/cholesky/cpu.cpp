#include <limits>

#include "glass/detail/potrf.cuh"
#include "ops/cholesky/problem.h"
#include "ops/triangular/cpu_solver.h"

namespace glass::cpu {
namespace {

template <class Element>
GLASS_INLINE void factor_by_elements(Matrix<Element> A) {
  detail::factor_cholesky(detail::ThreadScope{}, A.rows, A, [](int64_t, const Element& pivot) {
    using std::sqrt;
    return sqrt(pivot);
  });
}

template <class C>
void factor(const Interleaved<C>& A) {
  with_lanes([](auto lanes) { factor_by_elements(lanes); }, A);
}

// Turns the next rows of a matrix into its factor's, given the factor of those `above`. Each has a lane of
// `panel`, and `rows` is the same memory as a matrix. What lies right of the diagonal ends up meaningless.
template <class C, class L>
GLASS_INLINE void factor_panel(Matrix<C> above, Matrix<C> rows, Matrix<L> panel) {
  const int64_t top = above.rows;
  if (top > 0) substitute(above, Triangle::Lower, panel.row_block(0, top));
  const auto finish_columns = [&](int64_t left, auto count) {
    L values[count];
    subtract_known(rows.row_block(left - top, count), panel.column(0), left, values);
    for (int c = 0; c < count; ++c) {
      const int64_t j = left + c;
      for (int k = 0; k < c; ++k) values[c] = values[c] - values[k] * L(rows(j - top, left + k));
      panel(j, 0) = values[c];  // so that `rows` can read the pivot from its lane
      const C root = std::sqrt(rows(j - top, j));
      panel(j, 0) = values[c] = values[c] * L(1 / root);
      rows(j - top, j) = root;
    }
  };
  constexpr int kColumns = 4;
  int64_t left = top;
  for (; left + kColumns <= rows.cols; left += kColumns) finish_columns(left, Constant<kColumns>{});
  for (; left < rows.cols; ++left) finish_columns(left, Constant<1>{});
  // The spare lanes repeat the last row, and are stored over it, so they need its root too.
  C* const last_root = &rows(rows.rows - 1, rows.cols - 1);
  std::fill_n(last_root + 1, kLaneCount<C> - rows.rows, *last_root);
}

// May overwrite the upper triangle too.
template <class C>
void factor(const Matrix<C>& A) {
  constexpr int64_t kSmallestPanelOrder = 24;  // below it, the copies cost more than the lanes save
  if (A.rows < kSmallestPanelOrder) return factor_by_elements(A);
  constexpr int kLanes = kLaneCount<C>;
  // A lane's item is the first `length` elements of a row, as a column vector.
  const auto row_start = [&](int64_t length) { return View{A.data, length, 1, A.col_stride, 0, {}}; };
  Group<C> group(row_start(A.cols));
  for (int64_t top = 0; top < A.rows; top += kLanes) {
    const int64_t end = std::min(top + kLanes, A.rows);
    const auto offsets = Group<C>::offsets_along(0, A.row_stride, top, end);
    group.load(row_start(end), offsets);
    const Matrix<C> rows{group.matrices().first_lane.data, end - top, end, 1, kLanes};
    with_lanes([&](auto panel) { factor_panel(A.block({0, 0, top, top}), rows, panel); }, group.matrices());
    group.store(row_start(end), offsets);
  }
}

// LAPACK's info, read off the factor: a pivot is positive exactly when its root is.
template <class C>
int32_t first_bad_minor(const Matrix<C>& L) {
  for (int32_t j = 0; j < L.rows; ++j) {
    if (!(L(j, j) > 0)) return j + 1;
  }
  return 0;
}

// Substitution spreads a NaN in the first pivot to the whole solution.
template <class C>
void spoil_if_failed(const Matrix<C>& L) {
  if (first_bad_minor(L) != 0) L(0, 0) = std::numeric_limits<C>::quiet_NaN();
}

struct CholeskyMethod {
  bool factored;

  template <class C>
  void prepare(const Matrix<C>& A) const {
    if (factored) return;
    factor(A);
    spoil_if_failed(A);
  }

  template <class C>
  void prepare(const Interleaved<C>& A) const {
    if (factored) return;
    factor(A);
    for (int lane = 0; lane < kLaneCount<C>; ++lane) spoil_if_failed(A.lane(lane));
  }

  template <class Element, class Unknown>
  void operator()(Matrix<Element> L, Matrix<Unknown> X, Prefetcher* prefetcher = nullptr) const {
    substitute(L, Triangle::Lower, X, prefetcher);
    substitute(L.transposed(), Triangle::Upper, X);
  }
};

template <class T>
void factor_across_items(const CholeskyProblem& problem) {
  const int64_t order = problem.A.rows;
  run_groups<T>(problem.batch, order * order, [&](int64_t begin, int64_t end) {
    Group<T> group(problem.L);
    const auto& L = group.matrices();
    for (int64_t first = begin; first < end; first += kLaneCount<T>) {
      group.load(problem.A, problem.batch, first);
      factor(L);
      for (int64_t i = 0; i < order; ++i) {
        for (int64_t j = i + 1; j < order; ++j) std::fill_n(&L.first_lane(i, j), kLaneCount<T>, 0);
      }
      group.store(problem.L, problem.batch, first);
      for (int lane = 0; lane < kLaneCount<T> && first + lane < end; ++lane) {
        *problem.info.item<int32_t>(problem.batch, first + lane) = first_bad_minor(L.lane(lane));
      }
    }
  });
}

template <class T>
void factor_item_by_item(const CholeskyProblem& problem) {
  const int64_t order = problem.A.rows;
  constexpr Compute<T> kOne = 1;
  run_tasks(problem.batch.count, order * order, [&](int64_t begin, int64_t end) {
    const Scratch<Compute<T>> buffer(order * order);
    for (int64_t item = begin; item < end; ++item) {
      const auto L = widen(matrix_of<T>(problem.A, problem.batch, item), buffer.data());
      factor(L);
      write(matrix_of<T>(problem.L, problem.batch, item),
            {{&kOne, order, 0}, L.data, order, 0, {}, Triangle::Lower});
      *problem.info.item<int32_t>(problem.batch, item) = first_bad_minor(L);
    }
  });
}

}  // namespace
}  // namespace glass::cpu

void glass::run_on_cpu(const CholeskyProblem& problem) {
  cpu::with_element_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    if (problem.batch.count < cpu::kFewestLaneItems || problem.A.rows > cpu::kMaxLaneOrder)
      return cpu::factor_item_by_item<T>(problem);
    cpu::factor_across_items<T>(problem);
  });
}

void glass::run_on_cpu(const CholeskySolveProblem& problem) {
  cpu::with_element_type(problem.dtype, [&](auto tag) {
    cpu::solve_in_lanes<typename decltype(tag)::type>(problem, cpu::CholeskyMethod{problem.factored});
  });
}
