// Which lanes factor a matrix.
#pragma once

#include "fusion/device/arguments.jit.cuh"

namespace glass::fusion::device {

// A small matrix goes to one lane, which keeps it in registers. A larger one needs a lane for each column.
GLASS_HOST_DEVICE constexpr bool is_factored_by_one_lane(int lanes, int64_t m, int64_t n) {
  return lanes == 1 || (m <= 8 && n <= 8 && m * n <= 36);
}

// The elements from one reflector to the next, in the room that `svd` and `qr` are given to work in.
GLASS_HOST_DEVICE constexpr int reflector_pitch(int64_t m) {
  return static_cast<int>(round_up<int64_t>(m, 4));
}

}  // namespace glass::fusion::device
