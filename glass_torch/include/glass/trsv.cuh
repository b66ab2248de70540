// The triangular solve.
#pragma once

#include "detail/group.cuh"
#include "detail/trsv.cuh"
#include "triangle.cuh"

namespace glass {
inline namespace block {

/// `x = np.linalg.solve(tri(A), x)`, or `tri(A).T` with TRANSPOSE, for an n x n triangle.
///
/// A warp or tile with a lane for every row solves in registers, multiplying by the diagonal's reciprocal.
/// Other scopes divide, and meet at a barrier after each row. Ends on the scope's barrier if TRAILING_SYNC.
template <class T, FillMode FILL = FillMode::Lower, Diag DIAG = Diag::NonUnit, bool TRANSPOSE = false,
          bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void trsv(uint32_t n, const T* A, T* x, Group group = {}) {
  const Scope scope{group};
  const detail::AsLower<FILL, TRANSPOSE> lower{n};
  const auto L = lower.triangle(A);
  const auto b = lower.vector(x);
  if constexpr (Scope::kMaxLanes > 0) {
    if (n <= scope.size()) {
      const uint32_t i = scope.rank();
      const auto row = [&](uint32_t j) { return L(i, j); };
      const T solution = detail::substitute_in_lanes(scope, n, row, i < n ? b(i) : T(0), DIAG == Diag::Unit);
      if (i < n) b(i) = solution;
      return detail::finish<TRAILING_SYNC>(scope);
    }
  }
  detail::substitute(scope, n, L, b, DIAG == Diag::Unit);
  detail::finish<TRAILING_SYNC>(scope);
}

/// The same for an N x N triangle.
template <class T, uint32_t N, FillMode FILL = FillMode::Lower, Diag DIAG = Diag::NonUnit,
          bool TRANSPOSE = false, bool TRAILING_SYNC = true, GLASS_GROUP>
GLASS_HOST_DEVICE void trsv(const T* A, T* x, Group group = {}) {
  block::trsv<T, FILL, DIAG, TRANSPOSE, TRAILING_SYNC>(detail::StaticSize<N>{}, A, x, group);
}

}  // namespace block
}  // namespace glass
