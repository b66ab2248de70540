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

// Copies contiguous rows of at least kSide elements, a square of items by elements at a time.
template <Direction kDirection, int kSide, class T>
GLASS_INLINE void copy_squares(const Matrix<T> matrix, const Offsets<T>& offsets, Compute<T>* buffer) {
  constexpr int kLanes = kLaneCount<T>;
  // The hardware does not foresee this order, so each square asks for as much of the next group. If that is
  // one run of memory, asking in its order is up to a third faster than asking for the same square of the
  // next group.
  const int64_t next_group = (offsets[1] - offsets[0]) * kLanes;
  const bool is_one_run = matrix.rows == 1 && offsets[1] - offsets[0] == matrix.cols;
  int64_t ahead = offsets[0] + next_group;
  for (int lane = 0; lane < kLanes; lane += kSide) {
    for (int64_t i = 0; i < matrix.rows; ++i) {
      for (int64_t next = 0; next < matrix.cols; next += kSide) {
        const int64_t j = std::min(next, matrix.cols - kSide);  // the last square overlaps the one before
        T* const memory = matrix.data + i * matrix.row_stride + j;
        Compute<T>* const elements = buffer + (i * matrix.cols + j) * kLanes + lane;
        Vector<Compute<T>, kSide> square[kSide];
        if (is_one_run) {
          constexpr int kSquare = kSide * kSide, kLine = kCacheLineBytes / sizeof(T);
          for (int k = 0; k < kSquare; k += kLine) prefetch(matrix.data, ahead + k);
          ahead += kSquare;
        } else if constexpr (kSide > kNarrowCount<Compute<T>>) {
          for (int k = 0; k < kSide; ++k) prefetch(memory + offsets[lane + k], next_group);
        }
        if constexpr (kDirection == Direction::Load) {
#pragma GCC unroll 16
          for (int k = 0; k < kSide; ++k) square[k] = load<kSide>(memory + offsets[lane + k]);
          transpose_square(square);
#pragma GCC unroll 16
          for (int k = 0; k < kSide; ++k) store<kSide>(elements + k * kLanes, square[k]);
        } else {
#pragma GCC unroll 16
          for (int k = 0; k < kSide; ++k) square[k] = load<kSide>(elements + k * kLanes);
          transpose_square(square);
#pragma GCC unroll 16
          for (int k = 0; k < kSide; ++k) store<kSide>(memory + offsets[lane + k], square[k]);
        }
      }
    }
  }
}

// Copies one element at a time, from kCount items at once: their offsets must be consecutive.
template <Direction kDirection, int kCount, class T>
GLASS_INLINE void copy_elements(const Matrix<T> matrix, const Offsets<T>& offsets, Compute<T>* buffer) {
  for (int64_t i = 0; i < matrix.rows; ++i) {
    for (int64_t j = 0; j < matrix.cols; ++j, buffer += kLaneCount<T>) {
      for (int lane = 0; lane < kLaneCount<T>; lane += kCount) {
        copy<kDirection, kCount>(&matrix(i, j) + offsets[lane], buffer + lane);
      }
    }
  }
}

// The same for a short group of at least kCount consecutive items. The last vector overlaps the one before.
template <Direction kDirection, int kCount, class T>
GLASS_INLINE void copy_short_run(const Matrix<T> matrix, int64_t offset, int items, Compute<T>* buffer) {
  for (int64_t i = 0; i < matrix.rows; ++i) {
    for (int64_t j = 0; j < matrix.cols; ++j, buffer += kLaneCount<T>) {
      T* const memory = &matrix(i, j) + offset;
      if constexpr (kDirection == Direction::Load)
        std::fill_n(buffer, kLaneCount<T>, load(memory + items - 1));
      for (int lane = 0; lane < items - kCount; lane += kCount)
        copy<kDirection, kCount>(memory + lane, buffer + lane);
      copy<kDirection, kCount>(memory + items - kCount, buffer + items - kCount);
    }
  }
}

// How many items a group has if they are consecutive, and else 0.
template <class T>
GLASS_INLINE int consecutive_items(const Offsets<T>& offsets) {
  const int64_t span = offsets.back() - offsets[0];
  if (span < 0 || span >= kLaneCount<T>) return 0;
  for (int lane = 1; lane < kLaneCount<T>; ++lane) {
    if (offsets[lane] != offsets[0] + std::min<int64_t>(lane, span)) return 0;
  }
  return static_cast<int>(span) + 1;
}

// The buffer holds `matrix` row by row.
template <Direction kDirection, class T>
void copy_group(Matrix<T> matrix, const Offsets<T>& offsets, Compute<T>* buffer) {
  using C = Compute<T>;
  if (matrix.is_dense()) matrix = matrix.flattened();
  const int run = consecutive_items<T>(offsets);
  if (run == kLaneCount<T>) {
    with_vectors(kCacheLineBytes,
                 [&](auto bytes) { copy_elements<kDirection, bytes / sizeof(C)>(matrix, offsets, buffer); });
  } else if (matrix.col_stride == 1 && matrix.cols >= kNarrowCount<C>) {
    with_vectors(matrix.cols * sizeof(C),
                 [&](auto bytes) { copy_squares<kDirection, bytes / sizeof(C)>(matrix, offsets, buffer); });
  } else if (run >= kNarrowCount<C>) {
    with_vectors(run * sizeof(C), [&](auto bytes) {
      copy_short_run<kDirection, bytes / sizeof(C)>(matrix, offsets[0], run, buffer);
    });
  } else if (run > 0) {
    copy_short_run<kDirection, 1>(matrix, offsets[0], run, buffer);
  } else {
    copy_elements<kDirection, 1>(matrix, offsets, buffer);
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
