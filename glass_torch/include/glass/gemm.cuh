// Matrix times matrix.
#pragma once

#include <cstdint>

#include "detail/gemm.cuh"
#include "detail/group.cuh"
#include "detail/operands.cuh"

namespace glass {
inline namespace block {

/// `C = alpha * op(A) @ op(B) + beta * C`, where `op(A)` is m x k and `op(B)` is k x n. A thread per output.
///
/// `op(A)` is `A.T` with TRANSPOSE_A, and likewise for `B`. ROW_MAJOR is the storage of all three. `C` is not
/// read when `beta` is zero. Ends on the scope's barrier if TRAILING_SYNC, and has no other.
template <class T, bool TRANSPOSE_A = false, bool TRANSPOSE_B = false, bool ROW_MAJOR = false,
          bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void gemm(uint32_t m, uint32_t n, uint32_t k, detail::Exactly<T> alpha, const T* A,
                            const T* B, detail::Exactly<T> beta, T* C, Group group = {}) {
  if constexpr (ROW_MAJOR) {
    // Read as column-major, the same memory holds C.T = op(B).T @ op(A).T.
    block::gemm<T, TRANSPOSE_B, TRANSPOSE_A, false, TRAILING_SYNC>(n, m, k, alpha, B, A, beta, C, group);
  } else {
    const Scope scope{group};
    const detail::MatrixView<const T, TRANSPOSE_A> op_A{A, TRANSPOSE_A ? k : m};
    const detail::MatrixView<const T, TRANSPOSE_B> op_B{B, TRANSPOSE_B ? n : k};
    const detail::MatrixView<T> result{C, m};
    detail::gemm<T>(scope, m, n, k, op_A, op_B, [&](uint32_t i, uint32_t j, T sum) {
      result(i, j) = detail::blend(alpha, sum, beta, result(i, j));
    });
    detail::finish<TRAILING_SYNC>(scope);
  }
}

/// `C = alpha * op(A) @ op(B)`.
template <class T, bool TRANSPOSE_A = false, bool TRANSPOSE_B = false, bool ROW_MAJOR = false,
          bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void gemm(uint32_t m, uint32_t n, uint32_t k, detail::Exactly<T> alpha, const T* A,
                            const T* B, T* C, Group group = {}) {
  block::gemm<T, TRANSPOSE_A, TRANSPOSE_B, ROW_MAJOR, TRAILING_SYNC>(m, n, k, alpha, A, B, T(0), C, group);
}

/// `C = alpha * op(A) @ op(B) + beta * C` for an M x K `op(A)` and a K x N `op(B)`.
template <class T, uint32_t M, uint32_t N, uint32_t K, bool TRANSPOSE_A = false, bool TRANSPOSE_B = false,
          bool ROW_MAJOR = false, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void gemm(detail::Exactly<T> alpha, const T* A, const T* B, detail::Exactly<T> beta, T* C,
                            Group group = {}) {
  block::gemm<T, TRANSPOSE_A, TRANSPOSE_B, ROW_MAJOR, TRAILING_SYNC>(
      detail::StaticSize<M>{}, detail::StaticSize<N>{}, detail::StaticSize<K>{}, alpha, A, B, beta, C, group);
}

/// `C = alpha * op(A) @ op(B)` for an M x K `op(A)` and a K x N `op(B)`.
template <class T, uint32_t M, uint32_t N, uint32_t K, bool TRANSPOSE_A = false, bool TRANSPOSE_B = false,
          bool ROW_MAJOR = false, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void gemm(detail::Exactly<T> alpha, const T* A, const T* B, T* C, Group group = {}) {
  block::gemm<T, M, N, K, TRANSPOSE_A, TRANSPOSE_B, ROW_MAJOR, TRAILING_SYNC>(alpha, A, B, T(0), C, group);
}

}  // namespace block
}  // namespace glass
