// The transposed copy.
#pragma once

#include "detail/group.cuh"
#include "detail/operands.cuh"

namespace glass {
inline namespace block {

/// `B = A.T` for an m x n `A` and an n x m `B`. Equally, `B` is `A` in row-major order.
///
/// Ends on the scope's barrier if TRAILING_SYNC, and has no other.
template <class T, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void transpose(uint32_t m, uint32_t n, const T* A, T* B, Group group = {}) {
  const Scope scope{group};
  const detail::MatrixView<const T> source{A, m};
  const detail::MatrixView<T> result{B, n};
  detail::for_each_entry(scope, n, m, [&](uint32_t i, uint32_t j) { result(i, j) = source(j, i); });
  detail::finish<TRAILING_SYNC>(scope);
}

/// The same for an M x N `A`.
template <class T, uint32_t M, uint32_t N, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void transpose(const T* A, T* B, Group group = {}) {
  block::transpose<T, TRAILING_SYNC>(detail::StaticSize<M>{}, detail::StaticSize<N>{}, A, B, group);
}

}  // namespace block
}  // namespace glass
