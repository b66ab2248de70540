// glass::warp:: and glass::thread::. Each name forwards to the routine of that name in glass::, with the same
// template arguments and arguments, and with its own scope as the group.
#pragma once

#include <type_traits>

#include "detail/group.cuh"
#include "gemm.cuh"
#include "gemv.cuh"
#include "gemv_reduced.cuh"
#include "gemv_segmented.cuh"
#include "gemv_strided.cuh"
#include "ger.cuh"
#include "potrf.cuh"
#include "stage.cuh"
#include "transpose.cuh"
#include "triangle.cuh"
#include "trmv.cuh"
#include "trsm.cuh"
#include "trsv.cuh"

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

#define GLASS_FORWARD_ROUTINES(SPECIFIERS, SCOPE)                                                      \
  GLASS_FORWARD(SPECIFIERS, SCOPE, void, gemm)                                                         \
  GLASS_FORWARD(SPECIFIERS, SCOPE, void, gemv)                                                         \
  GLASS_FORWARD(SPECIFIERS, SCOPE, void, gemv_reduced)                                                 \
  GLASS_FORWARD(SPECIFIERS, SCOPE, void, gemv_segmented)                                               \
  GLASS_FORWARD(SPECIFIERS, SCOPE, void, gemv_strided)                                                 \
  GLASS_FORWARD(SPECIFIERS, SCOPE, void, ger)                                                          \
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
#undef GLASS_FORWARD
