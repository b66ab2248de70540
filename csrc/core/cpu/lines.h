// Moving lines between their stored type and layout and dense arrays of the compute type.
#pragma once

#include "core/cpu/elements.h"
#include "core/cpu/matrix.h"

namespace glass::cpu {

// Calls visit(i, Constant<count>) over [0, size): for whole vectors if `contiguous`, and one by one for the
// rest.
template <class C, class Visit>
GLASS_INLINE void for_each_vector(int64_t size, bool contiguous, const Visit& visit) {
  with_vectors(contiguous ? size * sizeof(C) : 0, [size, contiguous, &visit](auto bytes) {
    constexpr int kCount = bytes / sizeof(C);
    const Visit local = visit;  // stores cannot alias a copy, so its captures stay in registers
    const int64_t end = size;
    int64_t i = 0;
    if (contiguous) {
      for (; i + kCount <= end; i += kCount) local(i, Constant<kCount>{});
      for (; i + kNarrowCount<C> <= end; i += kNarrowCount<C>) local(i, Constant<kNarrowCount<C>>{});
    }
#pragma GCC unroll 1
    for (; i < end; ++i) local(i, Constant<1>{});
  });
}

template <class T>
void widen(Line<T> from, Compute<T>* to) {
  for_each_vector<Compute<T>>(from.size, from.stride == 1,
                              [=](int64_t i, auto count) { store<count>(to + i, load<count>(&from[i])); });
}

// A row-major copy in `buffer`.
template <class T>
Matrix<Compute<T>> widen(const Matrix<T>& from, Compute<T>* buffer) {
  if (from.col_stride == 1 && from.row_stride == from.cols) {
    widen(Line<T>{from.data, from.rows * from.cols}, buffer);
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

// out = alpha * values + beta * addend, without the second term if `addend` is absent. `out` may be `addend`.
template <class T>
void write_scaled(Line<T> out, Compute<T> alpha, const Compute<T>* values, Compute<T> beta = 0,
                  Line<T> addend = {}) {
  for_each_vector<Compute<T>>(out.size, out.stride == 1 && addend.stride == 1, [=](int64_t i, auto count) {
    auto value = alpha * load<count>(values + i);
    if (addend.data) value += beta * load<count>(&addend[i]);
    store<count>(&out[i], value);
  });
}

// write_scaled for the elements in `kept`, and 0 for the others.
template <class T>
void write_kept(Line<T> out, Range<int64_t> kept, Compute<T> alpha, const Compute<T>* values, Compute<T> beta,
                Line<T> addend) {
  const int64_t begin = std::clamp<int64_t>(kept.begin, 0, out.size);
  const int64_t end = std::clamp(kept.end, begin, out.size);
  for (int64_t i = 0; i < begin; ++i) out[i] = T{};
  if (begin < end)
    write_scaled(out.slice(begin, end - begin), alpha, values + begin, beta,
                 addend.slice(begin, end - begin));
  for (int64_t i = end; i < out.size; ++i) out[i] = T{};
}

}  // namespace glass::cpu
