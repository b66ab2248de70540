#include "core/cpu/lines.h"

namespace glass::cpu {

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
  with_vectors(out.cols * sizeof(C), [&](auto bytes) { write_in_vectors<bytes / sizeof(C)>(out, rows); });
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
