// Matrix times vector, for a block of a larger matrix.
#pragma once

#include "detail/gemv.cuh"
#include "detail/group.cuh"
#include "detail/operands.cuh"

namespace glass {
inline namespace block {

/// `y = alpha * A[:M, :N] @ x + beta * y`, where element (i, j) is `A[i + j * ROW_STRIDE]`.
///
/// `y` is not read when `beta` is zero. Ends on the scope's barrier, and has no other.
template <class T, uint32_t M, uint32_t N, uint32_t ROW_STRIDE = M, GLASS_GROUP>
GLASS_HOST_DEVICE void gemv_strided(detail::Exactly<T> alpha, const T* A, const T* x, detail::Exactly<T> beta,
                                    T* y, Group group = {}) {
  static_assert(ROW_STRIDE >= M, "glass: ROW_STRIDE is the distance between columns, so at least M");
  const Scope scope{group};
  detail::gemv<T>(scope, detail::StaticSize<M>{}, detail::StaticSize<N>{},
                  detail::MatrixView<const T>{A, ROW_STRIDE}, detail::VectorView<const T>{x},
                  detail::BlendInto<T>{alpha, beta, y});
  scope.sync();
}

/// `y = alpha * A[:M, :N] @ x`.
template <class T, uint32_t M, uint32_t N, uint32_t ROW_STRIDE = M, GLASS_GROUP>
GLASS_HOST_DEVICE void gemv_strided(detail::Exactly<T> alpha, const T* A, const T* x, T* y,
                                    Group group = {}) {
  block::gemv_strided<T, M, N, ROW_STRIDE>(alpha, A, x, T(0), y, group);
}

}  // namespace block
}  // namespace glass
