// Matrices and vectors are callables, A(i, j) and x(j), so that layout and widening belong to the caller.
#pragma once

#include "config.cuh"
#include "scope.cuh"
#include "size.cuh"

namespace glass::detail {

/// The sum of a(j) * x(j) over first <= j < last, in that order, formed in `Sum`.
template <class Sum, class First, class Last, class Row, class Vector>
GLASS_HOST_DEVICE Sum dot(First first, Last last, Row&& a, Vector&& x) {
  using I = Index<First, Last>;
  Sum sum = Sum(0);
  for (I j = I(first); j < I(last); ++j) sum = sum + Sum(a(j)) * Sum(x(j));
  return sum;
}

/// `sum` plus a(j) * x(j) for j < N, unrolled for arrays in registers.
template <uint32_t N, class Sum, class Row, class Vector>
GLASS_HOST_DEVICE Sum add_dot(Sum sum, Row&& a, Vector&& x) {
  repeat(StaticSize<N>{}, [&](uint32_t j) { sum = sum + Sum(a(j)) * Sum(x(j)); });
  return sum;
}

/// Calls `store(i, (A @ x)[i])` for each of the m rows, a thread per row. No barrier.
template <class Sum, class Scope, class Rows, class Columns, class Matrix, class Vector, class Store>
GLASS_HOST_DEVICE void gemv(const Scope& scope, Rows m, Columns n, Matrix&& A, Vector&& x, Store&& store) {
  using I = Index<Rows, Columns>;
  for_each_index(scope, I(m), [&](I i) {
    const auto row = [&](I j) { return A(i, j); };
    store(i, detail::dot<Sum>(I(0), n, row, x));
  });
}

}  // namespace glass::detail
