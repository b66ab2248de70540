// Integer helpers shared by plans and kernels.
#pragma once

#include "config.cuh"

namespace glass::detail {

inline constexpr int32_t kMaxInt32 = 0x7fffffff;

template <class Int>
GLASS_HOST_DEVICE constexpr Int ceil_div(Int value, Int divisor) {
  return (value + divisor - 1) / divisor;
}

template <class Int>
GLASS_HOST_DEVICE constexpr Int round_up(Int value, Int multiple) {
  return ceil_div(value, multiple) * multiple;
}

GLASS_HOST_DEVICE constexpr int64_t next_power_of_two(int64_t value) {
  int64_t power = 1;
  while (power < value) power *= 2;
  return power;
}

// Division by a run-time constant as a multiply-high and a shift. Both operands must be below 2^31.
class Divisor {
 public:
  struct Result {
    uint32_t quotient, remainder;
  };

  Divisor() = default;
  GLASS_HOST_DEVICE explicit constexpr Divisor(int64_t value) : value_(static_cast<uint32_t>(value)) {
    while ((int64_t{1} << shift_) < value) ++shift_;
    multiplier_ = static_cast<uint32_t>((((int64_t{1} << shift_) - value) << 32) / value + 1);
  }

  GLASS_HOST_DEVICE constexpr uint32_t value() const { return value_; }

  GLASS_HOST_DEVICE Result divide(uint32_t dividend) const {
#ifdef __CUDA_ARCH__
    const uint32_t high = __umulhi(dividend, multiplier_);
#else
    const auto high = static_cast<uint32_t>((uint64_t{dividend} * multiplier_) >> 32);
#endif
    const uint32_t quotient = (high + dividend) >> shift_;
    return {quotient, dividend - quotient * value_};
  }

 private:
  uint32_t value_ = 1;
  uint32_t multiplier_ = 1;
  uint32_t shift_ = 0;
};

// The same for operands of any size, at the cost of a real division for the rare ones from 2^31 up.
class WideDivisor {
 public:
  struct Result {
    int64_t quotient, remainder;
  };

  WideDivisor() = default;
  GLASS_HOST_DEVICE explicit constexpr WideDivisor(int64_t value)
      : value_(value), narrow_(value <= kMaxInt32 ? value : 1) {}

  GLASS_HOST_DEVICE constexpr int64_t value() const { return value_; }

  GLASS_HOST_DEVICE Result divide(int64_t dividend) const {
    if ((dividend | value_) > kMaxInt32) return {dividend / value_, dividend % value_};
    const auto [quotient, remainder] = narrow_.divide(static_cast<uint32_t>(dividend));
    return {quotient, remainder};
  }

 private:
  int64_t value_ = 1;
  Divisor narrow_;
};

}  // namespace glass::detail
