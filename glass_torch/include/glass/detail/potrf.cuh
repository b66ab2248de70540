#pragma once

#include "config.cuh"
#include "gemv.cuh"
#include "scope.cuh"
#include "size.cuh"

namespace glass::detail {

/// Overwrites the lower triangle of A with its Cholesky factor. Does not end on a barrier.
///
/// Every thread calls `root_of(j, pivot)` for the square root of each column's pivot, and may note a failure
/// there. Nothing here branches on a value, so A may hold SIMD vectors.
template <class Scope, class Size, class Matrix, class Root>
GLASS_HOST_DEVICE void factor_cholesky(const Scope& scope, Size n, Matrix&& A, Root&& root_of) {
  using I = Index<Size>;
  using T = std::decay_t<decltype(A(I(0), I(0)))>;
  repeat(n, [&](I j) {
    const auto pivot_row = [&](I k) { return A(j, k); };
    const auto remainder = [&](I i) {
      const auto row = [&](I k) { return A(i, k); };
      return A(i, j) - detail::dot<T>(I(0), j, row, pivot_row);
    };
    // Each thread works out the pivot for itself, which saves a barrier and a broadcast.
    const T root = root_of(j, remainder(j));
    const T inverse = T(1) / root;
    for_each_index_from(scope, j + 1, n, [&](I i) { A(i, j) = remainder(i) * inverse; });
    scope.sync();
    // Only now has every thread read A(j, j), and no later column reads it.
    if (scope.rank() == 0) A(j, j) = root;
  });
}

/// `factor_cholesky`, returning LAPACK's info to every thread: 0, or the order of the first leading minor
/// that is not positive definite.
template <class Scope, class Size, class Matrix>
GLASS_HOST_DEVICE int potrf(const Scope& scope, Size n, Matrix&& A) {
  int info = 0;
  factor_cholesky(scope, n, A, [&](auto j, auto pivot) {
    if (info == 0 && !(pivot > decltype(pivot)(0))) info = int(j) + 1;
    using std::sqrt;
    return sqrt(pivot);
  });
  return info;
}

/// `potrf` for N <= lanes.size(), where lane i keeps row i of the matrix in registers. It writes all of L,
/// with zeros above the diagonal, and ends on a barrier. Lanes from N up only take part in the shuffles.
template <class Lanes, class T, uint32_t N, class Factor>
GLASS_HOST_DEVICE int potrf_in_lanes(const Lanes& lanes, T (&row)[N], Factor&& L) {
  const uint32_t i = lanes.rank();
  int info = 0;
  repeat(StaticSize<N>{}, [&](uint32_t j) {
    T known = 0;
    repeat_between<StaticSize<N>>(0, j, [&](uint32_t k) { known += row[k] * L(j, k); });
    const T remainder = row[j] - known, pivot = lanes.shuffle(remainder, j);
    if (info == 0 && !(pivot > T(0))) info = int(j) + 1;
    using std::sqrt;
    const T root = sqrt(pivot);
    row[j] = i > j ? remainder * (T(1) / root) : i == j ? root : T(0);
    if (i < N) L(i, j) = row[j];
    lanes.sync();
  });
  return info;
}

}  // namespace glass::detail
