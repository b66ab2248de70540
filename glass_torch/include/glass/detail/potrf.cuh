#pragma once

#include <cmath>
#include <type_traits>

#include "config.cuh"
#include "gemv.cuh"
#include "scope.cuh"
#include "size.cuh"

namespace glass::detail {

/// Overwrites the lower triangle of A with its Cholesky factor. Does not end on a barrier.
///
/// Every thread calls `inspect(j, pivot)` with each column's pivot before its root is taken. Nothing here
/// branches on a value, so A may hold SIMD vectors; a pivot that is not positive spoils the later columns.
template <class Scope, class Size, class Matrix, class Inspect>
GLASS_HOST_DEVICE void factor_cholesky(const Scope& scope, Size n, Matrix&& A, Inspect&& inspect) {
  using I = Index<Size>;
  using T = std::decay_t<decltype(A(I(0), I(0)))>;
  using std::sqrt;
  for (I j = 0; j < I(n); ++j) {
    const auto pivot_row = [&](I k) { return A(j, k); };
    const auto remainder = [&](I i) {
      const auto row = [&](I k) { return A(i, k); };
      return A(i, j) - detail::dot<T>(I(0), j, row, pivot_row);
    };
    // Each thread works out the pivot for itself, which saves a barrier and a broadcast.
    const T pivot = remainder(j);
    inspect(j, pivot);
    const T root = sqrt(pivot);
    const T inverse = T(1) / root;
    for_each_index(scope, I(n) - j - 1, [&](I below) {
      const I i = j + 1 + below;
      A(i, j) = remainder(i) * inverse;
    });
    scope.sync();
    // Only now has every thread read A(j, j), and no later column reads it.
    if (scope.rank() == 0) A(j, j) = root;
  }
}

/// `factor_cholesky`, returning LAPACK's info to every thread: 0, or the order of the first leading minor
/// that is not positive definite.
template <class Scope, class Size, class Matrix>
GLASS_HOST_DEVICE int potrf(const Scope& scope, Size n, Matrix&& A) {
  int info = 0;
  factor_cholesky(scope, n, A, [&](auto j, auto pivot) {
    if (info == 0 && !(pivot > decltype(pivot)(0))) info = int(j) + 1;
  });
  return info;
}

}  // namespace glass::detail
