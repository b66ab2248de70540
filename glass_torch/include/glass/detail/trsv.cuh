// Forward substitution. An upper triangle is a lower one read backwards, so callers pass it reversed.
// With `unit` the diagonal is not read.
#pragma once

#include "config.cuh"
#include "scope.cuh"
#include "size.cuh"

namespace glass::detail {

/// x = solve(L, x) by one thread, which finishes each row in a register. `finish(i, value)` divides by the
/// diagonal, or does whatever stands for that.
template <class Size, class Lower, class Vector, class Finish>
GLASS_HOST_DEVICE void substitute_rows(Size n, Lower&& L, Vector&& x, Finish&& finish) {
  using I = Index<Size>;
  using T = std::decay_t<decltype(x(I(0)))>;
  repeat(n, [&](I i) {
    T value = x(i);
    repeat_between<Size>(0, i, [&](I j) { value = value - T(L(i, j)) * x(j); });
    x(i) = finish(i, value);
  });
}

/// X = solve(L, X) for the k columns of X(i, c), in X's type. Does not end on a barrier.
template <class Scope, class Size, class Count, class Lower, class Matrix>
GLASS_HOST_DEVICE void substitute_columns(const Scope& scope, Size n, Count k, Lower&& L, Matrix&& X,
                                          bool unit) {
  using I = Index<Size, Count>;
  using T = std::decay_t<decltype(X(I(0), I(0)))>;
  if constexpr (std::is_same_v<Scope, ThreadScope>) {
    repeat(k, [&](I c) {
      substitute_rows(
          n, L, [&](I i) -> decltype(auto) { return X(i, c); },
          [&](I i, const T& value) { return unit ? value : value / T(L(i, i)); });
    });
  } else {
    // Step j removes row j - 1 from the rows below. Whoever updates row j also divides it, which makes
    // one barrier a step enough.
    for (I j = 0; j < I(n); ++j) {
      if (j > 0) scope.sync();
      for_each_entry(scope, I(n) - j, k, [&](I below, I c) {
        const I i = j + below;
        T value = X(i, c);
        if (j > 0) value = value - T(L(i, j - 1)) * X(j - 1, c);
        X(i, c) = unit || i > j ? value : value / T(L(i, i));
      });
    }
  }
}

/// x = solve(L, x), in x's type. Does not end on a barrier.
template <class Scope, class Size, class Lower, class Vector>
GLASS_HOST_DEVICE void substitute(const Scope& scope, Size n, Lower&& L, Vector&& x, bool unit) {
  using I = Index<Size>;
  const auto column = [&](auto i, auto) -> decltype(auto) { return x(I(i)); };
  substitute_columns(scope, n, StaticSize<1>{}, L, column, unit);
}

/// The same solve in registers, for n <= lanes.size(): lane i passes b[i] and gets x[i] back.
///
/// `row(j)` is L(i, j) of the calling lane, and is called only for j <= i < n. Lanes from n up only take
/// part in the shuffles.
template <class T, class Lanes, class Size, class Row>
GLASS_HOST_DEVICE T substitute_in_lanes(const Lanes& lanes, Size n, Row&& row, T b, bool unit) {
  using I = Index<Size>;
  constexpr I kChunk = 8;
  const I i = I(lanes.rank());
  const I columns = i < I(n) ? i : I(0);
  const T diagonal = i < I(n) && !unit ? T(row(i)) : T(1);
  const T inverse = T(1) / diagonal;
  // The reciprocal of a subnormal number may overflow. Such a lane divides, in as many shuffles as the
  // others.
  if (!(inverse * T(0) == T(0))) {
    for (I j = 0; j + 1 < I(n); ++j) {
      const T solved = lanes.shuffle(b / diagonal, uint32_t(j));
      if (j < columns) b = b - T(row(j)) * solved;
    }
    return b / diagonal;
  }

  for (I first = 0; first + 1 < I(n); first += kChunk) {
    // Loading a chunk ahead leaves a multiply, a shuffle and an fma on each step's critical path.
    T entries[kChunk];
    GLASS_UNROLL
    for (I k = 0; k < kChunk; ++k) entries[k] = first + k < columns ? T(row(first + k)) : T(0);
    GLASS_UNROLL
    for (I k = 0; k < kChunk; ++k) {
      if (first + k + 1 >= I(n)) break;
      const T solved = lanes.shuffle(b * inverse, uint32_t(first + k));
      // Multiplying by the zero entry instead would carry a NaN into rows that are already solved.
      if (first + k < columns) b = b - entries[k] * solved;
    }
  }
  return b * inverse;
}

}  // namespace glass::detail
