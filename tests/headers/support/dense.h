// The reference that the routines are checked against. It shares no code with them: every flag is applied by
// building the full matrix that it stands for.
#pragma once

#include <cstdint>
#include <vector>

using Values = std::vector<double>;

struct Dense {
  uint32_t rows;
  uint32_t columns;
  Values values = Values(rows * columns);

  double& operator()(uint32_t i, uint32_t j) { return values[i + j * rows]; }
  double operator()(uint32_t i, uint32_t j) const { return values[i + j * rows]; }
};

template <class Entry>
Dense tabulate(uint32_t rows, uint32_t columns, Entry entry) {
  Dense result{rows, columns};
  for (uint32_t i = 0; i < rows; ++i) {
    for (uint32_t j = 0; j < columns; ++j) result(i, j) = entry(i, j);
  }
  return result;
}

inline Dense column(const Values& values) { return {uint32_t(values.size()), 1, values}; }

inline Dense transposed(const Dense& A, bool transpose = true) {
  return transpose ? tabulate(A.columns, A.rows, [&](uint32_t i, uint32_t j) { return A(j, i); }) : A;
}

inline Dense from_storage(const Values& values, uint32_t rows, uint32_t columns, bool row_major) {
  return row_major ? transposed({columns, rows, values}) : Dense{rows, columns, values};
}

inline Dense operator*(const Dense& A, const Dense& B) {
  return tabulate(A.rows, B.columns, [&](uint32_t i, uint32_t j) {
    long double sum = 0;
    for (uint32_t k = 0; k < A.columns; ++k) sum += static_cast<long double>(A(i, k)) * B(k, j);
    return double(sum);
  });
}

/// y = alpha * product + beta * y, where a zero beta discards y.
inline void update(Values& y, double alpha, const Dense& product, double beta) {
  for (size_t i = 0; i < y.size(); ++i) y[i] = alpha * product.values[i] + (beta == 0 ? 0 : beta * y[i]);
}

/// Gauss-Jordan elimination. The tests' matrices are diagonally dominant, so it needs no pivoting.
inline Dense solve(Dense A, Dense B) {
  for (uint32_t pivot = 0; pivot < A.rows; ++pivot) {
    for (uint32_t i = 0; i < A.rows; ++i) {
      if (i == pivot) continue;
      const double factor = A(i, pivot) / A(pivot, pivot);
      for (uint32_t j = 0; j < A.columns; ++j) A(i, j) -= factor * A(pivot, j);
      for (uint32_t j = 0; j < B.columns; ++j) B(i, j) -= factor * B(pivot, j);
    }
  }
  return tabulate(B.rows, B.columns, [&](uint32_t i, uint32_t j) { return B(i, j) / A(i, i); });
}
