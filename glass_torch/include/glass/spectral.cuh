// Eigenvalues, singular values, and the QR and polar decompositions.
//
// A warp or tile with a lane for every column works in registers. In any other scope the first thread works
// alone. If an element that is read is not finite, all results are NaN.
#pragma once

#include "detail/eigh.cuh"
#include "detail/group.cuh"
#include "detail/svd.cuh"

namespace glass {
namespace detail {

template <uint32_t COLUMNS, bool TRAILING_SYNC, class Scope, class InLanes, class Alone>
GLASS_HOST_DEVICE void in_lanes_or_alone(const Scope& scope, InLanes in_lanes, Alone alone) {
  bool has_lanes = false;
  if constexpr (Scope::kMaxLanes >= COLUMNS) {
    has_lanes = scope.size() >= COLUMNS;
    if (has_lanes) in_lanes(scope);
  }
  if (!has_lanes && scope.rank() == 0) alone();
  finish<TRAILING_SYNC>(scope);
}

}  // namespace detail

inline namespace block {

/// `values, A = np.linalg.eigh(A)` for an N x N matrix, of which the lower triangle is read. Without VECTORS,
/// `A` is left undefined. Ends on the scope's barrier if TRAILING_SYNC.
template <class T, uint32_t N, bool VECTORS = true, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void jacobi_eigh(T* A, T* values, Group group = {}) {
  constexpr detail::StaticSize<N> n;
  const detail::MatrixView<T> V{A, N};
  const detail::VectorView<T> L{values};
  detail::in_lanes_or_alone<N, TRAILING_SYNC>(
      Scope{group}, [&](const auto& lanes) { detail::diagonalise_in_lanes<T>(lanes, n, V, L, V, VECTORS); },
      [&] {
        detail::RegisterMatrix<T, N, N> lower;
        detail::copy_matrix(n, n, V, lower);
        detail::diagonalise(detail::unrolled_if_small(n), lower, L, V, VECTORS);
      });
}

/// `A, S, V.T = np.linalg.svd(A, full_matrices=False)` for an M x N matrix with M >= N. Without VECTORS, `A`
/// is left undefined and `V` is not used. Ends on the scope's barrier if TRAILING_SYNC.
template <class T, uint32_t M, uint32_t N, bool VECTORS = true, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void jacobi_svd(T* A, T* S, T* V, Group group = {}) {
  static_assert(M >= N, "glass: jacobi_svd takes a matrix that is square or tall");
  constexpr detail::StaticSize<M> m;
  constexpr detail::StaticSize<N> n;
  const detail::MatrixView<T> U{A, M}, right{V, N};
  const detail::VectorView<T> values{S};
  detail::in_lanes_or_alone<N, TRAILING_SYNC>(
      Scope{group},
      [&](const auto& lanes) {
        detail::decompose_svd_in_lanes<T>(lanes, m, n, N, U, U, values, right, U, VECTORS);
      },
      [&] {
        detail::RegisterVector<T, N> taus, signs;
        const auto columns = detail::unrolled_if_small(n);
        detail::decompose_svd(detail::unrolled_if_small(m), columns, columns, U, values, right, taus, signs,
                              VECTORS);
      });
}

/// Given what `jacobi_svd` made of a matrix, writes its polar decomposition `U @ H`: `U` is overwritten, and
/// `H` is N x N. A thread per row. Ends on the scope's barrier if TRAILING_SYNC, and has no other.
template <class T, uint32_t M, uint32_t N, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void polar_from_svd(T* U, const T* S, const T* V, T* H, Group group = {}) {
  const Scope scope{group};
  detail::RegisterVector<T, N> row;
  detail::form_polar_factors(scope, detail::StaticSize<M>{}, detail::StaticSize<N>{},
                             detail::MatrixView<T>{U, M}, detail::VectorView<const T>{S},
                             detail::MatrixView<const T>{V, N}, detail::MatrixView<T>{H, N}, row);
  detail::finish<TRAILING_SYNC>(scope);
}

/// `A, R = np.linalg.qr(A)` for an M x N matrix with M >= N. All of the N x N `R` is written. Ends on the
/// scope's barrier if TRAILING_SYNC.
template <class T, uint32_t M, uint32_t N, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void householder_qr(T* A, T* R, Group group = {}) {
  static_assert(M >= N, "glass: householder_qr takes a matrix that is square or tall");
  constexpr detail::StaticSize<M> m;
  const detail::MatrixView<T> Q{A, M}, upper{R, N};
  detail::in_lanes_or_alone<N, TRAILING_SYNC>(
      Scope{group},
      [&](const auto& lanes) {
        detail::decompose_qr_in_lanes<T>(lanes, m, detail::StaticSize<N>{}, N, Q, Q, upper, Q,
                                         /*with_q=*/true);
      },
      [&] {
        detail::RegisterVector<T, N> taus;
        const auto n = detail::unrolled_if_small(detail::StaticSize<N>{});
        detail::decompose_qr(detail::unrolled_if_small(m), n, n, n, Q, upper, taus, /*with_q=*/true);
      });
}

}  // namespace block
}  // namespace glass
