// Runs a batch of small solves in lanes, for any method that factors A and then substitutes.
//
// A Method has prepare(A), which may overwrite A, and operator()(A, X, prefetcher), which overwrites X with
// the solution. Both take A with one item in each lane, or as a plain matrix that all of X's lanes share.
#pragma once

#include "core/cpu/lanes.h"
#include "core/cpu/lines.h"
#include "core/cpu/prefetch.h"
#include "glass/detail/trsv.cuh"

namespace glass::cpu {

// The largest order of which a group's matrices stay in the cache together.
inline constexpr int64_t kMaxLaneOrder = 64;

// values[r] = x(top + r) - the dot product of row r of `rows` with the elements of x above `top`. Several
// rows advance together, as each sum is one chain of dependent steps. It is subtracted whole, because its
// terms may each be too small to change the element.
template <int kRows, class Element, class Unknown>
GLASS_INLINE void subtract_known(Matrix<Element> rows, Line<Unknown> x, int64_t top,
                                 Unknown (&values)[kRows]) {
  for (int r = 0; r < kRows; ++r) values[r] = Unknown(0);
  for (int64_t j = 0; j < top; ++j) {
    for (int r = 0; r < kRows; ++r) values[r] = values[r] + Unknown(rows(r, j)) * x[j];
  }
  for (int r = 0; r < kRows; ++r) values[r] = x[top + r] - values[r];
}

// Lanes that are one vector need more rows to keep both of a core's multipliers busy.
template <class Unknown>
inline constexpr int kRowsAtOnce = 4;
template <class C>
inline constexpr int kRowsAtOnce<Lanes<C, kCacheLineBytes>> = 8;

// X = solve(part(A), X).
template <class Element, class Unknown>
GLASS_INLINE void substitute(Matrix<Element> A, Triangle part, Matrix<Unknown> X,
                             Prefetcher* prefetcher = nullptr) {
  if (is_upper(part)) {
    A = A.reversed();
    X = X.rows_reversed();
  }
  const auto solve_rows = [&](int64_t top, auto count) __attribute__((always_inline)) {
    constexpr int kRows = count;
    if (prefetcher) prefetcher->advance(kRows);
    for (int64_t column = 0; column < X.cols; ++column) {
      Unknown values[kRows];
      subtract_known(A.row_block(top, kRows), X.column(column), top, values);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        for (int j = 0; j < r; ++j) values[r] = values[r] - Unknown(A(top + r, top + j)) * values[j];
        if (!is_strict(part)) values[r] = values[r] / Unknown(A(top + r, top + r));
        X(top + r, column) = values[r];
      }
    }
  };
  constexpr int kFewest = 4, kMost = kRowsAtOnce<Unknown>;
  int64_t top = X.rows % kFewest;
  detail::substitute_columns(detail::ThreadScope{}, top, X.cols, A, X, is_strict(part));
  if constexpr (kMost > kFewest) {
    for (; (X.rows - top) % kMost != 0; top += kFewest) solve_rows(top, Constant<kFewest>{});
  }
  for (; top < X.rows; top += kMost) solve_rows(top, Constant<kMost>{});
}

// Each lane is an item.
template <class T, class Problem, class Method>
void solve_across_items(const Problem& problem, const Method& method) {
  const int64_t work = problem.A.rows * problem.A.rows * problem.B.cols;
  run_groups<T>(problem.batch, work, [&](int64_t begin, int64_t end) {
    Group<T> A(problem.A), X(problem.out);
    for (int64_t first = begin; first < end; first += kLaneCount<T>) {
      A.load(problem.A, problem.batch, first);
      X.load(problem.B, problem.batch, first);
      method.prepare(A.matrices());
      with_lanes(method, A.matrices(), X.matrices());
      X.store(problem.out, problem.batch, first);
    }
  });
}

template <class C, class Method>
void solve_with_shared_matrix(const Method& method, const Matrix<C>& A, const Interleaved<C>& X,
                              Prefetcher* prefetcher) {
  with_lanes([&](auto lanes) { method(A, lanes, prefetcher); }, X);
}

// One item's A, copied to `buffer` in the order of its memory, and prepared.
template <class T, class Problem, class Method>
Matrix<Compute<T>> prepared_matrix(const Problem& problem, const Method& method, int64_t item,
                                   Compute<T>* buffer) {
  const Matrix<T> stored = matrix_of<T>(problem.A, problem.batch, item);
  const auto A =
      problem.A.is_row_major() ? widen(stored, buffer) : widen(stored.transposed(), buffer).transposed();
  method.prepare(A);
  return A;
}

// Each lane is an item, and all have the same A.
template <class T, class Problem, class Method>
void solve_across_sharing_items(const Problem& problem, const Method& method) {
  const int64_t order = problem.A.rows;
  const Scratch<Compute<T>> buffer(order * order);
  const auto A = prepared_matrix<T>(problem, method, 0, buffer.data());
  run_groups<T>(problem.batch, order * order * problem.B.cols, [&](int64_t begin, int64_t end) {
    Group<T> X(problem.out);
    for (int64_t first = begin; first < end; first += kLaneCount<T>) {
      X.load(problem.B, problem.batch, first);
      solve_with_shared_matrix(method, A, X.matrices(), nullptr);
      X.store(problem.out, problem.batch, first);
    }
  });
}

// Each lane is a column of B.
template <class T, class Problem, class Method>
void solve_across_columns(const Problem& problem, const Method& method) {
  using C = Compute<T>;
  constexpr int kLanes = kLaneCount<T>;
  const int64_t order = problem.A.rows, cols = problem.B.cols, groups = ceil_div<int64_t>(cols, kLanes);
  View b = problem.B, out = problem.out;
  b.cols = out.cols = 1;
  const bool is_shared = problem.batch.is_shared(problem.A.batch_strides);

  const auto column_offsets = [&](const View& view, int64_t item, int64_t group) {
    const int64_t item_offset = problem.batch.offset(static_cast<uint32_t>(item), view.batch_strides);
    return Group<T>::offsets_along(item_offset, view.col_stride, group * kLanes, cols);
  };

  run_tasks(problem.batch.count * groups, order * (order + kLanes), [&](int64_t begin, int64_t end) {
    const Scratch<C> buffer(order * order);
    Matrix<C> A;
    Group<T> X(out);
    Prefetcher prefetcher;
    for_each_pair(begin, end, groups, [&](int64_t item, int64_t group) {
      if (group == 0 || A.data == nullptr) {
        if (A.data == nullptr || !is_shared) A = prepared_matrix<T>(problem, method, item, buffer.data());
        prefetcher = {Tag<T>{}, problem.batch, item + 1, problem.A, problem.B, problem.out};
      }
      X.load(b, column_offsets(b, item, group));
      solve_with_shared_matrix(method, A, X.matrices(), &prefetcher);
      X.store(out, column_offsets(out, item, group));
    });
  });
}

template <class T, class Problem, class Method>
void solve_in_lanes(const Problem& problem, const Method& method) {
  // With more elements than this, a group's operands leave the first-level cache.
  constexpr int64_t kCachedElements = 640;
  const int64_t order = problem.A.rows, cols = problem.B.cols;
  const bool columns_fill_lanes = 2 * cols > kLaneCount<T>;
  const bool is_shared = problem.batch.is_shared(problem.A.batch_strides);
  if (problem.batch.count < kFewestLaneItems || (order > kMaxLaneOrder && !is_shared) ||
      (columns_fill_lanes && order * (order + cols) > kCachedElements)) {
    solve_across_columns<T>(problem, method);
  } else if (is_shared) {
    solve_across_sharing_items<T>(problem, method);
  } else {
    solve_across_items<T>(problem, method);
  }
}

}  // namespace glass::cpu
