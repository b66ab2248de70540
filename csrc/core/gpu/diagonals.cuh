#pragma once

#include "core/view.h"

namespace glass::gpu {

// A part as seen from one element, for testing those near it with two comparisons of small integers.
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
