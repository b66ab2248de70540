// glass::warp:: and glass::thread::. Each name forwards to the routine of that name in glass::, with the same
// template arguments and arguments, and with its own scope as the group.
#pragma once

#include "detail/group.cuh"
#include "gemm.cuh"
#include "gemv.cuh"
#include "gemv_reduced.cuh"
#include "gemv_segmented.cuh"
#include "gemv_strided.cuh"
#include "ger.cuh"
#include "lu.cuh"
#include "potrf.cuh"
#include "spectral.cuh"
#include "stage.cuh"
#include "transpose.cuh"
#include "triangle.cuh"
#include "trmv.cuh"
#include "trsm.cuh"
#include "trsv.cuh"

namespace glass::detail {

template <auto OPTION>
inline constexpr bool kIsTrue = OPTION != decltype(OPTION){} && std::is_convertible_v<decltype(OPTION), bool>;

/// Whether a `gemm` call has a plain `true` for ROW_MAJOR. Only the count of arguments tells whether sizes
/// come first, since `<T, 1, 1, 1>` could be sizes or flags.
template <size_t ARGUMENTS, auto... OPTIONS>
struct HasPlainTrue {
  // Padded with false for the options that were left out.
  static constexpr bool kOptions[sizeof...(OPTIONS) + 6] = {kIsTrue<OPTIONS>...};
  static constexpr bool value = kOptions[ARGUMENTS > 5 ? 2 : 5];
};

}  // namespace glass::detail

// An overload set cannot be a template argument, so only a macro can forward one by name.
#define GLASS_FORWARD(SPECIFIERS, SCOPE, RESULT, NAME)           \
  template <class T = void, auto... OPTIONS, class... Arguments> \
  SPECIFIERS RESULT NAME(Arguments... arguments) {               \
    if constexpr (std::is_void_v<T>) {                           \
      return block::NAME(arguments..., SCOPE{});                 \
    } else {                                                     \
      return block::NAME<T, OPTIONS...>(arguments..., SCOPE{});  \
    }                                                            \
  }

#define GLASS_VOID_IF_PLAIN_TRUE_IS(PRESENT) \
  std::enable_if_t<detail::HasPlainTrue<sizeof...(Arguments), OPTIONS...>::value == PRESENT>

#define GLASS_FORWARD_ROUTINES(SPECIFIERS, SCOPE)                                                      \
  /* As in gemm.cuh, a plain true has its own overload, so that the warning points at the call. */     \
  inline namespace GLASS_TRUE_NAMESPACE {                                                              \
  GLASS_FORWARD(SPECIFIERS, SCOPE, GLASS_VOID_IF_PLAIN_TRUE_IS(false), gemm)                           \
  GLASS_FORWARD(GLASS_TRUE_WARNING SPECIFIERS, SCOPE, GLASS_VOID_IF_PLAIN_TRUE_IS(true), gemm)         \
  }                                                                                                    \
  GLASS_FORWARD(SPECIFIERS, SCOPE, void, gemv)                                                         \
  GLASS_FORWARD(SPECIFIERS, SCOPE, void, gemv_reduced)                                                 \
  GLASS_FORWARD(SPECIFIERS, SCOPE, void, gemv_segmented)                                               \
  GLASS_FORWARD(SPECIFIERS, SCOPE, void, gemv_strided)                                                 \
  GLASS_FORWARD(SPECIFIERS, SCOPE, void, ger)                                                          \
  GLASS_FORWARD(SPECIFIERS, SCOPE, void, householder_qr)                                               \
  GLASS_FORWARD(SPECIFIERS, SCOPE, void, jacobi_eigh)                                                  \
  GLASS_FORWARD(SPECIFIERS, SCOPE, void, jacobi_svd)                                                   \
  GLASS_FORWARD(SPECIFIERS, SCOPE, T, lu_det)                                                          \
  GLASS_FORWARD(SPECIFIERS, SCOPE, int, lu_factor)                                                     \
  GLASS_FORWARD(SPECIFIERS, SCOPE, void, lu_inverse)                                                   \
  GLASS_FORWARD(SPECIFIERS, SCOPE, void, lu_solve)                                                     \
  GLASS_FORWARD(SPECIFIERS, SCOPE, void, polar_from_svd)                                               \
  GLASS_FORWARD(SPECIFIERS, SCOPE, int, potrf)                                                         \
  GLASS_FORWARD(SPECIFIERS, SCOPE, void, transpose)                                                    \
  GLASS_FORWARD(SPECIFIERS, SCOPE, void, trmv)                                                         \
  GLASS_FORWARD(SPECIFIERS, SCOPE, void, trsm)                                                         \
  GLASS_FORWARD(SPECIFIERS, SCOPE, void, trsv)                                                         \
  /* An explicit IDX_T is a type, which OPTIONS cannot hold. */                                        \
  template <class T, auto M, auto N, auto STRIDE, auto FUSE, auto TRANSPOSE, auto ATOMIC, class IDX_T, \
            class... Arguments>                                                                        \
  SPECIFIERS void gemv_segmented(Arguments... arguments) {                                             \
    block::gemv_segmented<T, M, N, STRIDE, FUSE, TRANSPOSE, ATOMIC, IDX_T>(arguments..., SCOPE{});     \
  }

namespace glass::thread {

GLASS_FORWARD_ROUTINES(GLASS_HOST_DEVICE, detail::ThreadScope)

}  // namespace glass::thread

#ifdef __CUDACC__
namespace glass::warp {

GLASS_FORWARD_ROUTINES(GLASS_DEVICE, detail::ThisWarp)
GLASS_FORWARD(GLASS_DEVICE, detail::ThisWarp, void, stage)
GLASS_FORWARD(GLASS_DEVICE, detail::ThisWarp, void, unstage)

}  // namespace glass::warp
#endif

#undef GLASS_FORWARD_ROUTINES
#undef GLASS_VOID_IF_PLAIN_TRUE_IS
#undef GLASS_FORWARD
