// The singular value decomposition of a matrix that is square or tall, by the one-sided Jacobi method, and
// the polar decomposition that follows from it.
//
// Rotations make the columns orthogonal, and their lengths are then the singular values. U is the Q of their
// QR factorisation. Unlike the columns over their lengths, that is orthogonal at any rank, and can be
// completed.
#pragma once

#include "jacobi.cuh"
#include "qr.cuh"

namespace glass::detail {

/// Whether two columns of m rows, with these products, are further from orthogonal than rounding explains.
template <class Rows, class T>
GLASS_HOST_DEVICE auto are_oblique(Rows m, const T& pp, const T& qq, const T& pq) {
  constexpr int kOfRotating = 12;
  return needs_rotation(pp, qq, pq, int(m) + kOfRotating);
}

/// Writes the singular values of the m x n matrix A, descending. If `with_vectors`, it writes V, and
/// overwrites A with `columns` columns of U. `taus` and `signs` each have room for n elements.
template <class Rows, class Columns, class UColumns, class Matrix, class Values, class Vectors, class Work>
GLASS_HOST_DEVICE void decompose_svd(Rows m, Columns n, UColumns columns, Matrix&& A, Values&& values,
                                     Vectors&& V, Work&& taus, Work&& signs, bool with_vectors) {
  using I = Index<Rows>;
  using T = std::decay_t<decltype(values(I(0)))>;
  using std::copysign, std::sqrt;
  Scaling<T> scaling;
  for_each_entry(ThreadScope{}, m, n, [&](I i, I j) { scaling.include(A(i, j)); });
  scaling.finish(ThreadScope{});
  for_each_entry(ThreadScope{}, m, n, [&](I i, I j) { A(i, j) = scaling.scaled(A(i, j)); });
  if (with_vectors) set_identity(n, V);

  const auto dot = [&](I p, I q) { return dot_of(m, column_of(A, p), column_of(A, q)); };
  repeat(n, [&](I j) { values(j) = dot(j, j); });
  sweep_until_converged(n, [&](I p, I q) {
    const T coupling = dot(p, q);
    const auto is_needed = are_oblique(m, values(p), values(q), coupling);
    if (!any(is_needed)) return false;
    const auto rotation = Rotation<T>::of(values(p), values(q), coupling, is_needed);
    repeat(m, [&](I i) { rotation.apply(A(i, p), A(i, q)); });
    // The lengths are found again, because the rotation's formula for them would cancel.
    values(p) = dot(p, p);
    values(q) = dot(q, q);
    if (with_vectors) repeat(n, [&](I i) { rotation.apply(V(i, p), V(i, q)); });
    return true;
  });

  sort_values(n, values, /*descending=*/true, [&](const auto& condition, I p, I q) {
    if (!with_vectors) return;
    exchange_columns_if(condition, m, A, p, q);
    exchange_columns_if(condition, n, V, p, q);
  });
  repeat(n, [&](I j) { values(j) = scaling.unscaled(sqrt(values(j))); });
  if (!with_vectors) return;

  repeat(n, [&](I j) {
    const T sign = canonical_sign(n, column_of(V, j));
    multiply_column(n, V, j, sign, scaling.poison());
    multiply_column(m, A, j, sign, T(0));
  });
  factor_qr(m, n, n, A, taus);
  repeat(n, [&](I j) { signs(j) = copysign(T(1), A(j, j)); });
  form_q(m, columns, n, A, taus);
  repeat(columns, [&](I j) { multiply_column(m, A, j, j < I(n) ? signs(j) : T(1), scaling.poison()); });
}

/// Rotates the columns of the first N lanes until they are orthogonal, and returns the square of this one's
/// length. In round r, the lanes whose ranks add up to r modulo N are partners.
template <class Lanes, class T, uint32_t M, uint32_t N>
GLASS_HOST_DEVICE T orthogonalise_in_lanes(const Lanes& lanes, RegisterVector<T, M>& column,
                                           RegisterVector<T, N>& vector, bool with_vectors) {
  constexpr StaticSize<M> m;
  // Otherwise the partner's column is fetched twice.
  constexpr bool kFitsTwoColumns = (2 * M + N) * (sizeof(T) / 4) <= 192;
  const uint32_t own = lanes.rank();
  T squared_length = dot_of(m, column, column);
  GLASS_NO_UNROLL
  for (uint32_t round = 0, quiet_rounds = 0; quiet_rounds < N && round < kMostSweeps * N; ++round) {
    const uint32_t partner = own < N ? (round + N - own) % N : own;
    RegisterVector<T, M> kept;
    const auto fetch = [&](uint32_t i) { return kept(i) = lanes.shuffle(column(i), partner); };
    const T coupling = dot_of(m, column, fetch), other = lanes.shuffle(squared_length, partner);
    const bool is_needed = partner != own && are_oblique(m, squared_length, other, coupling);
    quiet_rounds = any_over(lanes, is_needed) ? 0 : quiet_rounds + 1;
    if (quiet_rounds > 0) continue;

    const Rotation<T> rotation = rotation_between(own < partner, squared_length, other, coupling, is_needed);
    repeat(m, [&](uint32_t i) {
      column(i) = rotation.element(column(i), kFitsTwoColumns ? kept(i) : fetch(i));
    });
    squared_length = dot_of(m, column, column);
    if (!with_vectors) continue;
    repeat(StaticSize<N>{},
           [&](uint32_t i) { vector(i) = rotation.element(vector(i), lanes.shuffle(vector(i), partner)); });
  }
  return squared_length;
}

/// The same as `decompose_svd`, by at least N lanes. A is only read, and U or V may be its memory. `work` has
/// room for M x N elements. If U is no more than that, it may be U too.
template <class T, class Lanes, uint32_t M, uint32_t N, class Matrix, class Left, class Values, class Right,
          class Work>
GLASS_HOST_DEVICE void decompose_svd_in_lanes(const Lanes& lanes, StaticSize<M> m, StaticSize<N> n,
                                              uint32_t columns, Matrix&& A, Left&& U, Values&& values,
                                              Right&& V, Work& work, bool with_vectors) {
  const uint32_t own = lanes.rank();
  RegisterVector<T, M> column{};
  RegisterVector<T, N> vector;
  Scaling<T> scaling;
  if (own < N) repeat(m, [&](uint32_t i) { scaling.include(column(i) = A(i, own)); });
  scaling.finish(lanes);
  repeat(m, [&](uint32_t i) { column(i) = scaling.scaled(column(i)); });
  repeat(n, [&](uint32_t i) { vector(i) = i == own; });

  const T squared_length = orthogonalise_in_lanes(lanes, column, vector, with_vectors);
  const uint32_t place = place_in_order(lanes, n, scaling.poison() - squared_length, own);
  lanes.sync();
  if (own < N) values(place) = scaling.unscaled(std::sqrt(squared_length));
  if (!with_vectors) return;

  const T sign = canonical_sign(n, vector);
  if (own < N) repeat(n, [&](uint32_t i) { V(i, place) = sign * vector(i) + scaling.poison(); });
  repeat(m, [&](uint32_t i) { column(i) = sign * column(i) + 0; });
  ReflectorsInLanes<T, M, N, Lanes, Work> reflectors(lanes, work);
  reflectors.factor(column, place);
  const T own_sign = std::copysign(T(1), reflectors.own_diagonal());
  reflectors.form_q(columns, [&](uint32_t i, uint32_t j, T element) {
    U(i, j) = (j < N ? own_sign : T(1)) * element + scaling.poison();
  });
}

/// Overwrites the m x n matrix U with U @ V.T, and writes H = V @ diag(values) @ V.T, which is exactly
/// symmetric. `row` is each thread's own, and has room for n elements.
template <class Scope, class Rows, class Columns, class Left, class Values, class Right, class Symmetric,
          class Work>
GLASS_HOST_DEVICE void form_polar_factors(const Scope& scope, Rows m, Columns n, Left&& U, Values&& values,
                                          Right&& V, Symmetric&& H, Work&& row) {
  using I = Index<Rows>;
  // Only one thread's matrices are in registers, and so need the loop over their columns unrolled.
  const std::conditional_t<std::is_same_v<Scope, ThreadScope>, Columns, I> columns = n;
  for_each_index(scope, m, [&](I i) {
    repeat(n, [&](I k) { row(k) = U(i, k); });
    repeat(columns, [&](I j) { U(i, j) = dot_of(n, row, [&](I k) { return V(j, k); }); });
  });
  for_each_entry(scope, n, n,
                 [&](I i, I j) { H(i, j) = dot_of(n, values, [&](I k) { return V(i, k) * V(j, k); }); });
}

}  // namespace glass::detail
