// What the Jacobi methods for eigenvalues and for singular values have in common.
#pragma once

#include "branchless.cuh"
#include "columns.cuh"
#include "reduce.cuh"

namespace glass::detail {

/// The iteration stops at convergence, which the hardest matrices reach in under half as many sweeps.
inline constexpr int kMostSweeps = 64;

/// Scales a matrix by a power of two, so that its largest element is about 2^20. Even the fourth powers that
/// a rotation takes are then in float32's range, down to far below a rounding error of that element.
template <class T>
class Scaling {
 public:
  GLASS_HOST_DEVICE void include(const T& element) {
    using std::fabs;
    largest_ = larger_of(largest_, fabs(element));
    poison_ = poison_ + element * T(0);
  }

  /// Ends the elements, of which each thread of the scope has included a part.
  template <class Scope>
  GLASS_HOST_DEVICE void finish(const Scope& scope) {
    unit_ = normaliser(largest_over(scope, largest_) * T(0x1p-20f));
    poison_ = sum_over(scope, poison_);
  }

  GLASS_HOST_DEVICE T scaled(const T& element) const { return element * unit_; }
  GLASS_HOST_DEVICE T unscaled(const T& value) const { return value * reciprocal_power(unit_) + poison_; }

  /// NaN if an element is not finite, and else 0. Adding it spoils a result, or else makes its zeros
  /// positive.
  GLASS_HOST_DEVICE const T& poison() const { return poison_; }

 private:
  T largest_{0}, poison_{0}, unit_{1};
};

/// Whether the scaled matrix [[pp, pq], [pq, qq]] is further from diagonal than the square root of
/// `squared_roundoffs` rounding errors. The test is relative to the diagonal, which keeps the small values of
/// a graded matrix accurate.
template <class T>
GLASS_HOST_DEVICE auto needs_rotation(const T& pp, const T& qq, const T& pq, int squared_roundoffs) {
  using std::fabs;
  constexpr auto kRoundoff = Limits<T>::kEpsilon / 2;
  // Rounding noise beside a zero value would otherwise be refined until it underflows.
  constexpr decltype(kRoundoff) kNegligible = sizeof(kRoundoff) == 4 ? 0x1p-120 : 0x1p-400;
  return is_below(multiply_add(T(squared_roundoffs * kRoundoff * kRoundoff), fabs(pp * qq), T(kNegligible)),
                  pq * pq);
}

/// A plane rotation in Rutishauser's form, which adds a correction to each element. A small angle then costs
/// little accuracy, even if its sine is approximate.
template <class T>
struct Rotation {
  T sine, half_tangent, tangent;

  /// The smaller rotation that makes [[pp, pq], [pq, qq]] diagonal. It is the identity unless `is_needed`.
  template <class Condition>
  GLASS_HOST_DEVICE static Rotation of(const T& pp, const T& qq, const T& pq, const Condition& is_needed) {
    using std::copysign, std::fabs;
    const T gap = choose(is_needed, qq - pp, T(1)), coupling = choose(is_needed, pq, T(0));
    const T per_radius = reciprocal_root(gap * gap + T(4) * coupling * coupling);
    const T squared_cosine = T(0.5f) + T(0.5f) * fabs(gap) * per_radius;
    const T secant = reciprocal_root(squared_cosine), sine = coupling * copysign(per_radius, gap) * secant;
    return {sine, sine * reciprocal(T(1) + squared_cosine * secant), sine * secant};
  }

  /// The same rotation with the roles of p and q exchanged.
  GLASS_HOST_DEVICE Rotation mirrored() const { return {-sine, -half_tangent, -tangent}; }

  /// What becomes of an element of column p, and of the diagonal element pp.
  GLASS_HOST_DEVICE T element(const T& p, const T& q) const { return p - sine * (q + half_tangent * p); }
  GLASS_HOST_DEVICE T diagonal(const T& pp, const T& pq) const { return pp - tangent * pq; }

  GLASS_HOST_DEVICE void apply(T& p, T& q) const {
    const T old_p = p, old_q = q;
    p = element(old_p, old_q);
    q = mirrored().element(old_q, old_p);
  }
};

/// The rotation between two lanes, with this lane as p. Both work it out from the same numbers in the same
/// order, so they agree.
template <class T>
GLASS_HOST_DEVICE Rotation<T> rotation_between(bool is_first, T own, T other, T coupling, bool is_needed) {
  const auto rotation = Rotation<T>::of(is_first ? own : other, is_first ? other : own, coupling, is_needed);
  return is_first ? rotation : rotation.mirrored();
}

/// Calls `rotate(p, q)` for all p < q < n, again and again until it returns false for all.
template <class Size, class Rotate>
GLASS_HOST_DEVICE void sweep_until_converged(Size n, Rotate&& rotate) {
  using I = Index<Size>;
  bool has_rotated = true;
  GLASS_NO_UNROLL
  for (int sweep = 0; has_rotated && sweep < kMostSweeps; ++sweep) {
    has_rotated = false;
    repeat(n, [&](I p) { repeat_between<Size>(p + 1, n, [&](I q) { has_rotated |= rotate(p, q); }); });
  }
}

template <class Condition, class Rows, class Matrix>
GLASS_HOST_DEVICE void exchange_columns_if(const Condition& condition, Rows m, Matrix&& A, Index<Rows> p,
                                           Index<Rows> q) {
  repeat(m, [&](Index<Rows> i) { exchange_if(condition, A(i, p), A(i, q)); });
}

/// Sorts `values` so that they ascend, or with `descending` descend, and keeps the order of equal ones.
/// `exchange(condition, p, q)` moves whatever goes with them.
template <class Size, class Values, class Exchange>
GLASS_HOST_DEVICE void sort_values(Size n, Values&& values, bool descending, Exchange&& exchange) {
  using I = Index<Size>;
  repeat(n, [&](I pass) {
    repeat_between<Size>(1, I(n) - pass, [&](I q) {
      const auto is_inverted =
          descending ? is_less(values(q - 1), values(q)) : is_less(values(q), values(q - 1));
      if (!may_hold(is_inverted)) return;
      exchange_if(is_inverted, values(q - 1), values(q));
      exchange(is_inverted, q - 1, q);
    });
  });
}

/// The place of this lane's key among those of the first n lanes, in ascending order. Labels break ties.
template <class Lanes, class Size, class T>
GLASS_HOST_DEVICE uint32_t place_in_order(const Lanes& lanes, Size n, T key, uint32_t label) {
  // An item has either no NaN or nothing else.
  key = std::fabs(key) <= Limits<T>::kLargest ? key : T(0);
  uint32_t place = 0;
  repeat(n, [&](uint32_t k) {
    const T other_key = lanes.shuffle(key, k);
    const uint32_t other_label = lanes.shuffle(label, k);
    place += other_key < key || (other_key == key && other_label < label);
  });
  return lanes.rank() < n ? place : lanes.rank();
}

inline constexpr float kNearlyLargest = 0.99f;

/// The factor, 1 or -1, that makes positive the first element of x whose magnitude is within 1% of the
/// largest. Without that margin, rounding would choose the sign of a vector such as (1, -1).
template <class Size, class Vector>
GLASS_HOST_DEVICE auto canonical_sign(Size n, Vector&& x) {
  using I = Index<Size>;
  using T = std::decay_t<decltype(x(I(0)))>;
  using std::copysign, std::fabs;
  T largest(0), first(1);
  repeat(n, [&](I i) { largest = larger_of(largest, fabs(x(i))); });
  repeat(n, [&](I step) {
    const T element = x(I(n) - 1 - step);
    first = choose(is_below(fabs(element), T(kNearlyLargest) * largest), first, element);
  });
  return copysign(T(1), first);
}

}  // namespace glass::detail
