// Matrix times vector.
#pragma once

#include "detail/gemv.cuh"
#include "detail/group.cuh"
#include "detail/operands.cuh"

namespace glass {
inline namespace block {

/// `y = alpha * A @ x + beta * y`, or `A.T @ x` with TRANSPOSE, for an m x n matrix. A thread per output.
///
/// TRANSPOSE picks the operation and ROW_MAJOR the storage, independently. `y` is not read when `beta` is
/// zero. Ends on the scope's barrier if TRAILING_SYNC, and has no other.
template <class T, bool TRANSPOSE = false, bool ROW_MAJOR = false, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void gemv(uint32_t m, uint32_t n, detail::Exactly<T> alpha, const T* A, const T* x,
                            detail::Exactly<T> beta, T* y, Group group = {}) {
  const Scope scope{group};
  const detail::MatrixView<const T, TRANSPOSE != ROW_MAJOR> op_A{A, ROW_MAJOR ? n : m};
  detail::gemv<T>(scope, TRANSPOSE ? n : m, TRANSPOSE ? m : n, op_A, detail::VectorView<const T>{x},
                  detail::BlendInto<T>{alpha, beta, y});
  detail::finish<TRAILING_SYNC>(scope);
}

/// `y = alpha * A @ x`.
template <class T, bool TRANSPOSE = false, bool ROW_MAJOR = false, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void gemv(uint32_t m, uint32_t n, detail::Exactly<T> alpha, const T* A, const T* x, T* y,
                            Group group = {}) {
  block::gemv<T, TRANSPOSE, ROW_MAJOR, TRAILING_SYNC>(m, n, alpha, A, x, T(0), y, group);
}

/// `y = alpha * A @ x + beta * y` for an M x N matrix.
template <class T, uint32_t M, uint32_t N, bool TRANSPOSE = false, bool ROW_MAJOR = false,
          bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void gemv(detail::Exactly<T> alpha, const T* A, const T* x, detail::Exactly<T> beta, T* y,
                            Group group = {}) {
  block::gemv<T, TRANSPOSE, ROW_MAJOR, TRAILING_SYNC>(detail::StaticSize<M>{}, detail::StaticSize<N>{}, alpha,
                                                      A, x, beta, y, group);
}

/// `y = alpha * A @ x` for an M x N matrix.
template <class T, uint32_t M, uint32_t N, bool TRANSPOSE = false, bool ROW_MAJOR = false,
          bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void gemv(detail::Exactly<T> alpha, const T* A, const T* x, T* y, Group group = {}) {
  block::gemv<T, M, N, TRANSPOSE, ROW_MAJOR, TRAILING_SYNC>(alpha, A, x, T(0), y, group);
}

}  // namespace block
}  // namespace glass
