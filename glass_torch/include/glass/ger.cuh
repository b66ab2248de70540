// The rank-one update.
#pragma once

#include "detail/ger.cuh"
#include "detail/group.cuh"
#include "detail/operands.cuh"

namespace glass {
inline namespace block {

/// `A += alpha * np.outer(x, y)` for an m x n matrix.
///
/// Ends on the scope's barrier if TRAILING_SYNC, and has no other.
template <class T, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void ger(uint32_t m, uint32_t n, detail::Exactly<T> alpha, const T* x, const T* y, T* A,
                           Group group = {}) {
  const Scope scope{group};
  const detail::MatrixView<T> result{A, m};
  detail::ger<T>(scope, m, n, detail::VectorView<const T>{x}, detail::VectorView<const T>{y},
                 [&](uint32_t i, uint32_t j, T product) { result(i, j) += alpha * product; });
  detail::finish<TRAILING_SYNC>(scope);
}

/// The same for an M x N matrix.
template <class T, uint32_t M, uint32_t N, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void ger(detail::Exactly<T> alpha, const T* x, const T* y, T* A, Group group = {}) {
  block::ger<T, TRAILING_SYNC>(detail::StaticSize<M>{}, detail::StaticSize<N>{}, alpha, x, y, A, group);
}

}  // namespace block
}  // namespace glass
