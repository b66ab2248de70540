// Moves a block's problems between global and shared memory.
//
// A routine that reads small matrices straight from global memory fetches them in scattered pieces and waits
// for each. Staged, the same bytes arrive in coalesced, asynchronous copies that are all in flight at once.
#pragma once

#ifdef __CUDACC__

#include "detail/async_copy.cuh"
#include "detail/group.cuh"

namespace glass {
namespace detail {

/// The hardware copies aligned pieces of 4, 8 or 16 bytes. Anything else goes through a register.
template <class T>
GLASS_DEVICE void start_copy(const T* global, T* shared) {
  if constexpr (sizeof(T) == alignof(T) && sizeof(T) >= 4 && sizeof(T) <= 16) {
    copy_async<sizeof(T)>(shared, global);
  } else {
    *shared = *global;
  }
}

}  // namespace detail

inline namespace block {

/// The least stride between problems of `length` elements that starts the teams of a warp in different banks.
/// A team is one thread, or a tile of `lanes` of them. The stride is an odd multiple of `lanes`.
GLASS_HOST_DEVICE constexpr uint32_t padded_stride(uint32_t length, uint32_t lanes = 1) {
  return ((length + lanes - 1) / lanes | 1) * lanes;
}

/// `shared[:count] = global[:count]`, 16 bytes at a time if both pointers are aligned to that.
///
/// With WAIT, waits for these copies and all earlier ones, then ends on the scope's barrier. Without it they
/// stay in flight, and a barrier alone does not complete them: stage several operands and let the last wait.
template <class T, bool WAIT = true, GLASS_GROUP>
GLASS_DEVICE void stage(uint32_t count, const T* global, T* shared, Group group = {}) {
  constexpr uint32_t kWideBytes = detail::kPackBytes;
  static_assert(kWideBytes % sizeof(T) == 0, "glass: stage copies elements of 1, 2, 4, 8 or 16 bytes");
  constexpr uint32_t kWide = kWideBytes / sizeof(T);
  const Scope scope{group};
  const bool aligned =
      (reinterpret_cast<uintptr_t>(global) | reinterpret_cast<uintptr_t>(shared)) % kWideBytes == 0;
  const uint32_t pieces = aligned ? count / kWide : 0;
  detail::for_each_index(scope, pieces, [&](uint32_t piece) {
    detail::copy_async<kWideBytes>(shared + piece * kWide, global + piece * kWide);
  });
  const uint32_t done = pieces * kWide;
  detail::for_each_index(scope, count - done,
                         [&](uint32_t i) { detail::start_copy(global + done + i, shared + done + i); });
  if constexpr (WAIT) detail::finish_staging(scope);
}

/// The same for `problems` consecutive runs of `length` elements, placed `stride` apart in shared memory:
/// `shared.reshape(-1, stride)[:problems, :length] = global.reshape(problems, length)`.
template <class T, bool WAIT = true, GLASS_GROUP>
GLASS_DEVICE void stage(uint32_t problems, uint32_t length, const T* global, T* shared, uint32_t stride,
                        Group group = {}) {
  if (stride == length) return block::stage<T, WAIT>(problems * length, global, shared, group);
  const Scope scope{group};
  detail::for_each_entry(scope, length, problems, [&](uint32_t i, uint32_t problem) {
    detail::start_copy(global + (problem * length + i), shared + (problem * stride + i));
  });
  if constexpr (WAIT) detail::finish_staging(scope);
}

/// `global[:count] = shared[:count]`, coalesced.
///
/// After routines of a narrower scope, synchronise this one first. Ends on its barrier if TRAILING_SYNC.
template <class T, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_DEVICE void unstage(uint32_t count, const T* shared, T* global, Group group = {}) {
  const Scope scope{group};
  detail::for_each_index(scope, count, [&](uint32_t i) { global[i] = shared[i]; });
  detail::finish<TRAILING_SYNC>(scope);
}

/// The same for `problems` runs of `length` elements that lie `stride` apart in shared memory.
template <class T, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_DEVICE void unstage(uint32_t problems, uint32_t length, const T* shared, uint32_t stride, T* global,
                          Group group = {}) {
  const Scope scope{group};
  detail::for_each_entry(scope, length, problems, [&](uint32_t i, uint32_t problem) {
    global[problem * length + i] = shared[problem * stride + i];
  });
  detail::finish<TRAILING_SYNC>(scope);
}

}  // namespace block
}  // namespace glass

#endif  // __CUDACC__
