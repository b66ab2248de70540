// LU with partial pivoting, and what follows from it. Pivots count from 0 here.
#pragma once

#include "branchless.cuh"
#include "reduce.cuh"
#include "trsv.cuh"

namespace glass::detail {

/// Divides several numbers by one.
template <class T>
class Divider {
 public:
#ifdef __CUDA_ARCH__
  // The reciprocal of a number at either end of the range is out of it, so both operands are first scaled by
  // a power of two.
  GLASS_HOST_DEVICE explicit Divider(T divisor)
      : scale_(std::fabs(divisor) < Limits<T>::kSmallestNormal       ? 1 / Limits<T>::kEpsilon
               : std::fabs(divisor) > 1 / Limits<T>::kSmallestNormal ? T(0.25)
                                                                     : T(1)),
        divisor_(divisor * scale_),
        reciprocal_(reciprocal(divisor_)) {}

  // One correction makes a quotient exact if it can be, so that equal rows cancel and a singular matrix
  // shows.
  GLASS_HOST_DEVICE T operator()(T value) const {
    const T scaled = value * scale_, estimate = scaled * reciprocal_;
    const T corrected = std::fma(std::fma(-estimate, divisor_, scaled), reciprocal_, estimate);
    return corrected == corrected ? corrected : estimate;
  }

 private:
  T scale_, divisor_, reciprocal_;
#else
  GLASS_HOST_DEVICE explicit Divider(const T& divisor) : divisor_(divisor) {}
  GLASS_HOST_DEVICE T operator()(const T& value) const { return value / divisor_; }

 private:
  T divisor_;
#endif
};

/// Exchanges row k of X with row `pivot`, which is not above row `first`. Selects take the place of an index,
/// which registers and SIMD lanes do not have.
template <class Rows, class Columns, class Pivot, class Matrix>
GLASS_HOST_DEVICE void exchange_rows(Index<Rows> k, const Pivot& pivot, Index<Rows> first, Rows n,
                                     Columns columns, Matrix&& X) {
  for_each_index_from(ThreadScope{}, first, n, [&](Index<Rows> i) {
    const auto is_pivot = is_equal(pivot, Pivot(i));
    if (may_hold(is_pivot))
      repeat(columns, [&](Index<Columns> j) { exchange_if(is_pivot, X(k, j), X(i, j)); });
  });
}

/// Overwrites A with L below its diagonal and U on and above it, and sets pivots(k) to the row that step k
/// exchanged with row k: the first of the largest, as in LAPACK. A column of zeros is left as it is.
template <class Size, class Matrix, class Pivots>
GLASS_HOST_DEVICE void factor_lu(Size n, Matrix&& A, Pivots&& pivots, bool pivoting = true) {
  using I = Index<Size>;
  using T = std::decay_t<decltype(A(I(0), I(0)))>;
  using Pivot = std::decay_t<decltype(pivots(I(0)))>;
  using std::fabs;
  repeat(n, [&](I k) {
    const auto for_each_later = [&](auto visit) { for_each_index_from(ThreadScope{}, k + 1, n, visit); };
    auto pivot = Pivot(k);
    T largest = fabs(A(k, k));
    for_each_later([&](I i) {
      const T magnitude = fabs(A(i, k));
      const auto is_larger = is_below(largest, magnitude);
      largest = choose(is_larger, magnitude, largest);
      pivot = choose(is_larger, Pivot(i), pivot);
    });
    if (!pivoting) pivot = Pivot(k);
    pivots(k) = pivot;
    exchange_rows(k, pivot, k + 1, n, n, A);

    const Divider<T> divide(unless_zero(A(k, k), T(1)));
    for_each_later([&](I i) {
      const T multiplier = A(i, k) = divide(A(i, k));
      for_each_later([&](I j) { A(i, j) = A(i, j) - multiplier * A(k, j); });
    });
  });
}

/// Where the row at `place` is after rows k and `pivot` are exchanged.
GLASS_HOST_DEVICE int after_exchange(int place, int k, int pivot) {
  return place == k ? pivot : place == pivot ? k : place;
}

/// The row of A that all the exchanges bring to `place`.
template <class Size, class Pivots>
GLASS_HOST_DEVICE int source_row(Size n, Pivots&& pivots, int place) {
  repeat(n, [&](Index<Size> step) {
    const int k = int(n) - 1 - int(step);
    place = after_exchange(place, k, pivots(k));
  });
  return place;
}

/// The least place among the rows, of all lanes, that compete and have the largest magnitude in column k. NaN
/// counts as largest.
template <class Lanes, class T, uint32_t R, uint32_t N, class Competes>
GLASS_HOST_DEVICE int place_of_largest(const Lanes& lanes, const T (&rows)[R][N], const int (&places)[R],
                                       uint32_t k, Competes competes_from) {
  constexpr StaticSize<R> own_rows;
  constexpr StaticSize<sizeof(T) / 4> word_count;
  // Magnitudes have the order of their bits, which are compared a word at a time.
  uint32_t words[R][sizeof(T) / 4];
  bool competes[R];
  repeat(own_rows, [&](uint32_t r) {
    const T magnitude = std::fabs(rows[r][k]);
    memcpy(words[r], &magnitude, sizeof(T));
    competes[r] = competes_from(places[r]);
  });
  const auto largest = [&](auto key_of) {
    uint32_t own = 0;
    repeat(own_rows, [&](uint32_t r) { own = competes[r] && key_of(r) > own ? key_of(r) : own; });
    return max_over(lanes, own);
  };
  repeat(word_count, [&](uint32_t step) {
    const auto word_of = [&](uint32_t r) { return words[r][word_count - 1 - step]; };
    const uint32_t best = largest(word_of);
    repeat(own_rows, [&](uint32_t r) { competes[r] &= word_of(r) == best; });
  });
  return int(N - largest([&](uint32_t r) { return N - places[r]; }));
}

/// The same factorisation by several lanes, where lane i brings rows i, i + lanes.size() and so on in
/// registers. No row moves: a lane only keeps count of its rows' places, and the pivot's lane publishes that
/// row in `LU`, which all can read. `pivots` is written by the first lane. Starts and ends on a barrier.
template <class Lanes, class T, uint32_t R, uint32_t N, class Matrix, class Pivots>
GLASS_HOST_DEVICE void factor_lu_in_lanes(const Lanes& lanes, T (&rows)[R][N], Matrix&& LU, Pivots&& pivots,
                                          bool pivoting = true) {
  constexpr StaticSize<N> n;
  constexpr StaticSize<R> own_rows;
  // Rows are written in whole packs. Those of L, before a row's pivot, can wait until the end.
  constexpr uint32_t kPack = 16 / sizeof(T);
  int places[R];
  repeat(own_rows, [&](uint32_t r) {
    const uint32_t i = lanes.rank() + r * lanes.size();
    places[r] = i < N ? int(i) : -1;
  });
  lanes.sync();
  repeat(n, [&](uint32_t k) {
    const int pivot = place_of_largest(
        lanes, rows, places, k, [&](int place) { return pivoting ? place >= int(k) : place == int(k); });
    if (lanes.rank() == 0) pivots(k) = pivot;
    repeat(own_rows, [&](uint32_t r) {
      places[r] = after_exchange(places[r], k, pivot);
      if (places[r] == int(k))
        for_each_index_from(ThreadScope{}, k - k % kPack, n, [&](uint32_t j) { LU(k, j) = rows[r][j]; });
    });
    lanes.sync();
    // Rows that are finished go along, since nothing from their pivot on is read again.
    const Divider<T> divide(unless_zero(LU(k, k), T(1)));
    repeat(own_rows, [&](uint32_t r) { rows[r][k] = divide(rows[r][k]); });
    for_each_index_from(ThreadScope{}, k + 1, n, [&](uint32_t j) {
      const T above = LU(k, j);
      repeat(own_rows, [&](uint32_t r) { rows[r][j] -= rows[r][k] * above; });
    });
  });
  repeat(own_rows, [&](uint32_t r) {
    GLASS_UNROLL
    for (uint32_t pack = 0; (pack + 1) * kPack < N; ++pack) {
      if (int((pack + 1) * kPack) > places[r]) continue;
      repeat(StaticSize<kPack>{},
             [&](uint32_t j) { LU(places[r], pack * kPack + j) = rows[r][pack * kPack + j]; });
    }
  });
  lanes.sync();
}

/// LAPACK's info: 0, or the number, from 1, of the first pivot that is zero.
template <class Size, class Matrix>
GLASS_HOST_DEVICE int first_zero_pivot(Size n, Matrix&& LU) {
  int info = 0;
  repeat(n, [&](Index<Size> k) { info = info == 0 && LU(k, k) == 0 ? int(k) + 1 : info; });
  return info;
}

/// Which of the two triangles in one matrix has the diagonal. The other has ones there. The transpose of LU
/// has it in the lower one, and a Cholesky factor that is mirrored has it in both.
enum class Diagonal { Upper, Lower, Both };

/// x = solve(upper(LU), x), with `finish(i, value)` in the place of the division by LU(i, i).
template <class Size, class Matrix, class Vector, class Finish>
GLASS_HOST_DEVICE void substitute_backwards(Size n, Matrix&& LU, Vector&& x, Finish&& finish) {
  using I = Index<Size>;
  const I last = I(n) - 1;
  substitute_rows(
      n, [&](I i, I j) { return LU(last - i, last - j); }, [&](I i) -> decltype(auto) { return x(last - i); },
      [&](I i, const auto& value) { return finish(last - i, value); });
}

/// x = solve(lower(LU) @ upper(LU), x), by one thread.
template <Diagonal DIAGONAL, class Size, class Matrix, class Vector>
GLASS_HOST_DEVICE void substitute_lu(Size n, Matrix&& LU, Vector&& x) {
  using I = Index<Size>;
  using T = std::decay_t<decltype(x(I(0)))>;
  const auto divide = [&](I i, const T& value) { return Divider<T>(LU(i, i))(value); };
  substitute_rows(
      n, LU, x, [&](I i, const T& value) { return DIAGONAL == Diagonal::Upper ? value : divide(i, value); });
  substitute_backwards(
      n, LU, x, [&](I i, const T& value) { return DIAGONAL == Diagonal::Lower ? value : divide(i, value); });
}

/// The same by at least n lanes: lane i passes b[i] and gets x[i] back.
template <Diagonal DIAGONAL, class T, class Lanes, class Size, class Matrix>
GLASS_HOST_DEVICE T substitute_lu_in_lanes(const Lanes& lanes, Size n, Matrix&& LU, T b) {
  const uint32_t i = lanes.rank(), last = uint32_t(n) - 1, mirrored = i <= last ? last - i : i;
  b = substitute_in_lanes(
      lanes, n, [&](uint32_t j) { return LU(i, j); }, b, DIAGONAL == Diagonal::Upper);
  b = substitute_in_lanes(
      lanes, n, [&](uint32_t j) { return LU(mirrored, last - j); }, lanes.shuffle(b, mirrored),
      DIAGONAL == Diagonal::Lower);
  return lanes.shuffle(b, mirrored);
}

}  // namespace glass::detail
