// Turns the public routines' pointers and scalars into what the bodies take.
#pragma once

#include "config.cuh"

namespace glass::detail {

/// `T`, but not deduced from the argument, so that `alpha` may be written `1` or `0.5` at any precision.
template <class T>
using Exactly = typename std::enable_if<true, T>::type;

template <class T>
struct VectorView {
  T* data;
  GLASS_HOST_DEVICE T& operator()(uint32_t i) const { return data[i]; }
};

/// A column-major matrix whose columns start `stride` apart or, with `TRANSPOSE`, its transpose.
template <class T, bool TRANSPOSE = false>
struct MatrixView {
  T* data;
  uint32_t stride;
  GLASS_HOST_DEVICE T& operator()(uint32_t i, uint32_t j) const {
    return TRANSPOSE ? data[j + size_t{stride} * i] : data[i + size_t{stride} * j];
  }
};

template <class T>
struct Limits;

template <>
struct Limits<float> {
  static constexpr float kSmallestNormal = 0x1p-126f, kLargest = 0x1.fffffep127f, kEpsilon = 0x1p-23f;
  static constexpr int kMostExponent = 126;  // whose power of two has a normal reciprocal
  using Bits = uint32_t;
  static constexpr Bits kExponentMask = 0xffu << 23, kHighestPower = 0xfeu << 23;
};

template <>
struct Limits<double> {
  static constexpr double kSmallestNormal = 0x1p-1022, kLargest = 0x1.fffffffffffffp1023, kEpsilon = 0x1p-52;
  static constexpr int kMostExponent = 1022;
  using Bits = uint64_t;
  static constexpr Bits kExponentMask = Bits{0x7ff} << 52, kHighestPower = Bits{0x7fe} << 52;
};

template <class T>
GLASS_HOST_DEVICE T not_a_number() {
#ifdef __CUDA_ARCH__
  return T(__int_as_float(0x7fc00000));
#else
  return T(NAN);
#endif
}

/// a * b + c. On the device it is always fused, so that every call site rounds alike.
template <class T>
GLASS_HOST_DEVICE T multiply_add(T a, T b, T c) {
#ifdef __CUDA_ARCH__
  constexpr bool kFused = std::is_floating_point_v<T>;
#else
  constexpr bool kFused = false;
#endif
  if constexpr (kFused) {
    return std::fma(a, b, c);
  } else {
    return a * b + c;
  }
}

/// alpha * sum + beta * y. As in BLAS, y is not read when beta is zero, so it may hold NaN.
template <class T>
GLASS_HOST_DEVICE T blend(T alpha, T sum, T beta, const T& y) {
  return beta == T(0) ? alpha * sum : multiply_add(alpha, sum, beta * y);
}

/// The `store` that does y[i] = alpha * sum + beta * y[i].
template <class T>
struct BlendInto {
  T alpha;
  T beta;
  T* y;
  GLASS_HOST_DEVICE void operator()(uint32_t i, T sum) const { y[i] = blend(alpha, sum, beta, y[i]); }
};

}  // namespace glass::detail
