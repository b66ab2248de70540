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

// out = alpha * values + beta * addend.
template <class T>
void write(Line<T> out, Compute<T> alpha, const Compute<T>* values, Compute<T> beta = 0,
           Line<T> addend = {}) {
  const auto as_row = [](Line<T> line) { return Matrix<T>{line.data, 1, line.size, 0, line.stride}; };
  write(as_row(out), ScaledRows<T>{{&alpha, 1}, values, 0, beta, as_row(addend)});
}

}  // namespace glass::cpu
