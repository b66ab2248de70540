#pragma once

#include <cstdint>
#include <string>

#include "case.h"

/// `stride` is the distance between the columns of a column-major matrix, with poison in the rows past m.
inline Case gemv_case(const std::string& name, uint32_t m, uint32_t n, double beta, bool transpose = false,
                      bool row_major = false, uint32_t stride = 0) {
  if (stride == 0) stride = m;
  const auto draw = [=](Random& random) {
    const Dense A =
        tabulate(stride, n, [&](uint32_t i, uint32_t) { return i < m ? random.next() : kPoison; });
    return Problem{A.values, random.values(transpose ? m : n), random.output(transpose ? n : m, beta)};
  };
  const auto reference = [=](Problem& p) {
    const Dense A = tabulate(m, n, from_storage(p.A, stride, n, row_major));
    update(p.y, kAlpha, transposed(A, transpose) * column(p.x), beta);
  };
  return {name + format(" %u x %u, beta %g, transpose %d, row_major %d", m, n, beta, transpose, row_major),
          {m, n, 0, beta},
          draw,
          reference};
}
