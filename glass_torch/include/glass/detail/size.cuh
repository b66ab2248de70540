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

/// Calls `visit(i)` for each i < n in turn. A StaticSize unrolls the loop, so that the arrays which `i`
/// indexes can stay in registers.
template <class Size, class Visit>
GLASS_HOST_DEVICE void repeat(Size n, Visit&& visit) {
  using I = Index<Size>;
  if constexpr (kIsStatic<Size>) {
    GLASS_UNROLL
    for (I i = 0; i < I(n); ++i) visit(i);
  } else {
    for (I i = 0; i < I(n); ++i) visit(i);
  }
}

}  // namespace glass::detail
