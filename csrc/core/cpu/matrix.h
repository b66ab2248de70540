// One item of a view, with its type.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <new>

#include "core/cpu/simd.h"
#include "core/view.h"

namespace glass::cpu {

// A strided vector. That of an absent operand has null `data`, and so have its slices.
template <class T>
struct Line {
  T* data = nullptr;
  int64_t size = 0;
  int64_t stride = 1;

  T& operator[](int64_t i) const { return data[i * stride]; }

  // At most `count` elements from `first` on.
  Line slice(int64_t first, int64_t count) const {
    return data ? Line{data + first * stride, std::min(count, size - first), stride} : Line{};
  }
};

struct Tile {
  int64_t top, left, rows, cols;
};

// The tiles that cover a matrix, row by row. Those at its far edges may be smaller.
class Tiling {
 public:
  Tiling(int64_t rows, int64_t cols, int64_t height, int64_t width)
      : rows_(rows),
        cols_(cols),
        height_(std::min(height, rows)),
        width_(std::min(width, cols)),
        across_(ceil_div(cols, width)),
        count_(ceil_div(rows, height) * across_) {}

  int64_t count() const { return count_; }
  int64_t tile_size() const { return height_ * width_; }

  GLASS_INLINE Tile operator[](int64_t index) const {
    if (index == 0) return {0, 0, height_, width_};  // spares a small matrix the division
    const int64_t top = index / across_ * height_, left = index % across_ * width_;
    return {top, left, std::min(height_, rows_ - top), std::min(width_, cols_ - left)};
  }

 private:
  int64_t rows_, cols_, height_, width_, across_, count_;
};

template <class T>
struct Matrix {
  T* data = nullptr;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t row_stride = 0;
  int64_t col_stride = 1;

  T& operator()(int64_t i, int64_t j) const { return data[i * row_stride + j * col_stride]; }

  Line<T> row(int64_t i) const { return data ? Line<T>{data + i * row_stride, cols, col_stride} : Line<T>{}; }
  Line<T> column(int64_t j) const { return transposed().row(j); }
  Matrix transposed() const { return {data, cols, rows, col_stride, row_stride}; }

  // Whether the rows follow on from each other, so that one long row can stand for them.
  bool is_dense() const { return row_stride == cols * col_stride; }
  Matrix flattened() const { return {data, 1, rows * cols, 0, col_stride}; }

  Matrix block(const Tile& tile) const {
    return {data ? &(*this)(tile.top, tile.left) : nullptr, tile.rows, tile.cols, row_stride, col_stride};
  }

  // At most `count` rows or columns from `first` on.
  Matrix row_block(int64_t first, int64_t count) const {
    return block({first, 0, std::min(count, rows - first), cols});
  }
  Matrix column_block(int64_t first, int64_t count) const {
    return block({0, first, rows, std::min(count, cols - first)});
  }

  // Read backwards, an upper triangle is a lower one.
  Matrix rows_reversed() const { return {&(*this)(rows - 1, 0), rows, cols, -row_stride, col_stride}; }
  Matrix reversed() const { return {&(*this)(rows - 1, cols - 1), rows, cols, -row_stride, -col_stride}; }
};

template <class T>
GLASS_INLINE Matrix<T> matrix_at(const View& view, int64_t offset) {
  if (view.data == nullptr) return {};
  return {static_cast<T*>(view.data) + offset, view.rows, view.cols, view.row_stride, view.col_stride};
}

template <class T>
GLASS_INLINE Matrix<T> matrix_of(const View& view, const Batch& batch, int64_t item) {
  return matrix_at<T>(view, batch.offset(static_cast<uint32_t>(item), view.batch_strides));
}

template <class T>
GLASS_INLINE Line<T> vector_of(const View& view, const Batch& batch, int64_t item) {
  return matrix_of<T>(view, batch, item).column(0);
}

// Row `i` of every item, as the rows of one matrix. The batch must have one dimension.
template <class T>
Matrix<T> stacked_rows(const View& view, const Batch& batch, int64_t i = 0) {
  return matrix_at<T>({view.data, batch.count, view.cols, view.batch_strides.of[0], view.col_stride, {}},
                      i * view.row_stride);
}

// Uninitialised memory that starts on a cache line.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count) : data_(static_cast<T*>(::operator new(count * sizeof(T), kAlignment))) {}

  T* data() const { return data_.get(); }
  T& operator[](int64_t i) const { return data()[i]; }

 private:
  static constexpr std::align_val_t kAlignment{kCacheLineBytes};
  struct Release {
    void operator()(T* data) const { ::operator delete(data, kAlignment); }
  };
  std::unique_ptr<T, Release> data_;
};

}  // namespace glass::cpu
