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

/// 2 to the nearest exponent whose power has a normal reciprocal.
template <class T>
GLASS_HOST_DEVICE T power_of_two(int exponent) {
  using Bits = typename Limits<T>::Bits;
  constexpr int kMost = Limits<T>::kMostExponent, kFractionBits = sizeof(T) == 4 ? 23 : 52;
  const int in_range = exponent < -kMost ? -kMost : exponent > kMost ? kMost : exponent;
  const Bits bits = Bits(in_range + kMost + 1) << kFractionBits;
  T power;
  memcpy(&power, &bits, sizeof(T));
  return power;
}

/// The adjugate is the determinant times the inverse, though either may be out of range when it is not. So
/// its columns are solved for `unit` times those of the identity, and then multiplied by `factor`.
template <class T>
struct AdjugateScales {
  T unit;
  ScaledProduct<T> factor;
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
  // A power of two, midway between the pivots.
  ScaledProduct<T> ends;
  if (most > 0) ends.mantissa = ends.take_exponent(least) * ends.take_exponent(most);
  const T unit = power_of_two<T>(ends.exponent / 2);

  ScaledProduct<T> factor = determinant(n, LU, pivots, unit);
  factor.multiply(1 / unit);
  factor.multiply(weight);
  factor.mantissa = factor.take_exponent(factor.mantissa);
  return {unit, factor};
}

/// Solves for `unit` times x, a column of the permuted identity. Small pivots make the solution grow without
/// bound, so it is shrunk on the way. Returns the exponent of the power of two that it was divided by.
///
/// As a pivot tends to zero, what is divided by it outgrows all else, and the determinant cancels the
/// division. So at a zero pivot the rest of x is cleared. This is exact for a singular matrix of any rank.
template <class Size, class Matrix, class Vector, class T>
GLASS_HOST_DEVICE T solve_for_adjugate(Size n, Matrix&& LU, Vector&& x, const T& unit) {
  using I = Index<Size>;
  using std::fabs;
  constexpr int kStep = 32, kMostSteps = 66;  // which span float64's range
  const T growth(0x1p32f), shrinkage(0x1p-32f);
  T exponent(0);
  substitute_rows(n, LU, x, [](I, const T& value) { return value; });
  repeat(n, [&](I i) { x(i) = x(i) * unit; });
  substitute_backwards(n, LU, x, [&](I i, const T& value) {
    T pivot = unless_zero(T(LU(i, i)), unit), of_others = choose(is_equal(T(LU(i, i)), T(0)), T(0), T(1));
    GLASS_NO_UNROLL
    for (int step = 0; step < kMostSteps; ++step) {
      const auto is_large = is_below(fabs(pivot) * growth, fabs(value));
      if (!any(is_large)) break;
      pivot = choose(is_large, pivot * growth, pivot);
      of_others = choose(is_large, of_others * shrinkage, of_others);
      exponent = choose(is_large, exponent + T(kStep), exponent);
    }
    if (any(is_below(of_others, T(1)))) repeat(n, [&](I j) { x(j) = x(j) * of_others; });
    return Divider<T>(pivot)(value);
  });
  return exponent;
}

/// Turns that solution into a column of the adjugate. Two factors reach further than one.
template <class Size, class Vector, class T>
GLASS_HOST_DEVICE void scale_to_adjugate(Size n, Vector&& x, const ScaledProduct<T>& factor, T shrunk_by) {
  const int exponent = factor.exponent + int(shrunk_by);
  const T first = factor.mantissa * power_of_two<T>(exponent / 2),
          second = power_of_two<T>(exponent - exponent / 2);
  repeat(n, [&](Index<Size> i) { x(i) = x(i) * first * second; });
}

}  // namespace glass::detail
