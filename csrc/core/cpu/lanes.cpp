#include "core/cpu/lanes.h"

namespace glass::cpu {
namespace {

enum class Direction { Load, Store };

template <class T>
using Offsets = typename Group<T>::Offsets;

template <Direction kDirection, int kCount, class T>
GLASS_INLINE void copy(T* memory, Compute<T>* buffer) {
  if constexpr (kDirection == Direction::Load) {
    store<kCount>(buffer, load<kCount>(memory));
  } else {
    store<kCount>(memory, load<kCount>(buffer));
  }
}

// Copies a contiguous line of each item, a square of items by elements at a time.
template <Direction kDirection, class T>
GLASS_INLINE void copy_squares(Line<T> line, const Offsets<T>& offsets, Compute<T>* buffer) {
  constexpr int kSide = kNarrowCount<Compute<T>>, kLanes = kLaneCount<T>;
  for (int lane = 0; lane < kLanes; lane += kSide) {
    T* items[kSide];
    for (int k = 0; k < kSide; ++k) items[k] = line.data + offsets[lane + k];
    for (int64_t next = 0; next < line.size; next += kSide) {
      const int64_t first = std::min(next, line.size - kSide);  // the last square overlaps the one before
      Compute<T>* elements = buffer + first * kLanes + lane;
      Vector<Compute<T>, kSide> square[kSide];
      if constexpr (kDirection == Direction::Load) {
        for (int k = 0; k < kSide; ++k) square[k] = load<kSide>(items[k] + first);
        transpose_square(square);
        for (int k = 0; k < kSide; ++k) store<kSide>(elements + k * kLanes, square[k]);
      } else {
        for (int k = 0; k < kSide; ++k) square[k] = load<kSide>(elements + k * kLanes);
        transpose_square(square);
        for (int k = 0; k < kSide; ++k) store<kSide>(items[k] + first, square[k]);
      }
    }
  }
}

template <class T>
GLASS_INLINE bool are_consecutive(const Offsets<T>& offsets) {
  for (int lane = 1; lane < kLaneCount<T>; ++lane) {
    if (offsets[lane] != offsets[0] + lane) return false;
  }
  return true;
}

// The buffer holds `matrix` row by row.
template <Direction kDirection, class T>
void copy_group(Matrix<T> matrix, const Offsets<T>& offsets, Compute<T>* buffer) {
  constexpr int kSide = kNarrowCount<Compute<T>>, kLanes = kLaneCount<T>;
  if (matrix.row_stride == matrix.cols * matrix.col_stride) {
    matrix.cols *= std::exchange(matrix.rows, 1);
  }
  const bool consecutive = are_consecutive<T>(offsets);
  for (int64_t i = 0; i < matrix.rows; ++i, buffer += matrix.cols * kLanes) {
    const Line<T> line = matrix.row(i);
    if (consecutive) {
      for (int64_t j = 0; j < line.size; ++j) {
        for (int lane = 0; lane < kLanes; lane += kSide) {
          copy<kDirection, kSide>(&line[j] + offsets[0] + lane, buffer + j * kLanes + lane);
        }
      }
    } else if (line.stride == 1 && line.size >= kSide) {
      copy_squares<kDirection>(line, offsets, buffer);
    } else {
      for (int64_t j = 0; j < line.size; ++j) {
        for (int lane = 0; lane < kLanes; ++lane) {
          copy<kDirection, 1>(&line[j] + offsets[lane], buffer + j * kLanes + lane);
        }
      }
    }
  }
}

template <class T>
GLASS_INLINE Matrix<T> oriented(const View& view, bool row_major) {
  const Matrix<T> matrix = matrix_at<T>(view, 0);
  return row_major ? matrix : matrix.transposed();
}

template <class T>
GLASS_INLINE Offsets<T> item_offsets(const View& view, const Batch& batch, int64_t first) {
  Offsets<T> offsets;
  if (batch.rank == 1 && first + kLaneCount<T> <= batch.count) {
    for (int lane = 0; lane < kLaneCount<T>; ++lane)
      offsets[lane] = (first + lane) * view.batch_strides.of[0];
  } else {
    for (int lane = 0; lane < kLaneCount<T>; ++lane) {
      const auto item = static_cast<uint32_t>(std::min<int64_t>(first + lane, batch.count - 1));
      offsets[lane] = batch.offset(item, view.batch_strides);
    }
  }
  return offsets;
}

}  // namespace

template <class T>
Group<T>::Group(const View& view)
    : row_major_(view.is_row_major()), buffer_(view.data ? view.rows * view.cols * kLaneCount<T> : 0) {
  if (view.data == nullptr) return;
  const int64_t row_stride = row_major_ ? view.cols : 1, col_stride = row_major_ ? 1 : view.rows;
  matrices_ = {
      {buffer_.data(), view.rows, view.cols, row_stride * kLaneCount<T>, col_stride * kLaneCount<T>}};
}

template <class T>
void Group<T>::load(const View& view, const Offsets& offsets) {
  if (view.data) copy_group<Direction::Load>(oriented<T>(view, row_major_), offsets, buffer_.data());
}

template <class T>
void Group<T>::store(const View& view, const Offsets& offsets) const {
  copy_group<Direction::Store>(oriented<T>(view, row_major_), offsets, buffer_.data());
}

template <class T>
void Group<T>::load(const View& view, const Batch& batch, int64_t first) {
  if (view.data) load(view, item_offsets<T>(view, batch, first));
}

template <class T>
void Group<T>::store(const View& view, const Batch& batch, int64_t first) const {
  store(view, item_offsets<T>(view, batch, first));
}

template class Group<float>;
template class Group<double>;
template class Group<Half>;
template class Group<BFloat16>;

}  // namespace glass::cpu
