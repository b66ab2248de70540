// The product of one matrix and one vector, on one thread.
#pragma once

#include "core/cpu/lines.h"
#include "core/cpu/tasks.h"
#include "glass/detail/gemv.cuh"

namespace glass::cpu {

// The most rows that one call of `multiply` takes.
inline constexpr int64_t kMaxProductRows = 2048;

// sums = A @ x, one element at a time.
template <class T, class X>
GLASS_INLINE void multiply_scalars(const Matrix<T> A, Line<X> x, Compute<T>* sums) {
  detail::gemv<Compute<T>>(
      detail::ThreadScope{}, A.rows, A.cols, [A](int64_t i, int64_t j) { return load(&A(i, j)); },
      [x](int64_t j) { return load(&x[j]); }, [sums](int64_t i, Compute<T> sum) { sums[i] = sum; });
}

// sums = A @ x, each sum formed in one pass.
template <class T>
void multiply_block(const Matrix<T>& A, const Compute<T>* x, Compute<T>* sums);

// sums[i] = A[i] . X[i], for contiguous rows that fill a narrow vector.
template <class T>
void dot_rows(const Matrix<T>& A, const Matrix<T>& X, Compute<T>* sums);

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

// The longest rows that are summed in one pass. Along a contiguous row, each lane has a sum of its own.
inline constexpr int64_t kLongestSum = 256, kLongestSumInLanes = 4096;

// sums = A @ x. Long rows are halved, so that rounding errors grow with the logarithm of their length.
template <class T, class X>
void multiply_by_halves(const Matrix<T>& A, Line<X> x, Compute<T>* sums) {
  Compute<T> buffer[std::max(kLongestSumInLanes, kMaxProductRows)];
  if (A.cols <= (has_contiguous_rows(A) ? kLongestSumInLanes : kLongestSum)) {
    return multiply_block(A, as_dense(x, buffer), sums);
  }
  const int64_t half = round_up(A.cols / 2, kLongestSum / 2);
  multiply_by_halves(A.column_block(0, half), x.slice(0, half), sums);
  multiply_by_halves(A.column_block(half, A.cols), x.slice(half, A.cols), buffer);
  for (int64_t i = 0; i < A.rows; ++i) sums[i] += buffer[i];
}

// sums = A @ x.
template <class T, class X>
GLASS_INLINE void multiply(const Matrix<T>& A, Line<X> x, Compute<T>* sums) {
  constexpr int64_t kTiny = 3;  // less work than a call
  if (A.rows <= kTiny && A.cols <= kTiny) return multiply_scalars(A, x, sums);
  if constexpr (std::is_floating_point_v<X>) {
    if (x.stride == 1 && A.cols <= kLongestSum) return multiply_block(A, x.data, sums);
  }
  multiply_by_halves(A, x, sums);
}

// sums += scale * A @ x, for any number of rows. Inlined, its buffer would swell a recursive caller's frames.
template <class T, class X>
__attribute__((noinline)) void add_product(Compute<T> scale, const Matrix<T>& A, Line<X> x,
                                           Compute<T>* sums) {
  Compute<T> products[kMaxProductRows];
  for (int64_t first = 0; first < A.rows; first += kMaxProductRows) {
    const Matrix<T> block = A.row_block(first, kMaxProductRows);
    multiply(block, x, products);
    for (int64_t i = 0; i < block.rows; ++i) sums[first + i] += scale * products[i];
  }
}

inline constexpr int kUncutOrder = 16;

// A triangle above kUncutOrder as two smaller ones and the rectangle between them. Repeating the cut leaves
// nearly all of a triangle's work to `multiply`, in either layout.
template <class T>
struct TriangleParts {
  int64_t leading_first, trailing_first;  // where each starts in the whole
  Matrix<T> leading;                      // the one whose rows hold nothing else
  Matrix<T> trailing;
  Matrix<T> rectangle;  // trailing's rows by leading's columns

  TriangleParts(const Matrix<T>& A, bool upper) {
    // A large triangle sheds a band instead of a half, which leaves the rectangle the longest runs of memory.
    constexpr int64_t kBand = 256;
    int64_t size = round_up<int64_t>(A.rows / 2, kUncutOrder);
    if (size > kBand) size = has_contiguous_rows(A) ? round_up(A.rows - kBand, kBand) : kBand;
    const int64_t rest = A.rows - size;
    leading_first = upper ? rest : 0;
    trailing_first = upper ? 0 : size;
    leading = A.block({leading_first, leading_first, size, size});
    trailing = A.block({trailing_first, trailing_first, rest, rest});
    rectangle = A.block({trailing_first, leading_first, rest, size});
  }
};

}  // namespace glass::cpu
