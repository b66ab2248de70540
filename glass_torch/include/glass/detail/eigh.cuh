// The eigenvalues and eigenvectors of a symmetric matrix, by Jacobi's method.
#pragma once

#include "jacobi.cuh"

namespace glass::detail {

/// Writes the eigenvalues of A, ascending, and `with_vectors` its eigenvectors as the columns of V. Only the
/// lower triangle of A is used, and it is overwritten.
template <class Size, class Matrix, class Values, class Vectors>
GLASS_HOST_DEVICE void diagonalise(Size n, Matrix&& A, Values&& values, Vectors&& V, bool with_vectors) {
  using I = Index<Size>;
  using T = std::decay_t<decltype(values(I(0)))>;
  const auto for_each_stored = [&](auto visit) {
    repeat(n, [&](I j) { repeat_between<Size>(j, n, [&](I i) { visit(A(i, j)); }); });
  };
  const auto symmetric = [&](I i, I j) -> T& { return i > j ? A(i, j) : A(j, i); };
  Scaling<T> scaling;
  for_each_stored([&](T& element) { scaling.include(element); });
  scaling.finish(ThreadScope{});
  for_each_stored([&](T& element) { element = scaling.scaled(element); });
  if (with_vectors) set_identity(n, V);

  sweep_until_converged(n, [&](I p, I q) {
    const T coupling = A(q, p);
    const auto is_needed = needs_rotation(A(p, p), A(q, q), coupling, 1);
    if (!any(is_needed)) return false;
    const auto rotation = Rotation<T>::of(A(p, p), A(q, q), coupling, is_needed);
    A(p, p) = rotation.diagonal(A(p, p), coupling);
    A(q, q) = rotation.mirrored().diagonal(A(q, q), coupling);
    A(q, p) = choose(is_needed, T(0), coupling);
    repeat(n, [&](I i) {
      if (i != p && i != q) rotation.apply(symmetric(i, p), symmetric(i, q));
      if (with_vectors) rotation.apply(V(i, p), V(i, q));
    });
    return true;
  });

  repeat(n, [&](I j) { values(j) = A(j, j) + T(0); });
  sort_values(n, values, /*descending=*/false, [&](const auto& condition, I p, I q) {
    if (with_vectors) exchange_columns_if(condition, n, V, p, q);
  });
  repeat(n, [&](I j) {
    values(j) = scaling.unscaled(values(j));
    if (with_vectors) multiply_column(n, V, j, canonical_sign(n, column_of(V, j)), scaling.poison());
  });
}

/// A symmetric matrix on its way to diagonal form. Lane j has its column j, and row j of the eigenvectors.
///
/// Registers cannot be indexed, so a round rotates only neighbouring columns, and then exchanges them. Rounds
/// that start at column 0 and at column 1 alternate, and in N of them every pair of columns meets once.
template <class Lanes, class T, uint32_t N>
struct SymmetricInLanes {
  const Lanes& lanes;
  bool with_vectors;
  uint32_t label;  // the column that this one started as
  T diagonal = 0;
  T column[N] = {};  // with 0 in the diagonal element's place
  T vector_row[N] = {};

  GLASS_HOST_DEVICE bool is_diagonal() const {
    bool is_needed = false;
    repeat(StaticSize<N>{}, [&](uint32_t i) {
      is_needed |= needs_rotation(diagonal, lanes.shuffle(diagonal, i), column[i], 1);
    });
    return !any_over(lanes, is_needed);
  }

  template <uint32_t FIRST>
  GLASS_HOST_DEVICE void rotate_neighbours() {
    const auto for_each_pair = [](auto visit) {
      repeat(StaticSize<N>{}, [&](uint32_t p) {
        if (p % 2 == FIRST && p + 1 < N) visit(p, p + 1);
      });
    };
    const uint32_t own = lanes.rank(), neighbour = own % 2 == FIRST ? own + 1 : own - 1;
    const uint32_t partner = own < N && neighbour < N ? neighbour : own;

    T coupling = 0;
    for_each_pair([&](uint32_t p, uint32_t q) {
      if (own + partner != p + q) return;
      coupling = column[p] + column[q];
      column[p] = column[q] = 0;
    });
    // The two triangles are rounded differently.
    coupling = T(0.5) * (coupling + lanes.shuffle(coupling, partner));

    // This lane takes over its partner's column.
    const T other = lanes.shuffle(diagonal, partner);
    const Rotation<T> rotation = rotation_between(partner < own, other, diagonal, coupling,
                                                  needs_rotation(other, diagonal, coupling, 1));
    label = lanes.shuffle(label, partner);
    diagonal = rotation.diagonal(other, coupling);
    repeat(StaticSize<N>{},
           [&](uint32_t i) { column[i] = rotation.element(lanes.shuffle(column[i], partner), column[i]); });

    for_each_pair([&](uint32_t p, uint32_t q) {
      const Rotation<T> of_pair{lanes.shuffle(rotation.sine, q), lanes.shuffle(rotation.half_tangent, q), 0};
      const auto rotate_and_exchange = [&](T(&line)[N]) {
        of_pair.apply(line[p], line[q]);
        exchange_if(true, line[p], line[q]);
      };
      rotate_and_exchange(column);
      if (with_vectors) rotate_and_exchange(vector_row);
    });
  }
};

/// The same as `diagonalise`, by at least N lanes. A is only read, and V may be its memory.
template <class T, class Lanes, uint32_t N, class Matrix, class Values, class Vectors>
GLASS_HOST_DEVICE void diagonalise_in_lanes(const Lanes& lanes, StaticSize<N> n, Matrix&& A, Values&& values,
                                            Vectors&& V, bool with_vectors) {
  const uint32_t j = lanes.rank();
  SymmetricInLanes<Lanes, T, N> matrix{lanes, with_vectors, j};
  Scaling<T> scaling;
  if (j < N) repeat(n, [&](uint32_t i) { scaling.include(matrix.column[i] = i > j ? A(i, j) : A(j, i)); });
  scaling.finish(lanes);
  repeat(n, [&](uint32_t i) {
    const T element = scaling.scaled(matrix.column[i]);
    matrix.diagonal = i == j ? element : matrix.diagonal;
    matrix.column[i] = i == j ? 0 : element;
    matrix.vector_row[i] = i == j;
  });

  GLASS_NO_UNROLL
  for (int sweep = 0; sweep < kMostSweeps && !matrix.is_diagonal(); ++sweep) {
    GLASS_NO_UNROLL
    for (uint32_t round = 0; round < N; round += 2) {
      matrix.template rotate_neighbours<0>();
      matrix.template rotate_neighbours<1>();
    }
  }

  const uint32_t place = place_in_order(lanes, n, matrix.diagonal + scaling.poison(), matrix.label);
  lanes.sync();
  if (j < N) values(place) = scaling.unscaled(matrix.diagonal);
  if (!with_vectors) return;
  repeat(n, [&](uint32_t k) {
    const uint32_t place_of_k = lanes.shuffle(place, k);
    if (j < N) V(j, place_of_k) = matrix.vector_row[k];
  });
  lanes.sync();
  if (j < N) multiply_column(n, V, j, canonical_sign(n, column_of(V, j)), scaling.poison());
}

}  // namespace glass::detail
