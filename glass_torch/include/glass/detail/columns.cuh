// Small steps on matrices and vectors that are callables, by one thread.
#pragma once

#include "scope.cuh"

namespace glass::detail {

/// These stay in registers for as long as every index is a constant.
template <class T, uint32_t N>
struct RegisterVector {
  T elements[N];
  GLASS_HOST_DEVICE T& operator()(uint32_t i) { return elements[i]; }
};

template <class T, uint32_t M, uint32_t N>
struct RegisterMatrix {
  T elements[N][M];
  GLASS_HOST_DEVICE T& operator()(uint32_t i, uint32_t j) { return elements[j][i]; }
};

template <class Matrix, class I>
struct Column {
  Matrix& matrix;
  I index;
  GLASS_HOST_DEVICE auto& operator()(I i) const { return matrix(i, index); }
};

template <class Matrix, class I>
GLASS_HOST_DEVICE Column<Matrix, I> column_of(Matrix& matrix, I index) {
  return {matrix, index};
}

template <class Rows, class Columns, class From, class To>
GLASS_HOST_DEVICE void copy_matrix(Rows m, Columns n, From&& from, To&& to) {
  using I = Index<Rows, Columns>;
  for_each_entry(ThreadScope{}, m, n, [&](I i, I j) { to(i, j) = from(i, j); });
}

template <class Size, class Matrix>
GLASS_HOST_DEVICE void set_identity(Size n, Matrix&& A) {
  using I = Index<Size>;
  using T = std::decay_t<decltype(A(I(0), I(0)))>;
  for_each_entry(ThreadScope{}, n, n, [&](I i, I j) { A(i, j) = T(i == j ? 1 : 0); });
}

/// A[:, j] = factor * A[:, j] + addend.
template <class Rows, class Matrix, class T>
GLASS_HOST_DEVICE void multiply_column(Rows m, Matrix&& A, Index<Rows> j, const T& factor, const T& addend) {
  repeat(m, [&](Index<Rows> i) { A(i, j) = factor * A(i, j) + addend; });
}

}  // namespace glass::detail
