// The element types, and conversions between those that are stored and those that are computed in.
#pragma once

#include "config.cuh"

namespace glass::detail {

enum class DType : uint8_t { Float32, Float64, Float16, BFloat16 };

GLASS_HOST_DEVICE constexpr int size_of(DType dtype) {
  return dtype == DType::Float64 ? 8 : dtype == DType::Float32 ? 4 : 2;
}

// The type that arithmetic on `dtype` is done in.
GLASS_HOST_DEVICE constexpr DType compute_dtype(DType dtype) {
  return dtype == DType::Float64 ? dtype : DType::Float32;
}

#ifdef __CUDACC__

// These are only ever stored and converted. CUDA's own types would need the toolkit's headers at run time.
struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

template <class T>
using Compute = std::conditional_t<std::is_same_v<T, double>, double, float>;

GLASS_DEVICE double widen(double value) { return value; }
GLASS_DEVICE float widen(float value) { return value; }
GLASS_DEVICE float widen(BFloat16 value) {
#if __CUDA_ARCH__ >= 900
  float wide;
  asm("cvt.f32.bf16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
#else
  return __uint_as_float(uint32_t{value.bits} << 16);
#endif
}
GLASS_DEVICE float widen(Half value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

// Rounds to the nearest T, and to the even one at a tie.
template <class T>
GLASS_DEVICE T convert(Compute<T> value) {
  if constexpr (std::is_floating_point_v<T>) {
    return value;
  } else {
    T narrow;
    if constexpr (std::is_same_v<T, Half>) {
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
    } else {
#if __CUDA_ARCH__ >= 800
      asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
#else
      const uint32_t bits = __float_as_uint(value);
      narrow.bits = value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
    }
    return narrow;
  }
}

#endif  // __CUDACC__

}  // namespace glass::detail
