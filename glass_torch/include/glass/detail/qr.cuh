// The QR factorisation by Householder reflections, with LAPACK's signs.
#pragma once

#include "branchless.cuh"
#include "columns.cuh"
#include "reduce.cuh"

namespace glass::detail {

/// I - tau * v @ v.T, which turns a column into `beta` times a column of the identity.
template <class T>
struct Reflector {
  T tau, beta;
};

/// Finds the reflector that clears x below row k, and overwrites that part of x with the same part of v. The
/// rest of v is 1 in row k and 0 above it. As in LAPACK, a column that is already clear is not reflected.
///
/// Each thread of the scope brings the same x(k), and its own share of the rows below.
template <class Scope, class Rows, class Vector>
GLASS_HOST_DEVICE auto make_reflector(const Scope& scope, Rows m, Index<Rows> k, Vector&& x) {
  using I = Index<Rows>;
  using T = std::decay_t<decltype(x(k))>;
  using std::copysign, std::fabs, std::sqrt;
  const auto for_each_below = [&](auto visit) { repeat_between<Rows>(k + 1, m, visit); };
  const T head = x(k) + T(0);  // which gives both zeros one sign, as MKL does
  T largest(0);
  for_each_below([&](I i) { largest = larger_of(largest, fabs(x(i))); });
  largest = largest_over(scope, largest);
  // Each column has its own scale, because what is left of a dependent one can be arbitrarily small.
  const T unit = normaliser(larger_of(largest, fabs(head))), alpha = head * unit;
  const auto scaled = [&](I i) { return x(i) * unit; };
  const T squares = dot_of(m, scaled, scaled, k + 1);

  const auto is_clear = is_equal(largest, T(0));
  const T norm = copysign(choose(is_clear, T(1), sqrt(alpha * alpha + sum_over(scope, squares))), alpha);
  const T per_head = T(1) / (alpha + norm);
  for_each_below([&](I i) { x(i) = scaled(i) * per_head; });
  return Reflector<T>{choose(is_clear, T(0), (alpha + norm) / norm),
                      choose(is_clear, head, -norm * reciprocal_power(unit))};
}

/// x = (I - tau * v @ v.T) @ x, where v is 0 above row `first`.
template <class Rows, class Direction, class T, class Vector>
GLASS_HOST_DEVICE void reflect(Rows m, Index<Rows> first, Direction&& v, const T& tau, Vector&& x) {
  using I = Index<Rows>;
  const T step = -tau * dot_of(m, v, x, first);
  repeat_between<Rows>(first, m, [&](I i) { x(i) = multiply_add<T>(step, v(i), x(i)); });
}

/// Overwrites the m x n matrix A with R on and above its diagonal, and with `steps` = min(m, n) reflectors
/// below.
template <class Rows, class Columns, class Steps, class Matrix, class Taus>
GLASS_HOST_DEVICE void factor_qr(Rows m, Columns n, Steps steps, Matrix&& A, Taus&& taus) {
  using I = Index<Rows>;
  using T = std::decay_t<decltype(taus(I(0)))>;
  repeat(steps, [&](I k) {
    const Reflector<T> reflector = make_reflector(ThreadScope{}, m, k, column_of(A, k));
    A(k, k) = T(1);
    repeat_between<Columns>(k + 1, n,
                            [&](I j) { reflect(m, k, column_of(A, k), reflector.tau, column_of(A, j)); });
    A(k, k) = reflector.beta;
    taus(k) = reflector.tau;
  });
}

/// Overwrites what `factor_qr` left with the first `columns` columns of Q, which are no fewer than `steps`.
template <class Rows, class Columns, class Steps, class Matrix, class Taus>
GLASS_HOST_DEVICE void form_q(Rows m, Columns columns, Steps steps, Matrix&& A, Taus&& taus) {
  using I = Index<Rows>;
  using T = std::decay_t<decltype(taus(I(0)))>;
  repeat_between<Columns>(steps, columns, [&](I j) { repeat(m, [&](I i) { A(i, j) = T(i == j ? 1 : 0); }); });
  repeat(steps, [&](I step) {
    const I k = I(steps) - 1 - step;
    A(k, k) = T(1);
    repeat_between<Columns>(k + 1, columns,
                            [&](I j) { reflect(m, k, column_of(A, k), taus(k), column_of(A, j)); });
    repeat(m, [&](I i) { A(i, k) = i < k ? T(0) : i == k ? T(1) - taus(k) : -taus(k) * A(i, k); });
  });
}

/// Writes R, which is `columns` x n. If `with_q`, it overwrites A with that many columns of Q.
template <class Rows, class Columns, class Steps, class QColumns, class Matrix, class Upper, class Work>
GLASS_HOST_DEVICE void decompose_qr(Rows m, Columns n, Steps steps, QColumns columns, Matrix&& A, Upper&& R,
                                    Work&& taus, bool with_q) {
  using I = Index<Rows>;
  using T = std::decay_t<decltype(taus(I(0)))>;
  T poison(0);
  for_each_entry(ThreadScope{}, m, n, [&](I i, I j) { poison = poison + A(i, j) * T(0); });
  factor_qr(m, n, steps, A, taus);
  for_each_entry(ThreadScope{}, columns, n, [&](I i, I j) { R(i, j) = i <= j ? A(i, j) + poison : poison; });
  if (!with_q) return;
  form_q(m, columns, steps, A, taus);
  repeat(columns, [&](I j) { multiply_column(m, A, j, T(1), poison); });
}

/// The reflectors of a matrix of M rows that at least STEPS lanes factor, with a column in each. Their
/// directions are the columns of a matrix that all lanes can read. Lane k keeps the rest of reflector k.
///
/// A direction is stored with its zeros, so that every step runs the same short code.
template <class T, uint32_t M, uint32_t STEPS, class Lanes, class Matrix>
class ReflectorsInLanes {
 public:
  GLASS_HOST_DEVICE ReflectorsInLanes(const Lanes& lanes, Matrix& directions)
      : lanes_(lanes), directions_(directions) {}

  /// This lane brings the column at `place`, which becomes that of R above the diagonal. Starts and ends on a
  /// barrier.
  GLASS_HOST_DEVICE void factor(RegisterVector<T, M>& column, uint32_t place) {
    constexpr StaticSize<M> m;
    constexpr uint32_t kOwnRows = (M + STEPS - 1) / STEPS;
    const auto for_each_own_row = [&](auto visit) {
      repeat(StaticSize<kOwnRows>{}, [&](uint32_t r) { visit(1 + r, lanes_.rank() + r * lanes_.size()); });
    };
    lanes_.sync();
    GLASS_NO_UNROLL
    for (uint32_t k = 0; k < STEPS; ++k) {
      const auto v = column_of(directions_, k);
      if (place == k) repeat(m, [&](uint32_t i) { v(i) = column(i); });
      lanes_.sync();
      RegisterVector<T, 1 + kOwnRows> share;
      share(0) = v(k);
      for_each_own_row([&](uint32_t r, uint32_t i) { share(r) = k < i && i < M ? v(i) : T(0); });
      const Reflector<T> reflector = make_reflector(lanes_, StaticSize<1 + kOwnRows>{}, 0, share);
      if (lanes_.rank() == k) own_ = reflector;
      lanes_.sync();
      for_each_own_row([&](uint32_t r, uint32_t i) {
        if (i < M) v(i) = i == k ? T(1) : share(r);
      });
      lanes_.sync();
      reflect(m, 0, v, reflector.tau, column);
    }
  }

  /// x = Q @ x, or with `transposed` Q.T @ x. All lanes call it, each with its own x.
  GLASS_HOST_DEVICE void multiply(RegisterVector<T, M>& x, bool transposed) const {
    GLASS_NO_UNROLL
    for (uint32_t step = 0; step < STEPS; ++step) {
      const uint32_t k = transposed ? step : STEPS - 1 - step;
      reflect(StaticSize<M>{}, 0, column_of(directions_, k), lanes_.shuffle(own_.tau, k), x);
    }
  }

  /// Calls `store(i, j, element)` for the first `columns` columns of Q. Column j is done by the lane of rank
  /// j modulo their number. If that is one column for each, `store` may overwrite the directions.
  template <class Store>
  GLASS_HOST_DEVICE void form_q(uint32_t columns, Store&& store) const {
    constexpr StaticSize<M> m;
    GLASS_NO_UNROLL
    for (uint32_t first = 0; first < columns; first += lanes_.size()) {
      const uint32_t j = first + lanes_.rank();
      RegisterVector<T, M> x;
      repeat(m, [&](uint32_t i) { x(i) = i == j; });
      multiply(x, /*transposed=*/false);
      lanes_.sync();
      if (j < columns) repeat(m, [&](uint32_t i) { store(i, j, x(i)); });
    }
  }

  /// R(k, k) in lane k.
  GLASS_HOST_DEVICE T own_diagonal() const { return own_.beta; }

 private:
  const Lanes& lanes_;
  Matrix& directions_;
  Reflector<T> own_{};
};

/// The same as `decompose_qr`, by at least min(M, N) lanes. A is only read, and Q or R may be its memory.
/// `work` has room for M x min(M, N) elements. If Q is neither more nor less than that, it may be Q too.
template <class T, class Lanes, uint32_t M, uint32_t N, class Matrix, class Orthogonal, class Upper,
          class Work>
GLASS_HOST_DEVICE void decompose_qr_in_lanes(const Lanes& lanes, StaticSize<M> m, StaticSize<N> n,
                                             uint32_t columns, Matrix&& A, Orthogonal&& Q, Upper&& R,
                                             Work& work, bool with_q) {
  constexpr uint32_t kSteps = N < M ? N : M;
  const uint32_t own = lanes.rank();
  RegisterVector<T, M> x{};
  T poison = 0;
  if (own < kSteps) repeat(m, [&](uint32_t i) { poison += (x(i) = A(i, own)) * 0; });
  for_each_index_from(lanes, kSteps, n,
                      [&](uint32_t j) { repeat(m, [&](uint32_t i) { poison += A(i, j) * 0; }); });
  poison = sum_over(lanes, poison);

  ReflectorsInLanes<T, M, kSteps, Lanes, Work> reflectors(lanes, work);
  reflectors.factor(x, own);
  repeat(m, [&](uint32_t i) {
    const T element = i < own ? x(i) : i == own ? reflectors.own_diagonal() : T(0);
    if (own < kSteps && i < columns) R(i, own) = element + poison;
  });
  GLASS_NO_UNROLL
  for (uint32_t first = kSteps; first < n; first += lanes.size()) {
    const uint32_t j = first + own;
    if (j < n) repeat(m, [&](uint32_t i) { x(i) = A(i, j); });
    reflectors.multiply(x, /*transposed=*/true);
    if (j < n) repeat(m, [&](uint32_t i) { R(i, j) = x(i) + poison; });
  }
  if (with_q)
    reflectors.form_q(columns, [&](uint32_t i, uint32_t j, T element) { Q(i, j) = element + poison; });
}

}  // namespace glass::detail
