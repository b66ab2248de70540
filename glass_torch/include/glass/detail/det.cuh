// The determinant and the adjugate, from an LU factorisation.
#pragma once

#include "lu.cuh"

namespace glass::detail {

/// A product that overflows or underflows only if its final value does.
template <class T>
struct ScaledProduct {
  T mantissa = 1;
  int exponent = 0;

  GLASS_HOST_DEVICE void multiply(T factor) {
    const T product = mantissa * factor;
    if (std::fabs(product) >= Limits<T>::kSmallestNormal && std::fabs(product) <= Limits<T>::kLargest) {
      mantissa = product;
    } else {
      mantissa = take_exponent(mantissa) * take_exponent(factor);
    }
  }

  GLASS_HOST_DEVICE T value() const { return exponent == 0 ? mantissa : std::ldexp(mantissa, exponent); }
  GLASS_HOST_DEVICE T sign() const { return mantissa > 0 ? T(1) : mantissa < 0 ? T(-1) : mantissa; }
  GLASS_HOST_DEVICE T log_magnitude() const {
    return std::log(std::fabs(mantissa)) + T(exponent) * T(0.6931471805599453094);
  }

  /// Moves a number's exponent to this product's, and returns the rest.
  GLASS_HOST_DEVICE T take_exponent(T number) {
    int taken = 0;
    const T rest = std::frexp(number, &taken);
    exponent += taken;
    return rest;
  }
};

/// The determinant of the factored matrix, with `zero_as` in the place of each pivot that is zero.
template <class T, class Size, class Matrix, class Pivots>
GLASS_HOST_DEVICE ScaledProduct<T> determinant(Size n, Matrix&& LU, Pivots&& pivots, T zero_as = 0) {
  ScaledProduct<T> product;
  repeat(n, [&](Index<Size> k) {
    const T diagonal = unless_zero(T(LU(k, k)), zero_as);
    product.multiply(int(pivots(k)) == int(k) ? diagonal : -diagonal);
  });
  return product;
}

/// The adjugate is the determinant times the inverse, though either may be out of range when it is not. So
/// its columns are solved for `unit` times those of the identity, and multiplied by two factors in turn.
template <class T>
struct AdjugateScales {
  T unit, first, second;
};

/// `weight` multiplies the adjugate.
template <class T, class Size, class Matrix, class Pivots>
GLASS_HOST_DEVICE AdjugateScales<T> adjugate_scales(Size n, Matrix&& LU, Pivots&& pivots, T weight) {
  T least = Limits<T>::kLargest, most = 0;
  repeat(n, [&](Index<Size> k) {
    const T magnitude = std::fabs(LU(k, k));
    least = magnitude > 0 && magnitude < least ? magnitude : least;
    most = magnitude > most ? magnitude : most;
  });
  const auto in_range = [](int exponent) {
    constexpr int kMost = Limits<T>::kMostExponent;
    return exponent < -kMost ? -kMost : exponent > kMost ? kMost : exponent;
  };
  // A power of two, midway between the pivots.
  ScaledProduct<T> ends;
  if (most > 0) ends.mantissa = ends.take_exponent(least) * ends.take_exponent(most);
  const int middle = in_range(ends.exponent / 2);
  const T unit = std::ldexp(T(1), middle);

  ScaledProduct<T> product = determinant(n, LU, pivots, unit);
  product.multiply(weight);
  const T mantissa = product.take_exponent(product.mantissa);
  const int exponent = product.exponent - middle, half = in_range(exponent / 2);
  return {unit, std::ldexp(mantissa, half), std::ldexp(T(1), in_range(exponent - half))};
}

/// Turns x, a column of the permuted identity, into that of the adjugate.
///
/// As a pivot tends to zero, what is divided by it outgrows all else, and the determinant cancels the
/// division. So at a zero pivot the rest of x is cleared. This is exact for a singular matrix of any rank.
template <class Size, class Matrix, class Vector, class T>
GLASS_HOST_DEVICE void adjugate_column(Size n, Matrix&& LU, Vector&& x, const AdjugateScales<T>& scales) {
  using I = Index<Size>;
  substitute_rows(n, LU, x, [](I, const T& value) { return value; });
  repeat(n, [&](I i) { x(i) = x(i) * scales.unit; });
  substitute_backwards(n, LU, x, [&](I i, const T& value) {
    if (const auto is_zero = is_equal(T(LU(i, i)), T(0)); any(is_zero))
      repeat(n, [&](I j) { x(j) = choose(is_zero, T(0), x(j)); });
    return Divider<T>(unless_zero(T(LU(i, i)), scales.unit))(value);
  });
  repeat(n, [&](I i) { x(i) = x(i) * scales.first * scales.second; });
}

}  // namespace glass::detail
