// The stored types, and their conversion to and from the type that arithmetic is done in.
#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "core/cpu/simd.h"
#include "core/view.h"

namespace glass::cpu {

// The conversions have no branches, so that one body serves a scalar and a vector: `Bits` is uint32_t or a
// vector of them, and `Float` is the same vector of floats. Narrowing rounds to nearest, ties to even.

// a < b ? then : otherwise, for a and b below 2^31. GCC would take a wide vector comparison apart before it
// is inlined into code for a wider instruction set.
template <class A, class B, class Bits>
GLASS_INLINE Bits select_below(const A& a, const B& b, const Bits& then, const Bits& otherwise) {
  const Bits mask = 0u - ((a - b) >> 31);
  return (then & mask) | (otherwise & ~mask);
}

struct BFloat16 {
  uint16_t bits;

  explicit operator float() const { return widen<float>(uint32_t{bits}); }

  template <class Float, class Bits>
  static GLASS_INLINE Float widen(const Bits& bits) {
    return bit_cast<Float>(bits << 16);
  }

  template <class Bits, class Float>
  static GLASS_INLINE Bits narrow(const Float& value) {
    const Bits bits = bit_cast<Bits>(value);
    const Bits rounded = (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16;
    return select_below(0x7f800000u, bits & 0x7fffffffu, Bits{} + 0x7fc0u, rounded);
  }
};

struct Half {
  uint16_t bits;

  explicit operator float() const { return widen<float>(uint32_t{bits}); }

  static constexpr uint32_t kBiasGap = (127 - 15) << 23;
  static constexpr uint32_t kOneHalf = 126 << 23;  // a float whose last place is Half's smallest subnormal

  template <class Float, class Bits>
  static GLASS_INLINE Float widen(const Bits& bits) {
    const Bits magnitude = bits & 0x7fffu;
    const Bits normal = (magnitude << 13) + kBiasGap;
    const Bits subnormal = bit_cast<Bits>(bit_cast<Float>(magnitude + kOneHalf) - 0.5f);
    const Bits finite = select_below(magnitude, 0x0400u, subnormal, normal);
    return bit_cast<Float>(select_below(magnitude, 0x7c00u, finite, normal + kBiasGap) | (bits & 0x8000u)
                                                                                             << 16);
  }

  template <class Bits, class Float>
  static GLASS_INLINE Bits narrow(const Float& value) {
    const Bits bits = bit_cast<Bits>(value);
    const Bits magnitude = bits & 0x7fffffffu;
    const Bits normal = (magnitude - kBiasGap + 0xfffu + ((magnitude >> 13) & 1u)) >> 13;
    const Bits subnormal = bit_cast<Bits>(bit_cast<Float>(magnitude) + 0.5f) - kOneHalf;
    const Bits finite = select_below(magnitude, kBiasGap + (0x0400u << 13), subnormal, normal);
    const Bits special = select_below(0x7f800000u, magnitude, Bits{} + 0x7e00u, Bits{} + 0x7c00u);
    return select_below(magnitude, kBiasGap + (0x7c00u << 13), finite, special) | ((bits >> 16) & 0x8000u);
  }
};

template <class T>
using Compute = std::conditional_t<std::is_same_v<T, double>, double, float>;

#ifdef __x86_64__

// Wide vectors occur only within run_avx2 and run_avx512, whose processors convert Half in one instruction.
template <class T, int kCount>
inline constexpr bool kHasConversion = std::is_same_v<T, Half>&& kCount > kNarrowCount<float>;

__attribute__((target("f16c"))) inline void load_converted(const Half* address, Vector<float, 8>& value) {
  value = _mm256_cvtph_ps(load_bits<Vector<long long, 2>>(address));
}
__attribute__((target("f16c"))) inline void store_converted(Half* address, const Vector<float, 8>& value) {
  store_bits(address, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

// The forms without a mask make GCC warn of an uninitialised value in its own header.
inline constexpr __mmask16 kAllLanes = 0xffff;

__attribute__((target("avx512f"))) inline void load_converted(const Half* address, Vector<float, 16>& value) {
  value = _mm512_maskz_cvtph_ps(kAllLanes, load_bits<Vector<long long, 4>>(address));
}
__attribute__((target("avx512f"))) inline void store_converted(Half* address,
                                                               const Vector<float, 16>& value) {
  store_bits(address, _mm512_maskz_cvtps_ph(kAllLanes, value, _MM_FROUND_TO_NEAREST_INT));
}

#else

template <class T, int kCount>
inline constexpr bool kHasConversion = false;

#endif

// Reads kCount consecutive elements as their compute type.
template <int kCount = 1, class T>
GLASS_INLINE Vector<Compute<T>, kCount> load(const T* address) {
  using Result = Vector<Compute<T>, kCount>;
  if constexpr (std::is_floating_point_v<T>) {
    return load_bits<Result>(address);
  } else if constexpr (kHasConversion<T, kCount>) {
    Result value;
    load_converted(address, value);
    return value;
  } else {
    const auto bits = load_bits<Vector<uint16_t, kCount>>(address);
    return T::template widen<Result>(convert<Vector<uint32_t, kCount>>(bits));
  }
}

template <int kCount = 1, class T>
GLASS_INLINE void store(T* address, const Vector<Compute<T>, kCount>& value) {
  if constexpr (std::is_floating_point_v<T>) {
    store_bits(address, value);
  } else if constexpr (kHasConversion<T, kCount>) {
    store_converted(address, value);
  } else {
    const auto bits = T::template narrow<Vector<uint32_t, kCount>>(value);
    store_bits(address, convert<Vector<uint16_t, kCount>>(bits));
  }
}

// Calls visit(Tag<T>) for the type that stores `dtype`.
template <class Visit>
void with_element_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::Float32:
      return visit(Tag<float>{});
    case DType::Float64:
      return visit(Tag<double>{});
    case DType::Float16:
      return visit(Tag<Half>{});
    case DType::BFloat16:
      return visit(Tag<BFloat16>{});
  }
}

}  // namespace glass::cpu
