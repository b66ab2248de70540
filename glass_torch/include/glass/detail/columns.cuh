// Small steps on matrices and vectors that are callables, by one thread.
#pragma once

#include "operands.cuh"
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

/// The sum of x(i) * y(i) for first <= i < m. A long one is made of four partial sums, which round less and
/// hide each other's latency.
template <class Rows, class Left, class Right>
GLASS_HOST_DEVICE auto dot_of(Rows m, Left&& x, Right&& y, Index<Rows> first = 0) {
  using I = Index<Rows>;
  using T = std::decay_t<decltype(x(first))>;
  T sums[4] = {T(0), T(0), T(0), T(0)};
  const auto add = [&](I i, I part) { sums[part] = multiply_add<T>(x(i), y(i), sums[part]); };
  const bool is_long = m > 12;
  if constexpr (kIsStatic<Rows>) {
    repeat_between<Rows>(first, m, [&](I i) { add(i, is_long ? i % 4 : 0); });
  } else {
    for (; is_long && first + 4 <= m; first += 4)
      repeat(StaticSize<4>{}, [&](I part) { add(first + part, part); });
    for (; first < m; ++first) add(first, 0);
  }
  return is_long ? (sums[0] + sums[1]) + (sums[2] + sums[3]) : sums[0];
}

/// A[:, j] = factor * A[:, j] + addend.
template <class Rows, class Matrix, class T>
GLASS_HOST_DEVICE void multiply_column(Rows m, Matrix&& A, Index<Rows> j, const T& factor, const T& addend) {
  repeat(m, [&](Index<Rows> i) { A(i, j) = factor * A(i, j) + addend; });
}

}  // namespace glass::detail
