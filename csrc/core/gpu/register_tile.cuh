// Products of small blocks held in registers, which read shared memory once for several multiplications.
#pragma once

#include "core/gpu/staging.cuh"

namespace glass::gpu {

// kRows rows of a matrix in shared memory. With kReversed, the pitch that is 1 for `kAccess` is -1.
template <class T, int kRows, Access kAccess, bool kReversed = false>
class RowReader {
 public:
  static constexpr bool kInQuads = kAccess != Access::Elements;

  // Rows past `last` repeat it, and their results are for the caller to drop. ColumnQuads needs a `step`
  // of 1.
  GLASS_DEVICE RowReader(const SharedMatrix<T>& matrix, int first, int step, int last)
      : col_pitch_(matrix.col_pitch) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) rows_[r] = &matrix(min(first + r * step, last), 0);
  }

  GLASS_DEVICE void read_column(int col, Compute<T> (&values)[kRows]) const {
#pragma unroll
    for (int r = 0; r < kRows; ++r) values[r] = widen(rows_[r][col * col_pitch_]);
  }

  // The four columns from `col`, a multiple of four.
  GLASS_DEVICE void read_quad(int col, Compute<T> (&values)[kRows][kQuad]) const {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if constexpr (kAccess == Access::RowQuads) {
        const auto quad = load_quad(rows_[r] + (kReversed ? -col : col));
#pragma unroll
        for (int c = 0; c < kQuad; ++c) values[r][c] = widen(quad[c]);
      } else if constexpr (kAccess == Access::ColumnQuads) {
        const int top = r / kQuad * kQuad, c = r % kQuad;
        const auto quad = load_quad(rows_[top] + (col + c) * col_pitch_);
#pragma unroll
        for (int i = 0; i < kQuad; ++i) values[top + i][c] = widen(quad[i]);
      } else {
#pragma unroll
        for (int c = 0; c < kQuad; ++c) values[r][c] = widen(rows_[r][(col + c) * col_pitch_]);
      }
    }
  }

 private:
  GLASS_DEVICE static Pack<T, kQuad> load_quad(const T* first) {
    if constexpr (kReversed) {
      const auto quad = Pack<T, kQuad>::load(first - (kQuad - 1));
      return {{quad[3], quad[2], quad[1], quad[0]}};
    } else {
      return Pack<T, kQuad>::load(first);
    }
  }

  const T* rows_[kRows];
  int col_pitch_;
};

// sums += a[:, :depth] @ b[:, :depth].T
template <class Sum, int kRows, int kCols, class Left, class Right>
GLASS_DEVICE void add_product(Sum (&sums)[kRows][kCols], const Left& a, const Right& b, int depth) {
  int k = 0;
  if constexpr (Left::kInQuads) {
#pragma unroll 1
    for (; k + kQuad <= depth; k += kQuad) {
      Sum left[kRows][kQuad], right[kCols][kQuad];
      a.read_quad(k, left);
      b.read_quad(k, right);
#pragma unroll
      for (int q = 0; q < kQuad; ++q) {
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
#pragma unroll
          for (int j = 0; j < kCols; ++j) sums[i][j] += left[i][q] * right[j][q];
        }
      }
    }
  }
  constexpr int kUnroll = Left::kInQuads ? 1 : kCols == 1 ? 4 : 2;
#pragma unroll kUnroll
  for (; k < depth; ++k) {
    Sum left[kRows], right[kCols];
    a.read_column(k, left);
    b.read_column(k, right);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kCols; ++j) sums[i][j] += left[i] * right[j];
    }
  }
}

// The 4 x 4 block at (row, col) of an n x n matrix, continued past its edges as the identity.
template <Access kAccess, bool kReversed = false, class T>
GLASS_DEVICE void read_block(const SharedMatrix<T>& matrix, int n, int row, int col,
                             T (&block)[kQuad][kQuad]) {
  if constexpr (kAccess == Access::Elements) {
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
#pragma unroll
      for (int j = 0; j < kQuad; ++j)
        block[i][j] = row + i < n && col + j < n ? matrix(row + i, col + j) : T(i == j);
    }
  } else {
    RowReader<T, kQuad, kAccess, kReversed>(matrix, row, 1, INT32_MAX).read_quad(col, block);
  }
}

template <Access kAccess, class T>
GLASS_DEVICE void write_block(const SharedMatrix<T>& matrix, int n, int row, int col,
                              const T (&block)[kQuad][kQuad]) {
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    if constexpr (kAccess == Access::RowQuads) {
      Pack<T, kQuad>{{block[i][0], block[i][1], block[i][2], block[i][3]}}.store(&matrix(row + i, col));
    } else if constexpr (kAccess == Access::ColumnQuads) {
      Pack<T, kQuad>{{block[0][i], block[1][i], block[2][i], block[3][i]}}.store(&matrix(row, col + i));
    } else {
#pragma unroll
      for (int j = 0; j < kQuad; ++j) {
        if (row + i < n && col + j < n) matrix(row + i, col + j) = block[i][j];
      }
    }
  }
}

template <Access kAccess>
using AccessTag = std::integral_constant<Access, kAccess>;

template <class Body>
GLASS_DEVICE void with_access(Access access, Body body) {
  if (access == Access::RowQuads) return body(AccessTag<Access::RowQuads>{});
  if (access == Access::ColumnQuads) return body(AccessTag<Access::ColumnQuads>{});
  body(AccessTag<Access::Elements>{});
}

}  // namespace glass::gpu
