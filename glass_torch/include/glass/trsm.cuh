// The triangular solve with several right-hand sides.
#pragma once

#include "detail/group.cuh"
#include "detail/trsv.cuh"
#include "triangle.cuh"

namespace glass {
inline namespace block {

/// `B = np.linalg.solve(tri(A), B)`, or `tri(A).T` with TRANSPOSE, for an n x n triangle and an n x k `B`.
///
/// The scope meets at a barrier after each row but the last, and after that one too if TRAILING_SYNC.
template <class T, FillMode FILL = FillMode::Lower, Diag DIAG = Diag::NonUnit, bool TRANSPOSE = false,
          bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void trsm(uint32_t n, uint32_t k, const T* A, T* B, Group group = {}) {
  const Scope scope{group};
  const detail::AsLower<FILL, TRANSPOSE> lower{n};
  detail::substitute_columns(scope, n, k, lower.triangle(A), lower.columns(B), DIAG == Diag::Unit);
  detail::finish<TRAILING_SYNC>(scope);
}

/// The same for an N x N triangle and an N x K `B`.
template <class T, uint32_t N, uint32_t K, FillMode FILL = FillMode::Lower, Diag DIAG = Diag::NonUnit,
          bool TRANSPOSE = false, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void trsm(const T* A, T* B, Group group = {}) {
  block::trsm<T, FILL, DIAG, TRANSPOSE, TRAILING_SYNC>(detail::StaticSize<N>{}, detail::StaticSize<K>{}, A, B,
                                                       group);
}

}  // namespace block
}  // namespace glass
