#include <limits>

#include "cholesky/problem.h"
#include "glass/detail/potrf.cuh"
#include "triangular/cpu_solver.h"

namespace glass::cpu {
namespace {

template <class Element>
GLASS_INLINE void factor(Matrix<Element> A) {
  detail::factor_cholesky(detail::ThreadScope{}, A.rows, A, [](int64_t, const Element&) {});
}

template <class C>
void factor(const Interleaved<C>& A) {
  with_lanes([](auto lanes) { factor(lanes); }, A);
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
  void operator()(Matrix<Element> L, Matrix<Unknown> X, Lookahead* lookahead = nullptr) const {
    substitute(L, Triangle::Lower, X, lookahead);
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
void factor_one_by_one(const CholeskyProblem& problem) {
  const int64_t order = problem.A.rows;
  constexpr Compute<T> kOne = 1;
  const Scratch<Compute<T>> buffer(order * order);
  for (uint32_t item = 0; item < problem.batch.count; ++item) {
    const auto L = widen(matrix_of<T>(problem.A, problem.batch, item), buffer.data());
    factor(L);
    write(matrix_of<T>(problem.L, problem.batch, item),
          {{&kOne, order, 0}, L.data, order, 0, {}, Triangle::Lower});
    *problem.info.item<int32_t>(problem.batch, item) = first_bad_minor(L);
  }
}

}  // namespace
}  // namespace glass::cpu

void glass::run_on_cpu(const CholeskyProblem& problem) {
  cpu::with_element_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    if (problem.batch.count < cpu::kFewestLaneItems) return cpu::factor_one_by_one<T>(problem);
    cpu::factor_across_items<T>(problem);
  });
}

void glass::run_on_cpu(const CholeskySolveProblem& problem) {
  cpu::with_element_type(problem.dtype, [&](auto tag) {
    cpu::solve_in_lanes<typename decltype(tag)::type>(problem, cpu::CholeskyMethod{problem.factored});
  });
}
