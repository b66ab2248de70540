// A size is a run-time integer of any type, or a StaticSize. One body serves both.
#pragma once

#include <cstdint>
#include <type_traits>

#include "config.cuh"

namespace glass::detail {

template <uint32_t N>
struct StaticSize {
  static_assert(N > 0, "glass: a compile-time size must be at least 1");
  GLASS_HOST_DEVICE constexpr operator uint32_t() const { return N; }
};

/// The integer type that counts up to all of `Sizes`.
template <class... Sizes>
using Index = std::common_type_t<decltype(+Sizes{})...>;

}  // namespace glass::detail
