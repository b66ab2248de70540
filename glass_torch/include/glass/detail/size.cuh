// A size is a run-time integer of any type, or a StaticSize. One body serves both.
#pragma once

#include "config.cuh"

namespace glass::detail {

template <uint32_t N>
struct StaticSize {
  static_assert(N > 0, "glass: a compile-time size must be at least 1");
  GLASS_HOST_DEVICE constexpr operator uint32_t() const { return N; }
};

template <class Size>
inline constexpr bool kIsStatic = false;
template <uint32_t N>
inline constexpr bool kIsStatic<StaticSize<N>> = true;

/// The integer type that counts up to all of `Sizes`.
template <class... Sizes>
using Index = std::common_type_t<decltype(+Sizes{})...>;

/// Calls `body` with `size`, which is between MIN and MAX, as a StaticSize.
template <int MAX, int MIN = 1, class Body>
GLASS_HOST_DEVICE void with_static_size(int size, Body body) {
  if constexpr (MIN == MAX) {
    body(StaticSize<MIN>{});
  } else if (constexpr int kMiddle = (MIN + MAX) / 2; size <= kMiddle) {
    with_static_size<kMiddle, MIN>(size, body);
  } else {
    with_static_size<MAX, kMiddle + 1>(size, body);
  }
}

/// Calls `visit(i)` for first <= i < end in turn, within a matrix of this Size. A StaticSize unrolls the
/// loop, so that the arrays which `i` indexes can stay in registers.
template <class Size, class Visit>
GLASS_HOST_DEVICE void repeat_between(Index<Size> first, Index<Size> end, Visit&& visit) {
  if constexpr (kIsStatic<Size>) {
    // Bounds that are constant from the start take NVRTC half as long to unroll.
    GLASS_UNROLL
    for (Index<Size> i = 0; i < Size{}; ++i) {
      if (first <= i && i < end) visit(i);
    }
  } else {
    for (Index<Size> i = first; i < end; ++i) visit(i);
  }
}

template <class Size, class Visit>
GLASS_HOST_DEVICE void repeat(Size n, Visit&& visit) {
  repeat_between<Size>(0, n, visit);
}

/// A thread cannot keep a larger matrix in registers, so unrolling its loops would only make the code long.
template <uint32_t N>
GLASS_HOST_DEVICE constexpr auto unrolled_if_small(StaticSize<N> n) {
  return std::conditional_t<N <= 12, StaticSize<N>, uint32_t>(n);
}

}  // namespace glass::detail
