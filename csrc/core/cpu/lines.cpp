#include "core/cpu/lines.h"

namespace glass::cpu {
namespace {

// Calls compute(i, count, result) to fill out[i] and the elements after it, for all of [begin, end).
template <int kCount, class T, class Body>
GLASS_INLINE void fill(Line<T> out, int64_t begin, int64_t end, bool contiguous, const Body& compute) {
  if (contiguous && end - begin >= kCount) {
    // The last vector overlaps the one before, so an update in place must read it first.
    Vector<Compute<T>, kCount> last, next;
    compute(end - kCount, Constant<kCount>{}, last);
    for (int64_t i = begin; i < end - kCount; i += kCount) {
      compute(i, Constant<kCount>{}, next);
      store<kCount>(out.data + i, next);
    }
    return store<kCount>(out.data + end - kCount, last);
  }
#pragma GCC unroll 1
  for (int64_t i = begin; i < end; ++i) {
    Compute<T> value;
    compute(i, Constant<1>{}, value);
    store(&out[i], value);
  }
}

template <int kCount, class T>
GLASS_INLINE void write_rows(const Matrix<T> out, const ScaledRows<T> rows, bool contiguous) {
  constexpr int64_t kAhead = 2048 / sizeof(T);  // the hardware's own prefetch stops at each page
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
    fill<kCount>(line, begin, end, contiguous, [&](int64_t j, auto count, auto& result) {
      if (count > 1 && addend.data) prefetch(addend.data, j + kAhead);
      if (count > 1) prefetch(line.data, j + kAhead);
      result = scale * load<count>(values + j);
      if (addend.data) result += rows.beta * load<count>(count > 1 ? addend.data + j : &addend[j]);
    });
  }
}

}  // namespace

template <class T>
void widen(Line<T> from, Compute<T>* to) {
  using C = Compute<T>;
  with_vectors(from.size * sizeof(C), [&](auto bytes) {
    const auto read = [from](int64_t i, auto count, auto& result) { result = load<count>(&from[i]); };
    fill<bytes / sizeof(C)>(Line<C>{to, from.size}, 0, from.size, from.stride == 1, read);
  });
}

template <class T>
void write(const Matrix<T>& out, const ScaledRows<T>& rows) {
  using C = Compute<T>;
  const bool contiguous = out.col_stride == 1 && rows.addend.col_stride == 1;
  with_vectors(out.cols * sizeof(C),
               [&](auto bytes) { write_rows<bytes / sizeof(C)>(out, rows, contiguous); });
}

template void widen(Line<float>, float*);
template void widen(Line<double>, double*);
template void widen(Line<Half>, float*);
template void widen(Line<BFloat16>, float*);

template void write(const Matrix<float>&, const ScaledRows<float>&);
template void write(const Matrix<double>&, const ScaledRows<double>&);
template void write(const Matrix<Half>&, const ScaledRows<Half>&);
template void write(const Matrix<BFloat16>&, const ScaledRows<BFloat16>&);

}  // namespace glass::cpu
