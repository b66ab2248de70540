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
      : col_bytes_(matrix.col_pitch * int{sizeof(T)}) {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      rows_[r] = static_cast<uint32_t>(__cvta_generic_to_shared(&matrix(min(first + r * step, last), 0)));
      // Hides how the address was made, or the compiler makes it again for every load.
      asm("" : "+r"(rows_[r]));
    }
  }

  GLASS_DEVICE Compute<T> read(int row, int col) const { return widen(*at(row, col * col_bytes_)); }

  GLASS_DEVICE void read_column(int col, Compute<T> (&values)[kRows]) const {
#pragma unroll
    for (int r = 0; r < kRows; ++r) values[r] = read(r, col);
  }

  // The four columns from `col`, a multiple of four.
  GLASS_DEVICE void read_quad(int col, Compute<T> (&values)[kRows][kQuad]) const {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if constexpr (kAccess == Access::RowQuads) {
        const auto quad = load<kQuad>(at(r, (kReversed ? -col : col) * int{sizeof(T)}));
#pragma unroll
        for (int c = 0; c < kQuad; ++c) values[r][c] = widen(quad[c]);
      } else if constexpr (kAccess == Access::ColumnQuads) {
        constexpr int kHeight = kRows < kQuad ? kRows : kQuad;
        if (r % kHeight != 0) continue;
#pragma unroll
        for (int c = 0; c < kQuad; ++c) {
          const auto run = load<kHeight>(at(r, (col + c) * col_bytes_));
#pragma unroll
          for (int i = 0; i < kHeight; ++i) values[r + i][c] = widen(run[i]);
        }
      } else {
#pragma unroll
        for (int c = 0; c < kQuad; ++c) values[r][c] = read(r, col + c);
      }
    }
  }

 private:
  GLASS_DEVICE const T* at(int row, int bytes) const {
    return static_cast<const T*>(__cvta_shared_to_generic(rows_[row] + bytes));
  }

  template <int kSize>
  GLASS_DEVICE static Pack<T, kSize> load(const T* first) {
    if constexpr (kReversed) {
      static_assert(kSize == kQuad);
      const auto quad = Pack<T, kQuad>::load(first - (kQuad - 1));
      return {{quad[3], quad[2], quad[1], quad[0]}};
    } else {
      return Pack<T, kSize>::load(first);
    }
  }

  uint32_t rows_[kRows];
  int col_bytes_;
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
  constexpr int kUnroll = Left::kInQuads ? 1 : kRows * kCols <= kQuad ? 4 : 2;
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

// The kRows x 4 block at (row, col) of an n x n matrix, continued past its edges as the identity.
template <Access kAccess, class T, int kRows>
GLASS_DEVICE void read_block(const SharedMatrix<T>& matrix, int n, int row, int col,
                             T (&block)[kRows][kQuad]) {
  if constexpr (kAccess == Access::Elements) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kQuad; ++j)
        block[i][j] = row + i < n && col + j < n ? matrix(row + i, col + j) : T(i == j);
    }
  } else {
    RowReader<T, kRows, kAccess>(matrix, row, 1, INT32_MAX).read_quad(col, block);
  }
}

template <Access kAccess, class T, int kRows>
GLASS_DEVICE void write_block(const SharedMatrix<T>& matrix, int n, int row, int col,
                              const T (&block)[kRows][kQuad]) {
  if constexpr (kAccess == Access::RowQuads) {
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      Pack<T, kQuad>{{block[i][0], block[i][1], block[i][2], block[i][3]}}.store(&matrix(row + i, col));
  } else {
#pragma unroll
    for (int j = 0; j < kQuad; ++j) {
      Pack<T, kRows> column;
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        column[i] = block[i][j];
        if (kAccess == Access::Elements && row + i < n && col + j < n) matrix(row + i, col + j) = block[i][j];
      }
      if constexpr (kAccess == Access::ColumnQuads) column.store(&matrix(row, col + j));
    }
  }
}

GLASS_DEVICE Access access_to_transpose(Access access) {
  return access == Access::Elements   ? access
         : access == Access::RowQuads ? Access::ColumnQuads
                                      : Access::RowQuads;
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
