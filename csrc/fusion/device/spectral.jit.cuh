// The device library's spectral decompositions, by a team. `with_vectors` is false if nothing reads them.
#pragma once

#include "fusion/device/solves.jit.cuh"
#include "glass/detail/eigh.cuh"
#include "glass/detail/svd.cuh"

namespace glass::fusion::device {

template <int kCount, int kN, class Team, class Matrix, class Values, class Vectors>
GLASS_HOST_DEVICE void eigh(const Team& team, Matrix&& A, Values&& values, Vectors&& V, bool with_vectors) {
  using T = decltype(A(0, 0, 0));
  constexpr StaticSize<kN> n;
  const auto alone = [&](int b, const auto& lane) {
    RegisterMatrix<T, kN, kN> work, vectors;
    RegisterVector<T, kN> found;
    for_each_entry(lane, n, n, [&](int i, int j) { work(i, j) = A(b, i, j); });
    diagonalise(n, work, found, vectors, with_vectors);
    repeat(n, [&](int j) { values(b, j) = found(j); });
    if (with_vectors) copy_matrix(n, n, vectors, one_of(V, b));
  };
  for_each_matrix<kCount, kN, kN>(team, alone, [&](int b, const auto& lanes) {
    diagonalise_in_lanes<T>(lanes, n, one_of(A, b), one_of(values, b), one_of(V, b), with_vectors);
  });
}

// U has kColumns columns.
template <int kCount, int kM, int kN, int kColumns = kN, class Team, class Matrix, class Left, class Values,
          class Right, class T>
GLASS_HOST_DEVICE void svd(const Team& team, Matrix&& A, Left&& U, Values&& values, Right&& V,
                           bool with_vectors, T* room) {
  constexpr StaticSize<kM> m;
  constexpr StaticSize<kN> n;
  constexpr StaticSize<kColumns> columns;
  const auto alone = [&](int b, const auto& lane) {
    RegisterMatrix<T, kM, kColumns> work;
    RegisterMatrix<T, kN, kN> right;
    RegisterVector<T, kN> found, taus, signs;
    for_each_entry(lane, m, n, [&](int i, int j) { work(i, j) = A(b, i, j); });
    decompose_svd(m, n, columns, work, found, right, taus, signs, with_vectors);
    repeat(n, [&](int j) { values(b, j) = found(j); });
    if (!with_vectors) return;
    copy_matrix(m, columns, work, one_of(U, b));
    copy_matrix(n, n, right, one_of(V, b));
  };
  for_each_matrix<kCount, kM, kN>(team, alone, [&](int b, const auto& lanes) {
    MatrixView<T> work{room, uint32_t{reflector_pitch(kM)}};
    decompose_svd_in_lanes<T>(lanes, m, n, kColumns, one_of(A, b), one_of(U, b), one_of(values, b),
                              one_of(V, b), work, with_vectors);
  });
}

template <int kCount, int kM, int kN, class... Arguments>
GLASS_HOST_DEVICE void full_svd(Arguments&&... arguments) {
  svd<kCount, kM, kN, kM>(arguments...);
}

// Q has kColumns columns.
template <int kCount, int kM, int kN, int kColumns = (kM < kN ? kM : kN), class Team, class Matrix,
          class Orthogonal, class Upper, class T>
GLASS_HOST_DEVICE void qr(const Team& team, Matrix&& A, Orthogonal&& Q, Upper&& R, bool with_vectors,
                          T* room) {
  constexpr StaticSize<kM> m;
  constexpr StaticSize<kN> n;
  constexpr StaticSize<kColumns> columns;
  const auto alone = [&](int b, const auto& lane) {
    RegisterMatrix<T, kM, (kN > kColumns ? kN : kColumns)> work;
    RegisterVector<T, kN> taus;
    for_each_entry(lane, m, n, [&](int i, int j) { work(i, j) = A(b, i, j); });
    decompose_qr(m, n, StaticSize<(kM < kN ? kM : kN)>{}, columns, work, one_of(R, b), taus, with_vectors);
    if (with_vectors) copy_matrix(m, columns, work, one_of(Q, b));
  };
  for_each_matrix<kCount, kM, kN>(team, alone, [&](int b, const auto& lanes) {
    MatrixView<T> work{room, uint32_t{reflector_pitch(kM)}};
    decompose_qr_in_lanes<T>(lanes, m, n, kColumns, one_of(A, b), one_of(Q, b), one_of(R, b), work,
                             with_vectors);
  });
}

template <int kCount, int kM, int kN, class... Arguments>
GLASS_HOST_DEVICE void full_qr(Arguments&&... arguments) {
  qr<kCount, kM, kN, kM>(arguments...);
}

}  // namespace glass::fusion::device
