#include "core/cpu/product.h"

namespace glass::cpu {
namespace {

constexpr int kColumnsAtOnce = 8;

// Adds the upper half of a vector to the lower until it is narrow.
template <class C, class V>
GLASS_INLINE Vector<C, kNarrowCount<C>> fold(const V& wide) {
  if constexpr (sizeof(V) == kNarrowBytes) {
    return wide;
  } else {
    Vector<C, sizeof(V) / sizeof(C) / 2> halves[2];
    store_bits(halves, wide);
    return fold<C>(halves[0] + halves[1]);
  }
}

// Zeroes all but the last `kept` lanes. Multiplying by 0 instead would turn an infinity into NaN.
template <class C, class V>
GLASS_INLINE V keep_last(const V& vector, int64_t kept) {
  static constexpr int64_t kZerosThenOnes[] = {0, 0, 0, 0, 0, 0, 0, 0, -1, -1, -1, -1, -1, -1, -1, -1};
  using Bits = Vector<int64_t, sizeof(V) / sizeof(int64_t)>;
  const char* middle = reinterpret_cast<const char*>(kZerosThenOnes) + sizeof kZerosThenOnes / 2;
  return bit_cast<V>(bit_cast<Bits>(vector) & load_bits<Bits>(middle - sizeof(V) + kept * sizeof(C)));
}

// For contiguous rows of at least kCount elements: the dot product of each with vector_of(row), a few rows at
// a time.
template <int kCount, class T, class VectorOfRow, class C>
GLASS_INLINE void multiply_rows(const Matrix<T> A, VectorOfRow vector_of, C* sums) {
  constexpr int kRows = 4, kSide = kNarrowCount<C>;
  const int64_t tail = A.cols % kCount, last = A.cols - kCount;
  const int64_t ahead = kRows * A.row_stride;  // the hardware is slow to pick up each new row
  for (int64_t first = 0; first < A.rows; first += kRows) {
    const T* rows[kRows];
    decltype(vector_of(0)) x[kRows];
    for (int r = 0; r < kRows; ++r) {
      const int64_t row = std::min(first + r, A.rows - 1);
      rows[r] = &A(row, 0);
      x[r] = vector_of(row);
    }

    Vector<C, kCount> partial[kRows] = {};
    for (int64_t j = 0; j <= last; j += kCount) {
      for (int r = 0; r < kRows; ++r) {
        prefetch(rows[r] + j, ahead);
        partial[r] += load<kCount>(rows[r] + j) * load<kCount>(x[r] + j);
      }
    }
    if (tail > 0) {
      for (int r = 0; r < kRows; ++r) {
        partial[r] += keep_last<C>(load<kCount>(rows[r] + last) * load<kCount>(x[r] + last), tail);
      }
    }

    C totals[kRows];
    for (int r = 0; r < kRows; r += kSide) {
      Vector<C, kSide> square[kSide];
      for (int k = 0; k < kSide; ++k) square[k] = fold<C>(partial[r + k]);
      transpose_square(square);
      for (int k = 1; k < kSide; ++k) square[0] += square[k];
      store<kSide>(totals + r, square[0]);
    }
    if (first + kRows <= A.rows) {
      std::memcpy(sums + first, totals, sizeof totals);
    } else {
      for (int r = 0; r < kRows - 1; ++r) sums[std::min(first + r, A.rows - 1)] = totals[r];
    }
  }
}

// For contiguous columns of at least kCount elements, or any if that is 1: their weighted sum, a few at a
// time.
template <int kCount, class T, class C>
GLASS_INLINE void multiply_columns(const Matrix<T> A, const C* x, C* sums) {
  using V = Vector<C, kCount>;
  const int64_t last = A.rows - kCount;
  V last_sums = {};  // kept apart, as they may overlap the vector before

  const auto add_columns = [&](int64_t first, auto columns) {
    C weights[columns];
    for (int c = 0; c < columns; ++c) weights[c] = x[first + c];
    const auto weighted_sum = [&](int64_t i) {
      const T* elements = A.data + first * A.col_stride + (kCount > 1 ? i : i * A.row_stride);
      for (int c = 0; kCount > 1 && c < columns; ++c) prefetch(elements, (c + columns) * A.col_stride);
      V sum = weights[0] * load<kCount>(elements);
      for (int c = 1; c < columns; ++c) sum += weights[c] * load<kCount>(elements + c * A.col_stride);
      return sum;
    };
    for (int64_t i = 0; i < last; i += kCount) {
      store<kCount>(sums + i, (first > 0 ? load<kCount>(sums + i) : V{}) + weighted_sum(i));
    }
    last_sums += weighted_sum(last);
  };
  int64_t first = 0;
  for (; first + kColumnsAtOnce <= A.cols; first += kColumnsAtOnce)
    add_columns(first, Constant<kColumnsAtOnce>{});
  for (; first < A.cols; ++first) add_columns(first, Constant<1>{});
  store<kCount>(sums + last, last_sums);
}

// For contiguous rows of fewer than kLimit elements, whose dot products are shorter than a vector's sum.
template <int kLimit, class T, class C>
GLASS_INLINE void multiply_short_rows(const Matrix<T> A, const C* x, C* sums) {
  if constexpr (constexpr int kCols = kLimit - 1; kCols > 0) {
    if (A.cols < kCols) return multiply_short_rows<kCols>(A, x, sums);
    C weights[kCols];
    std::copy_n(x, kCols, weights);
    for (int64_t i = 0; i < A.rows; ++i) {
      const T* row = A.data + i * A.row_stride;
      C sum = load(row) * weights[0];
      for (int j = 1; j < kCols; ++j) sum += load(row + j) * weights[j];
      sums[i] = sum;
    }
  }
}

}  // namespace

template <class T>
void multiply_block(const Matrix<T>& A, const Compute<T>* x, Compute<T>* sums) {
  using C = Compute<T>;
  if (std::is_same_v<T, C> && has_contiguous_rows(A) && A.cols < kColumnsAtOnce) {
    multiply_short_rows<kColumnsAtOnce>(A, x, sums);
  } else if (A.col_stride == 1 && A.cols >= kNarrowCount<C>) {
    with_vectors(A.cols * sizeof(C), [&](auto bytes) {
      multiply_rows<bytes / sizeof(C)>(
          A, [x](int64_t) { return x; }, sums);
    });
  } else if (A.row_stride == 1 && A.rows >= kNarrowCount<C>) {
    with_vectors(A.rows * sizeof(C), [&](auto bytes) { multiply_columns<bytes / sizeof(C)>(A, x, sums); });
  } else if (A.cols >= kColumnsAtOnce) {
    multiply_columns<1>(A, x, sums);
  } else {
    multiply_scalars(A, Line<const C>{x, A.cols}, sums);
  }
}

template <class T>
void dot_rows(const Matrix<T>& A, const Matrix<T>& X, Compute<T>* sums) {
  using C = Compute<T>;
  const auto row_of_X = [X](int64_t i) { return &X(i, 0); };
  with_vectors(A.cols * sizeof(C), [&](auto bytes) { multiply_rows<bytes / sizeof(C)>(A, row_of_X, sums); });
}

template void multiply_block(const Matrix<float>&, const float*, float*);
template void multiply_block(const Matrix<double>&, const double*, double*);
template void multiply_block(const Matrix<Half>&, const float*, float*);
template void multiply_block(const Matrix<BFloat16>&, const float*, float*);

template void dot_rows(const Matrix<float>&, const Matrix<float>&, float*);
template void dot_rows(const Matrix<double>&, const Matrix<double>&, double*);
template void dot_rows(const Matrix<Half>&, const Matrix<Half>&, float*);
template void dot_rows(const Matrix<BFloat16>&, const Matrix<BFloat16>&, float*);

}  // namespace glass::cpu
