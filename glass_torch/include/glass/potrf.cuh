// The Cholesky factorisation.
#pragma once

#include "detail/group.cuh"
#include "detail/operands.cuh"
#include "detail/potrf.cuh"
#include "triangle.cuh"

namespace glass {
inline namespace block {

/// Overwrites the FILL triangle of a symmetric n x n matrix with `np.linalg.cholesky(A)`, or its transpose
/// for `Upper`. The other triangle is neither read nor written.
///
/// Returns LAPACK's info to every thread: 0, or the order of the first leading minor that is not positive
/// definite, in which case the factor is meaningless from that column on. The scope meets at a barrier in
/// each column, and ends on another if TRAILING_SYNC.
template <class T, FillMode FILL = FillMode::Lower, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE int potrf(uint32_t n, T* A, Group group = {}) {
  const Scope scope{group};
  const int info = detail::potrf(scope, n, detail::MatrixView<T, FILL == FillMode::Upper>{A, n});
  detail::finish<TRAILING_SYNC>(scope);
  return info;
}

/// The same for an N x N matrix.
template <class T, uint32_t N, FillMode FILL = FillMode::Lower, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE int potrf(T* A, Group group = {}) {
  return block::potrf<T, FILL, TRAILING_SYNC>(detail::StaticSize<N>{}, A, group);
}

}  // namespace block
}  // namespace glass
