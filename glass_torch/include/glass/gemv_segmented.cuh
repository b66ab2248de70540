// Many matrix-vector products of one shape, each addressed by element offsets into shared buffers.
#pragma once

#include "detail/gemv.cuh"
#include "detail/group.cuh"
#include "detail/operands.cuh"

namespace glass {
namespace detail {

/// A pointer behind a user-defined conversion. A literal 0 converts to both `beta` and a pointer; this breaks
/// the tie in favour of `beta`.
template <class T>
struct LowPriorityPointer {
  GLASS_HOST_DEVICE LowPriorityPointer(T* pointer) : get(pointer) {}
  T* get;
};

/// Atomic on the device. The host has only the thread scope, whose segments run in turn.
template <class T>
GLASS_HOST_DEVICE void accumulate(T& total, T term) {
#ifdef __CUDA_ARCH__
  atomicAdd(&total, term);
#else
  total = total + term;
#endif
}

}  // namespace detail

inline namespace block {

/// For each segment k: `y_k = alpha * A_k @ x_k + beta * y_k`, or `A_k.T @ x_k` with TRANSPOSE.
///
/// `A_k` is M x N with element (i, j) at `A[a_off[k] + i + j * ROW_STRIDE]`. `x_k` and `y_k` start at
/// `x[x_off[k]]` and `y[y_off[k]]`. Segments run concurrently, so none may write what another reads or
/// writes.
///
/// FUSE_SCALED_ADD also adds `S[s_off[k] + i] * scalar[k]` to output i, in the same store.
/// ATOMIC_Y does `y_k += alpha * A_k @ x_k` atomically instead, so outputs may overlap; `beta` is ignored.
///
/// Otherwise `y` is not read when `beta` is zero. Ends on the scope's barrier, and has no other.
template <class T, uint32_t M, uint32_t N, uint32_t ROW_STRIDE = M, bool FUSE_SCALED_ADD = false,
          bool TRANSPOSE = false, bool ATOMIC_Y = false, class IDX_T = int, GLASS_GROUP>
GLASS_HOST_DEVICE void gemv_segmented(uint32_t segments, const IDX_T* a_off, const IDX_T* x_off,
                                      const IDX_T* y_off, const T* A, const T* x, T* y,
                                      detail::Exactly<T> alpha, detail::Exactly<T> beta,
                                      const detail::Exactly<IDX_T>* s_off = nullptr,
                                      const detail::Exactly<T>* S = nullptr,
                                      const detail::Exactly<T>* scalar = nullptr, Group group = {}) {
  static_assert(ROW_STRIDE >= M, "glass: ROW_STRIDE is the distance between columns, so at least M");
  static_assert(!(FUSE_SCALED_ADD && ATOMIC_Y),
                "glass: FUSE_SCALED_ADD cannot be combined with ATOMIC_Y; add the scaled term separately");
  using Outputs = detail::StaticSize<TRANSPOSE ? N : M>;
  using Inputs = detail::StaticSize<TRANSPOSE ? M : N>;
  const Scope scope{group};
  detail::for_each_entry(scope, Outputs{}, segments, [&](uint32_t i, uint32_t k) {
    const detail::MatrixView<const T, TRANSPOSE> op_A{A + a_off[k], ROW_STRIDE};
    const auto row = [&](uint32_t j) { return op_A(i, j); };
    const T sum = detail::dot<T>(0u, Inputs{}, row, detail::VectorView<const T>{x + x_off[k]});
    T& output = (y + y_off[k])[i];
    if constexpr (ATOMIC_Y) {
      detail::accumulate(output, alpha * sum);
    } else if constexpr (FUSE_SCALED_ADD) {
      output = detail::blend(alpha, sum, beta, output) + (S + s_off[k])[i] * scalar[k];
    } else {
      output = detail::blend(alpha, sum, beta, output);
    }
  });
  scope.sync();
}

/// `y_k = alpha * A_k @ x_k`.
template <class T, uint32_t M, uint32_t N, uint32_t ROW_STRIDE = M, bool FUSE_SCALED_ADD = false,
          bool TRANSPOSE = false, bool ATOMIC_Y = false, class IDX_T = int, GLASS_GROUP>
GLASS_HOST_DEVICE void gemv_segmented(
    uint32_t segments, const IDX_T* a_off, const IDX_T* x_off, const IDX_T* y_off, const T* A, const T* x,
    T* y, detail::Exactly<T> alpha, detail::LowPriorityPointer<const detail::Exactly<IDX_T>> s_off = nullptr,
    const detail::Exactly<T>* S = nullptr, const detail::Exactly<T>* scalar = nullptr, Group group = {}) {
  block::gemv_segmented<T, M, N, ROW_STRIDE, FUSE_SCALED_ADD, TRANSPOSE, ATOMIC_Y>(
      segments, a_off, x_off, y_off, A, x, y, alpha, T(0), s_off.get, S, scalar, group);
}

/// With `beta` and a group, but no scaled term.
template <class T, uint32_t M, uint32_t N, uint32_t ROW_STRIDE = M, bool FUSE_SCALED_ADD = false,
          bool TRANSPOSE = false, bool ATOMIC_Y = false, class IDX_T = int, GLASS_GROUP>
GLASS_HOST_DEVICE void gemv_segmented(uint32_t segments, const IDX_T* a_off, const IDX_T* x_off,
                                      const IDX_T* y_off, const T* A, const T* x, T* y,
                                      detail::Exactly<T> alpha, detail::Exactly<T> beta, Group group) {
  static_assert(!FUSE_SCALED_ADD, "glass: FUSE_SCALED_ADD needs s_off, S and scalar");
  block::gemv_segmented<T, M, N, ROW_STRIDE, false, TRANSPOSE, ATOMIC_Y>(
      segments, a_off, x_off, y_off, A, x, y, alpha, beta, nullptr, nullptr, nullptr, group);
}

/// With a group, but neither `beta` nor a scaled term.
template <class T, uint32_t M, uint32_t N, uint32_t ROW_STRIDE = M, bool FUSE_SCALED_ADD = false,
          bool TRANSPOSE = false, bool ATOMIC_Y = false, class IDX_T = int, GLASS_GROUP>
GLASS_HOST_DEVICE void gemv_segmented(uint32_t segments, const IDX_T* a_off, const IDX_T* x_off,
                                      const IDX_T* y_off, const T* A, const T* x, T* y,
                                      detail::Exactly<T> alpha, Group group) {
  block::gemv_segmented<T, M, N, ROW_STRIDE, FUSE_SCALED_ADD, TRANSPOSE, ATOMIC_Y>(
      segments, a_off, x_off, y_off, A, x, y, alpha, T(0), group);
}

}  // namespace block
}  // namespace glass
