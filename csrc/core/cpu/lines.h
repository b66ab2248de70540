// Moving lines and matrices between their stored type and layout and dense arrays of the compute type.
#pragma once

#include "core/cpu/elements.h"
#include "core/cpu/matrix.h"

namespace glass::cpu {

template <class T>
void widen(Line<T> from, Compute<T>* to);

// A row-major copy in `buffer`.
template <class T>
Matrix<Compute<T>> widen(const Matrix<T>& from, Compute<T>* buffer) {
  if (from.is_dense()) {
    widen(from.flattened().row(0), buffer);
  } else {
    for (int64_t i = 0; i < from.rows; ++i) widen(from.row(i), buffer + i * from.cols);
  }
  return {buffer, from.rows, from.cols, from.cols};
}

// The line as a dense array of the compute type: itself if it is one, or else a copy in `buffer`.
template <class T>
GLASS_INLINE const Compute<T>* as_dense(Line<T> line, Compute<T>* buffer) {
  if constexpr (std::is_floating_point_v<T>) {
    if (line.stride == 1) return line.data;
  }
  widen(line, buffer);
  return buffer;
}

// The same for each row of a matrix.
template <class T>
GLASS_INLINE Matrix<Compute<T>> with_dense_rows(const Matrix<T>& matrix, Compute<T>* buffer) {
  if constexpr (std::is_floating_point_v<T>) {
    if (matrix.col_stride == 1) return matrix;
  }
  return widen(matrix, buffer);
}

// The last step of an operator: out(i, j) = scales[i] * values[i * values_stride + j] + beta * addend(i, j)
// inside `keep`, and 0 outside it. `addend` may be absent, or `out` itself.
template <class T>
struct ScaledRows {
  Line<const Compute<T>> scales;
  const Compute<T>* values = nullptr;
  int64_t values_stride = 0;
  Compute<T> beta = 0;
  Matrix<T> addend = {};
  Triangle keep = Triangle::Full;
  int64_t diagonal = 0;  // the column at which row 0 meets the diagonal that bounds `keep`
};

template <class T>
void write(const Matrix<T>& out, const ScaledRows<T>& rows);

// Calls compute(i, count, result) to fill out[i] and the elements after it, for all of [begin, end).
template <int kCount, class T, class Body>
GLASS_INLINE void fill(Line<T> out, int64_t begin, int64_t end, bool contiguous, const Body& compute) {
  if (contiguous && end - begin >= kCount) {
    Vector<Compute<T>, kCount> next, last;
    int64_t i = begin;
    for (; end - i > int64_t{2} * kCount; i += kCount) {
      compute(i, Constant<kCount>{}, next);
      store<kCount>(out.data + i, next);
    }
    // The last two vectors may overlap, so an update in place must read both first. Reading the last any
    // sooner would break the run that the hardware prefetches.
    compute(i, Constant<kCount>{}, next);
    compute(end - kCount, Constant<kCount>{}, last);
    store<kCount>(out.data + i, next);
    return store<kCount>(out.data + end - kCount, last);
  }
#pragma GCC unroll 1
  for (int64_t i = begin; i < end; ++i) {
    Compute<T> value;
    compute(i, Constant<1>{}, value);
    store(&out[i], value);
  }
}

// `write`, for a caller that has chosen the vectors.
template <int kCount, class T>
GLASS_INLINE void write_in_vectors(const Matrix<T> out, const ScaledRows<T> rows) {
  const bool contiguous = out.col_stride == 1 && rows.addend.col_stride == 1;
  constexpr int64_t kAhead = 2048 / sizeof(T);
  const bool prefetches = kPrefetchesStreams;
  for (int64_t i = 0; i < out.rows; ++i) {
    const Line<T> line{&out(i, 0), out.cols, out.col_stride}, addend = rows.addend.row(i);
    int64_t begin = 0, end = out.cols;
    if (rows.keep != Triangle::Full) {
      const Range<int64_t> kept = columns_in(rows.keep, i + rows.diagonal, out.cols);
      begin = std::clamp<int64_t>(kept.begin, 0, out.cols);
      end = std::max(kept.end, begin);
      for (int64_t j = 0; j < begin; ++j) line[j] = T{};
      for (int64_t j = end; j < out.cols; ++j) line[j] = T{};
    }
    const Compute<T> scale = rows.scales[i];
    const Compute<T>* values = rows.values + i * rows.values_stride;
    fill<kCount>(
        line, begin, end,
        contiguous, [&](int64_t j, auto count, auto& result) __attribute__((always_inline)) {
          if (count > 1 && prefetches) {
            if (addend.data) prefetch(addend.data, j + kAhead);
            prefetch(line.data, j + kAhead);
          }
          result = scale * load<count>(values + j);
          if (addend.data) result += rows.beta * load<count>(count > 1 ? addend.data + j : &addend[j]);
        });
  }
}

// out = alpha * values + beta * addend.
template <class T>
void write(Line<T> out, Compute<T> alpha, const Compute<T>* values, Compute<T> beta = 0,
           Line<T> addend = {}) {
  const auto as_row = [](Line<T> line) { return Matrix<T>{line.data, 1, line.size, 0, line.stride}; };
  write(as_row(out), ScaledRows<T>{{&alpha, 1}, values, 0, beta, as_row(addend)});
}

}  // namespace glass::cpu
