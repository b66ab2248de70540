// Products of small blocks held in registers, which read shared memory once for several multiplications.
#pragma once

#include "staging.cuh"

namespace glass::detail {

// kRows rows of a matrix in shared memory. With kReversed, the pitch that is 1 for `kAccess` is -1.
template <class T, int kRows, Access kAccess, bool kReversed = false>
class RowReader {
 public:
  static constexpr bool kInVec4 = kAccess != Access::Elements;

  // Rows past `last` repeat it, and their results are for the caller to drop. ColumnVec4 needs a `step`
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
  GLASS_DEVICE void read_vec4(int col, Compute<T> (&values)[kRows][kVec4]) const {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if constexpr (kAccess == Access::RowVec4) {
        const auto vec4 = load<kVec4>(at(r, (kReversed ? -col : col) * int{sizeof(T)}));
#pragma unroll
        for (int c = 0; c < kVec4; ++c) values[r][c] = widen(vec4[c]);
      } else if constexpr (kAccess == Access::ColumnVec4) {
        constexpr int kHeight = kRows < kVec4 ? kRows : kVec4;
        if (r % kHeight != 0) continue;
#pragma unroll
        for (int c = 0; c < kVec4; ++c) {
          const auto run = load<kHeight>(at(r, (col + c) * col_bytes_));
#pragma unroll
          for (int i = 0; i < kHeight; ++i) values[r + i][c] = widen(run[i]);
        }
      } else {
#pragma unroll
        for (int c = 0; c < kVec4; ++c) values[r][c] = read(r, col + c);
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
      static_assert(kSize == kVec4);
      const auto vec4 = Pack<T, kVec4>::load(first - (kVec4 - 1));
      return {{vec4[3], vec4[2], vec4[1], vec4[0]}};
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
  if constexpr (Left::kInVec4) {
#pragma unroll 1
    for (; k + kVec4 <= depth; k += kVec4) {
      Sum left[kRows][kVec4], right[kCols][kVec4];
      a.read_vec4(k, left);
      b.read_vec4(k, right);
#pragma unroll
      for (int q = 0; q < kVec4; ++q) {
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
#pragma unroll
          for (int j = 0; j < kCols; ++j) sums[i][j] += left[i][q] * right[j][q];
        }
      }
    }
  }
  constexpr int kUnroll = Left::kInVec4 ? 1 : kRows * kCols <= kVec4 ? 4 : 2;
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
                             T (&block)[kRows][kVec4]) {
  if constexpr (kAccess == Access::Elements) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kVec4; ++j)
        block[i][j] = row + i < n && col + j < n ? matrix(row + i, col + j) : T(i == j);
    }
  } else {
    RowReader<T, kRows, kAccess>(matrix, row, 1, kMaxInt32).read_vec4(col, block);
  }
}

template <Access kAccess, class T, int kRows>
GLASS_DEVICE void write_block(const SharedMatrix<T>& matrix, int n, int row, int col,
                              const T (&block)[kRows][kVec4]) {
  if constexpr (kAccess == Access::RowVec4) {
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      Pack<T, kVec4>{{block[i][0], block[i][1], block[i][2], block[i][3]}}.store(&matrix(row + i, col));
  } else {
#pragma unroll
    for (int j = 0; j < kVec4; ++j) {
      Pack<T, kRows> column;
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        column[i] = block[i][j];
        if (kAccess == Access::Elements && row + i < n && col + j < n) matrix(row + i, col + j) = block[i][j];
      }
      if constexpr (kAccess == Access::ColumnVec4) column.store(&matrix(row, col + j));
    }
  }
}

GLASS_DEVICE Access access_to_transpose(Access access) {
  return access == Access::Elements  ? access
         : access == Access::RowVec4 ? Access::ColumnVec4
                                     : Access::RowVec4;
}

template <Access kAccess>
using AccessTag = std::integral_constant<Access, kAccess>;

template <class Body>
GLASS_DEVICE void with_access(Access access, Body body) {
  if (access == Access::RowVec4) return body(AccessTag<Access::RowVec4>{});
  if (access == Access::ColumnVec4) return body(AccessTag<Access::ColumnVec4>{});
  body(AccessTag<Access::Elements>{});
}

}  // namespace glass::detail
