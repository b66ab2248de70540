#pragma once

#include "core/view.h"

namespace glass::gpu {

// The diagonals that a triangle covers, counted from one element. Two comparisons of small integers then tell
// whether a nearby element is inside it.
struct Diagonals {
  int lowest, highest;

  GLASS_DEVICE bool contains(int down, int across) const {
    return lowest <= down - across && down - across <= highest;
  }
};

GLASS_DEVICE Diagonals diagonals_from(Triangle part, int64_t row, int64_t col) {
  constexpr int64_t kFar = INT32_MAX / 2;
  const auto above = static_cast<int>(max(-kFar, min(col - row, kFar)));
  const int skip = is_strict(part) ? 1 : 0;
  return {is_lower(part) ? above + skip : INT32_MIN, is_upper(part) ? above - skip : INT32_MAX};
}

}  // namespace glass::gpu
