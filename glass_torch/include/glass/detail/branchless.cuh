// What the bodies for one thread do to an element, in place of branching on it. An element may then be a SIMD
// vector with an item in each lane. Such a type brings its own Limits, fabs, sqrt and copysign, and its own
// overloads of the first six functions here.
#pragma once

#include "operands.cuh"

namespace glass::detail {

/// For magnitudes.
template <class T>
GLASS_HOST_DEVICE bool is_below(T a, T b) {
  return a < b;
}
/// For numbers of either sign.
template <class T>
GLASS_HOST_DEVICE bool is_less(T a, T b) {
  return a < b;
}
template <class T>
GLASS_HOST_DEVICE bool is_equal(T a, T b) {
  return a == b;
}
template <class T>
GLASS_HOST_DEVICE T choose(bool condition, T then, T otherwise) {
  return condition ? then : otherwise;
}
GLASS_HOST_DEVICE bool any(bool condition) { return condition; }

/// The reciprocal of the power of two at or below `magnitude`. Both must be normal numbers.
template <class T>
GLASS_HOST_DEVICE T reciprocal_power(T magnitude) {
  typename Limits<T>::Bits bits;
  memcpy(&bits, &magnitude, sizeof(T));
  bits = Limits<T>::kHighestPower - (bits & Limits<T>::kExponentMask);
  memcpy(&magnitude, &bits, sizeof(T));
  return magnitude;
}

/// Whether work that is masked by `condition` should be done. A GPU's threads would only diverge by skipping
/// it.
template <class Condition>
GLASS_HOST_DEVICE bool may_hold([[maybe_unused]] const Condition& condition) {
#ifdef __CUDA_ARCH__
  return true;
#else
  return any(condition);
#endif
}

template <class Condition, class T>
GLASS_HOST_DEVICE void exchange_if(const Condition& condition, T& a, T& b) {
  const T old_a = a, old_b = b;
  a = choose(condition, old_b, old_a);
  b = choose(condition, old_a, old_b);
}

template <class T>
GLASS_HOST_DEVICE T unless_zero(const T& value, const T& substitute) {
  return choose(is_equal(value, T(0)), substitute, value);
}

/// For magnitudes.
template <class T>
GLASS_HOST_DEVICE T larger_of(const T& a, const T& b) {
  return choose(is_below(a, b), b, a);
}

/// The power of two that brings `magnitude` to between 1 and 2, or as near to that as a normal number can.
template <class T>
GLASS_HOST_DEVICE T normaliser(const T& magnitude) {
  const T least(Limits<T>::kSmallestNormal), most(1 / Limits<T>::kSmallestNormal);
  return reciprocal_power(choose(is_below(magnitude, most), larger_of(least, magnitude), most));
}

/// 1 / value and 1 / sqrt(value), to about a rounding error, for a normal number whose result is normal too.
template <class T>
GLASS_HOST_DEVICE T reciprocal(const T& value) {
  return T(1) / value;
}
template <class T>
GLASS_HOST_DEVICE T reciprocal_root(const T& value) {
  using std::sqrt;
  return T(1) / sqrt(value);
}

#ifdef __CUDA_ARCH__
GLASS_HOST_DEVICE float reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}
GLASS_HOST_DEVICE float reciprocal_root(float value) {
  float estimate;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(value));
  return std::fma(std::fma(-value * estimate, estimate, 1.0f), 0.5f * estimate, estimate);
}
GLASS_HOST_DEVICE double reciprocal_root(double value) { return ::rsqrt(value); }
#endif

}  // namespace glass::detail
