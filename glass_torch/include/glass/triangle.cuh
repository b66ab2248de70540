// The flags that describe a triangular matrix.
#pragma once

#include "detail/config.cuh"
#include "detail/operands.cuh"

namespace glass {
inline namespace block {

/// Which triangle of the stored matrix holds the data, before any transpose. The other is never read.
enum class FillMode { Lower, Upper };

/// `Unit` takes the diagonal to be all ones, and never reads it.
enum class Diag { NonUnit, Unit };

}  // namespace block

namespace detail {

/// Presents op(A) as a lower triangle: an upper one, and the operands that go with it, are read backwards.
template <FillMode FILL, bool TRANSPOSE>
struct AsLower {
  uint32_t n;

  GLASS_HOST_DEVICE uint32_t index(uint32_t i) const {
    return (FILL == FillMode::Upper) != TRANSPOSE ? n - 1 - i : i;
  }
  template <class T>
  GLASS_HOST_DEVICE auto triangle(T* A) const {
    return [*this, A](uint32_t i, uint32_t j) -> T& {
      return MatrixView<T, TRANSPOSE>{A, n}(index(i), index(j));
    };
  }
  template <class T>
  GLASS_HOST_DEVICE auto vector(T* x) const {
    return [*this, x](uint32_t i) -> T& { return x[index(i)]; };
  }
  template <class T>
  GLASS_HOST_DEVICE auto columns(T* B) const {
    return [*this, B](uint32_t i, uint32_t j) -> T& { return MatrixView<T>{B, n}(index(i), j); };
  }
};

}  // namespace detail
}  // namespace glass
