// The product of one matrix and one vector, on one thread.
#pragma once

#include <cstdlib>

#include "core/cpu/lines.h"
#include "core/cpu/tasks.h"

namespace glass::cpu {

// The most rows that one call of `multiply` takes.
inline constexpr int64_t kMaxProductRows = 2048;

// sums = A @ x, each sum formed in one pass.
template <class T>
void multiply_block(const Matrix<T>& A, const Compute<T>* x, Compute<T>* sums);

template <class T>
GLASS_INLINE bool has_contiguous_rows(const Matrix<T>& A) {
  return A.col_stride == 1 && A.cols > 1;
}

// How many rows of A make one task. Short pieces of a column would waste the memory's bandwidth.
template <class T>
int64_t rows_per_task(const Matrix<T>& A) {
  if (A.row_stride == 1 && !has_contiguous_rows(A)) return kMaxProductRows;
  return std::min(round_up<int64_t>(ceil_div(kTaskWork, std::max<int64_t>(A.cols, 1)), 16), kMaxProductRows);
}

// sums = A @ x. Long rows are halved, so that rounding errors grow with the logarithm of their length.
template <class T, class X>
void multiply(const Matrix<T>& A, Line<X> x, Compute<T>* sums) {
  // Along a contiguous row, each lane has a partial sum of its own.
  constexpr int64_t kLongestSum = 256, kLongestSumInLanes = 4096;
  if (A.cols <= (has_contiguous_rows(A) ? kLongestSumInLanes : kLongestSum)) {
    Compute<T> buffer[kLongestSumInLanes];
    return multiply_block(A, as_dense(x, buffer), sums);
  }
  const int64_t half = round_up(A.cols / 2, kLongestSum / 2);
  Compute<T> rest[kMaxProductRows];
  multiply(A.column_block(0, half), x.slice(0, half), sums);
  multiply(A.column_block(half, A.cols), x.slice(half, A.cols), rest);
  for (int64_t i = 0; i < A.rows; ++i) sums[i] += rest[i];
}

// sums += scale * A @ x, for any number of rows.
template <class T, class X>
void add_product(Compute<T> scale, const Matrix<T>& A, Line<X> x, Compute<T>* sums) {
  Compute<T> products[kMaxProductRows];
  for (int64_t first = 0; first < A.rows; first += kMaxProductRows) {
    const Matrix<T> block = A.row_block(first, kMaxProductRows);
    multiply(block, x, products);
    for (int64_t i = 0; i < block.rows; ++i) sums[first + i] += scale * products[i];
  }
}

// A triangle as two of half the order and the rectangle between them. Repeating the cut leaves nearly all
// of a triangle's work to `multiply`, in either layout.
template <class T>
struct TriangleHalves {
  int64_t leading_first, trailing_first;  // where each starts in the whole
  Matrix<T> leading;                      // the one whose rows hold nothing else
  Matrix<T> trailing;
  Matrix<T> rectangle;  // trailing's rows by leading's columns

  static constexpr int64_t kSmallestOrder = 8;  // a triangle up to this order is not cut

  TriangleHalves(const Matrix<T>& A, bool upper) {
    const int64_t size = round_up(A.rows / 2, kSmallestOrder);
    leading_first = upper ? A.rows - size : 0;
    trailing_first = upper ? 0 : size;
    leading = A.diagonal_block(leading_first, size);
    trailing = A.diagonal_block(trailing_first, A.rows - size);
    rectangle = A.row_block(trailing_first, trailing.rows).column_block(leading_first, size);
  }
};

}  // namespace glass::cpu
