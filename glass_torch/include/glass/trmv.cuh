// Triangle times vector.
//
// Take care: the two forms differ only in whether `x` points to const. Given a plain `T* x`, `trmv(n, A, x,
// y)` is the in-place form and overwrites `x`. To keep `x`, pass `static_cast<const T*>(x)`.
#pragma once

#include "detail/group.cuh"
#include "detail/trmv.cuh"
#include "triangle.cuh"

namespace glass {
inline namespace block {

/// The size of the `scratch` that the in-place `trmv` needs.
template <class T>
GLASS_HOST_DEVICE constexpr size_t trmv_scratch_bytes(uint32_t n) {
  return n * sizeof(T);
}

/// `y = tri(A) @ x`, or `tri(A).T @ x` with TRANSPOSE, for an n x n triangle. Chosen when `x` is const.
///
/// Ends on the scope's barrier if TRAILING_SYNC, and has no other.
template <class T, FillMode FILL = FillMode::Lower, Diag DIAG = Diag::NonUnit, bool TRANSPOSE = false,
          bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void trmv(uint32_t n, const T* A, const T* x, T* y, Group group = {}) {
  const Scope scope{group};
  const detail::AsLower<FILL, TRANSPOSE> lower{n};
  detail::trmv<T>(scope, n, lower.triangle(A), lower.vector(x), DIAG == Diag::Unit,
                  [&](uint32_t i, T sum) { y[lower.index(i)] = sum; });
  detail::finish<TRAILING_SYNC>(scope);
}

/// `x = tri(A) @ x`. Chosen when `x` is not const. `scratch` holds n elements that the whole scope can reach.
///
/// The scope meets at one barrier before `x` is overwritten, and ends on another if TRAILING_SYNC.
template <class T, FillMode FILL = FillMode::Lower, Diag DIAG = Diag::NonUnit, bool TRANSPOSE = false,
          bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void trmv(uint32_t n, const T* A, T* x, T* scratch, Group group = {}) {
  const Scope scope{group};
  block::trmv<T, FILL, DIAG, TRANSPOSE, true>(n, A, static_cast<const T*>(x), scratch, group);
  detail::for_each_index(scope, n, [&](uint32_t i) { x[i] = scratch[i]; });
  detail::finish<TRAILING_SYNC>(scope);
}

/// `y = tri(A) @ x` for an N x N triangle. Chosen when `x` is const.
template <class T, uint32_t N, FillMode FILL = FillMode::Lower, Diag DIAG = Diag::NonUnit,
          bool TRANSPOSE = false, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void trmv(const T* A, const T* x, T* y, Group group = {}) {
  block::trmv<T, FILL, DIAG, TRANSPOSE, TRAILING_SYNC>(detail::StaticSize<N>{}, A, x, y, group);
}

/// `x = tri(A) @ x` for an N x N triangle. Chosen when `x` is not const.
template <class T, uint32_t N, FillMode FILL = FillMode::Lower, Diag DIAG = Diag::NonUnit,
          bool TRANSPOSE = false, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void trmv(const T* A, T* x, T* scratch, Group group = {}) {
  block::trmv<T, FILL, DIAG, TRANSPOSE, TRAILING_SYNC>(detail::StaticSize<N>{}, A, x, scratch, group);
}

}  // namespace block
}  // namespace glass
