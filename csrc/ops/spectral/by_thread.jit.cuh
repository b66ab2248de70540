// A task of the spectral family, done by one GPU thread or in the lanes of a CPU's vectors.
#pragma once

#include "glass/detail/eigh.cuh"
#include "glass/detail/svd.cuh"
#include "ops/spectral/cuda/arguments.jit.cuh"

namespace glass {

// `A` is m x n, with room for the `columns` of the left factor, which overwrites it. `steps` is min(m, n).
// The rest is room to work in: V is n x n, and each vector has n elements.
template <SpectralTask kTask, class Rows, class Columns, class Steps, class LeftColumns, class Matrix,
          class Values, class Right, class Square, class Vector>
GLASS_HOST_DEVICE void decompose(Rows m, Columns n, Steps steps, LeftColumns columns, bool has_left,
                                 Matrix& A, Values& values, Right& right, Square& V, Vector& first,
                                 Vector& second) {
  if constexpr (kTask == SpectralTask::Eigh) {
    detail::diagonalise(n, A, values, V, has_left);
    if (has_left) detail::copy_matrix(n, n, V, A);
  } else if constexpr (kTask == SpectralTask::Qr) {
    detail::decompose_qr(m, n, steps, columns, A, right, first, has_left);
  } else {
    detail::decompose_svd(m, n, columns, A, values, V, first, second, has_left);
    if constexpr (kTask == SpectralTask::Polar) {
      detail::form_polar_factors(detail::ThreadScope{}, m, n, A, values, V, right, first);
    } else if (has_left) {
      detail::copy_matrix(n, n, V, right);
    }
  }
}

}  // namespace glass
