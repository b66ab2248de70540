// The LU factorisation with partial pivoting, and the solve, inverse and determinant that follow from it.
#pragma once

#include "detail/det.cuh"
#include "detail/group.cuh"

namespace glass {
inline namespace block {

/// Overwrites an N x N matrix with its factors, `P @ A = L @ U`: L below the diagonal, without its ones, and
/// U on and above it. Step k exchanged row k with row `pivots[k]`, which counts from 1 as in LAPACK.
///
/// Returns LAPACK's info to every thread: 0, or the number of the first pivot that is zero. A warp or tile
/// with a lane for every row works in registers. In any other scope the first thread works alone. Ends on the
/// scope's barrier.
template <class T, uint32_t N, GLASS_GROUP>
GLASS_HOST_DEVICE int lu_factor(T* A, int* pivots, Group group = {}) {
  const Scope scope{group};
  constexpr detail::StaticSize<N> n;
  const detail::MatrixView<T> LU{A, N};
  const detail::VectorView<int> exchanges{pivots};
  bool in_lanes = false;
  if constexpr (Scope::kMaxLanes >= N) {
    in_lanes = scope.size() >= N;
    if (in_lanes) {
      T row[1][N] = {};
      if (scope.rank() < N) detail::repeat(n, [&](uint32_t j) { row[0][j] = LU(scope.rank(), j); });
      detail::factor_lu_in_lanes(scope, row, LU, exchanges);
    }
  }
  if (scope.rank() == 0) {
    if (!in_lanes) detail::factor_lu(detail::unrolled_if_small(n), LU, exchanges);
    detail::repeat(n, [&](uint32_t k) { ++pivots[k]; });
  }
  scope.sync();
  const int info = detail::first_zero_pivot(n, LU);
  scope.sync();
  return info;
}

/// `B = np.linalg.solve(A, B)`, or `A.T` with TRANSPOSE, for an N x K `B`, given what `lu_factor` made of
/// `A`. A thread per column. Ends on the scope's barrier if TRAILING_SYNC, and has no other.
template <class T, uint32_t N, uint32_t K = 1, bool TRANSPOSE = false, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void lu_solve(const T* LU, const int* pivots, T* B, Group group = {}) {
  const Scope scope{group};
  const auto n = detail::unrolled_if_small(detail::StaticSize<N>{});
  detail::for_each_index(scope, detail::StaticSize<K>{}, [&](uint32_t c) {
    const detail::MatrixView<T> column{B + c * N, N};
    const auto exchange = [&](uint32_t k) {
      detail::exchange_rows(k, pivots[k] - 1, 0, n, detail::StaticSize<1>{}, column);
    };
    if constexpr (!TRANSPOSE) detail::repeat(n, exchange);
    detail::substitute_lu<TRANSPOSE ? detail::Diagonal::Lower : detail::Diagonal::Upper>(
        n, detail::MatrixView<const T, TRANSPOSE>{LU, N}, detail::VectorView<T>{column.data});
    if constexpr (TRANSPOSE) detail::repeat(n, [&](uint32_t step) { exchange(N - 1 - step); });
  });
  detail::finish<TRAILING_SYNC>(scope);
}

/// `X = np.linalg.inv(A)`, given what `lu_factor` made of `A`. A thread per column. Ends on the scope's
/// barrier if TRAILING_SYNC, and has no other.
template <class T, uint32_t N, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void lu_inverse(const T* LU, const int* pivots, T* X, Group group = {}) {
  constexpr detail::StaticSize<N> n;
  detail::for_each_index(
      Scope{group}, n, [&](uint32_t c) { detail::repeat(n, [&](uint32_t i) { X[i + c * N] = T(i == c); }); });
  block::lu_solve<T, N, N, false, TRAILING_SYNC>(LU, pivots, X, group);
}

/// Returns `np.linalg.det(A)` to every thread, given what `lu_factor` made of `A`. No partial product
/// overflows. It has no barrier.
template <class T, uint32_t N, GLASS_GROUP>
GLASS_HOST_DEVICE T lu_det(const T* LU, const int* pivots, Group = {}) {
  const auto from_zero = [&](uint32_t k) { return pivots[k] - 1; };
  return detail::determinant<T>(detail::StaticSize<N>{}, detail::MatrixView<const T>{LU, N}, from_zero)
      .value();
}

}  // namespace block
}  // namespace glass
