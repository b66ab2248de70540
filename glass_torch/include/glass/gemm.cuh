// Matrix times matrix.
#pragma once

#include "detail/gemm.cuh"
#include "detail/group.cuh"
#include "detail/operands.cuh"

// A plain `true` for ROW_MAJOR means all three matrices here, but `C` alone in A2R Lab's GLASS, so it warns.
// GLASS_GEMM_ROW_MAJOR_C selects GLASS's meaning. Each meaning has its own inline namespace, so that the
// linker never swaps one for the other. The subtraction tells an empty definition from 0.
#if defined(GLASS_GEMM_ROW_MAJOR_C) && (0 - GLASS_GEMM_ROW_MAJOR_C - 1) != -1
#define GLASS_TRUE_NAMESPACE true_means_c
#define GLASS_TRUE_MEANING GemmRowMajor::C
#define GLASS_TRUE_WARNING
#else
#define GLASS_TRUE_NAMESPACE true_means_all
#define GLASS_TRUE_MEANING GemmRowMajor::All
#define GLASS_TRUE_WARNING                                                                                \
  [[deprecated(                                                                                           \
      "glass: true as gemm's third flag is ambiguous. Write glass::GemmRowMajor::All for row-major A, B " \
      "and C, "                                                                                           \
      "which is what it does here, or glass::GemmRowMajor::C for C alone, as in A2R Lab's GLASS. "        \
      "Define GLASS_GEMM_ROW_MAJOR_C before the include to make true mean C alone.")]]
#endif

namespace glass {
inline namespace block {

/// Which of `gemm`'s matrices are stored row-major. The others are column-major.
enum class GemmRowMajor { None, All, C };

/// `C = alpha * op(A) @ op(B) + beta * C`, where `op(A)` is m x k and `op(B)` is k x n. A thread per output.
///
/// `op(A)` is `A.T` with TRANSPOSE_A, and likewise for `B`. `C` is not read when `beta` is zero. Ends on the
/// scope's barrier if TRAILING_SYNC, and has no other.
template <class T, bool TRANSPOSE_A = false, bool TRANSPOSE_B = false,
          GemmRowMajor ROW_MAJOR = GemmRowMajor::None, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void gemm(uint32_t m, uint32_t n, uint32_t k, detail::Exactly<T> alpha, const T* A,
                            const T* B, detail::Exactly<T> beta, T* C, Group group = {}) {
  if constexpr (ROW_MAJOR == GemmRowMajor::All) {
    // Read as column-major, the same memory holds C.T = op(B).T @ op(A).T.
    block::gemm<T, TRANSPOSE_B, TRANSPOSE_A, GemmRowMajor::None, TRAILING_SYNC>(n, m, k, alpha, B, A, beta, C,
                                                                                group);
  } else if constexpr (ROW_MAJOR == GemmRowMajor::C) {
    // The same product, but the storage of A and B no longer supplies their transposes.
    block::gemm<T, !TRANSPOSE_B, !TRANSPOSE_A, GemmRowMajor::None, TRAILING_SYNC>(n, m, k, alpha, B, A, beta,
                                                                                  C, group);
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
template <class T, bool TRANSPOSE_A = false, bool TRANSPOSE_B = false,
          GemmRowMajor ROW_MAJOR = GemmRowMajor::None, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void gemm(uint32_t m, uint32_t n, uint32_t k, detail::Exactly<T> alpha, const T* A,
                            const T* B, T* C, Group group = {}) {
  block::gemm<T, TRANSPOSE_A, TRANSPOSE_B, ROW_MAJOR, TRAILING_SYNC>(m, n, k, alpha, A, B, T(0), C, group);
}

/// `C = alpha * op(A) @ op(B) + beta * C` for an M x K `op(A)` and a K x N `op(B)`.
template <class T, uint32_t M, uint32_t N, uint32_t K, bool TRANSPOSE_A = false, bool TRANSPOSE_B = false,
          GemmRowMajor ROW_MAJOR = GemmRowMajor::None, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void gemm(detail::Exactly<T> alpha, const T* A, const T* B, detail::Exactly<T> beta, T* C,
                            Group group = {}) {
  block::gemm<T, TRANSPOSE_A, TRANSPOSE_B, ROW_MAJOR, TRAILING_SYNC>(
      detail::StaticSize<M>{}, detail::StaticSize<N>{}, detail::StaticSize<K>{}, alpha, A, B, beta, C, group);
}

/// `C = alpha * op(A) @ op(B)` for an M x K `op(A)` and a K x N `op(B)`.
template <class T, uint32_t M, uint32_t N, uint32_t K, bool TRANSPOSE_A = false, bool TRANSPOSE_B = false,
          GemmRowMajor ROW_MAJOR = GemmRowMajor::None, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void gemm(detail::Exactly<T> alpha, const T* A, const T* B, T* C, Group group = {}) {
  block::gemm<T, M, N, K, TRANSPOSE_A, TRANSPOSE_B, ROW_MAJOR, TRAILING_SYNC>(alpha, A, B, T(0), C, group);
}

// The same four with a bool for ROW_MAJOR. `true` has overloads of its own so that the warning points at the
// call. One from inside a body would be hidden when these headers are included with -isystem.
#define GLASS_GEMM_WITH_BOOL(FLAG, MEANING, WARNING)                                                         \
  template <class T, bool TRANSPOSE_A, bool TRANSPOSE_B, bool ROW_MAJOR, bool TRAILING_SYNC = true,          \
            GLASS_GROUP>                                                                                     \
  WARNING GLASS_HOST_DEVICE std::enable_if_t<ROW_MAJOR == FLAG> gemm(                                        \
      uint32_t m, uint32_t n, uint32_t k, detail::Exactly<T> alpha, const T* A, const T* B,                  \
      detail::Exactly<T> beta, T* C, Group group = {}) {                                                     \
    block::gemm<T, TRANSPOSE_A, TRANSPOSE_B, MEANING, TRAILING_SYNC>(m, n, k, alpha, A, B, beta, C, group);  \
  }                                                                                                          \
  template <class T, bool TRANSPOSE_A, bool TRANSPOSE_B, bool ROW_MAJOR, bool TRAILING_SYNC = true,          \
            GLASS_GROUP>                                                                                     \
  WARNING GLASS_HOST_DEVICE std::enable_if_t<ROW_MAJOR == FLAG> gemm(uint32_t m, uint32_t n, uint32_t k,     \
                                                                     detail::Exactly<T> alpha, const T* A,   \
                                                                     const T* B, T* C, Group group = {}) {   \
    block::gemm<T, TRANSPOSE_A, TRANSPOSE_B, MEANING, TRAILING_SYNC>(m, n, k, alpha, A, B, C, group);        \
  }                                                                                                          \
  template <class T, uint32_t M, uint32_t N, uint32_t K, bool TRANSPOSE_A, bool TRANSPOSE_B, bool ROW_MAJOR, \
            bool TRAILING_SYNC = true, GLASS_GROUP>                                                          \
  WARNING GLASS_HOST_DEVICE std::enable_if_t<ROW_MAJOR == FLAG> gemm(                                        \
      detail::Exactly<T> alpha, const T* A, const T* B, detail::Exactly<T> beta, T* C, Group group = {}) {   \
    block::gemm<T, M, N, K, TRANSPOSE_A, TRANSPOSE_B, MEANING, TRAILING_SYNC>(alpha, A, B, beta, C, group);  \
  }                                                                                                          \
  template <class T, uint32_t M, uint32_t N, uint32_t K, bool TRANSPOSE_A, bool TRANSPOSE_B, bool ROW_MAJOR, \
            bool TRAILING_SYNC = true, GLASS_GROUP>                                                          \
  WARNING GLASS_HOST_DEVICE std::enable_if_t<ROW_MAJOR == FLAG> gemm(detail::Exactly<T> alpha, const T* A,   \
                                                                     const T* B, T* C, Group group = {}) {   \
    block::gemm<T, M, N, K, TRANSPOSE_A, TRANSPOSE_B, MEANING, TRAILING_SYNC>(alpha, A, B, C, group);        \
  }

inline namespace GLASS_TRUE_NAMESPACE {

GLASS_GEMM_WITH_BOOL(false, GemmRowMajor::None, )
GLASS_GEMM_WITH_BOOL(true, GLASS_TRUE_MEANING, GLASS_TRUE_WARNING)

}  // namespace GLASS_TRUE_NAMESPACE

#undef GLASS_GEMM_WITH_BOOL
#undef GLASS_TRUE_MEANING

}  // namespace block
}  // namespace glass
