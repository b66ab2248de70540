// Matrix times vector, for few outputs with long sums.
#pragma once

#include "detail/gemv_reduced.cuh"
#include "detail/group.cuh"
#include "detail/operands.cuh"

namespace glass {
inline namespace block {

/// `y = alpha * A @ x + beta * y`, or `A.T @ x` with TRANSPOSE, for an M x N matrix. A warp per output.
///
/// On the device the result is the same, bit for bit, at every scope and block size. `y` is not read when
/// `beta` is zero. Ends on the scope's barrier if TRAILING_SYNC, and has no other.
template <class T, uint32_t M, uint32_t N, bool TRANSPOSE = false, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void gemv_reduced(detail::Exactly<T> alpha, const T* A, const T* x, detail::Exactly<T> beta,
                                    T* y, Group group = {}) {
  const Scope scope{group};
  const uint32_t m = detail::StaticSize<M>{};
  const uint32_t n = detail::StaticSize<N>{};
  detail::gemv_reduced<T>(scope, TRANSPOSE ? n : m, TRANSPOSE ? m : n,
                          detail::MatrixView<const T, TRANSPOSE>{A, m}, detail::VectorView<const T>{x},
                          detail::BlendInto<T>{alpha, beta, y});
  detail::finish<TRAILING_SYNC>(scope);
}

/// `y = alpha * A @ x`.
template <class T, uint32_t M, uint32_t N, bool TRANSPOSE = false, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void gemv_reduced(detail::Exactly<T> alpha, const T* A, const T* x, T* y,
                                    Group group = {}) {
  block::gemv_reduced<T, M, N, TRANSPOSE, TRAILING_SYNC>(alpha, A, x, T(0), y, group);
}

}  // namespace block
}  // namespace glass
