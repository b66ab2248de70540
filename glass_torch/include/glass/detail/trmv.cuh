#pragma once

#include "config.cuh"
#include "gemv.cuh"
#include "scope.cuh"
#include "size.cuh"

namespace glass::detail {

/// Calls `store(i, (L @ x)[i])` for each row of a lower triangle, a thread per row. No barrier.
/// Pass an upper triangle reversed. With `unit` the diagonal is not read.
template <class Sum, class Scope, class Size, class Lower, class Vector, class Store>
GLASS_HOST_DEVICE void trmv(const Scope& scope, Size n, Lower&& L, Vector&& x, bool unit, Store&& store) {
  using I = Index<Size>;
  for_each_index(scope, n, [&](I i) {
    const auto row = [&](I j) { return L(i, j); };
    const Sum sum = detail::dot<Sum>(I(0), i, row, x);
    store(i, unit ? sum + Sum(x(i)) : sum + Sum(L(i, i)) * Sum(x(i)));
  });
}

}  // namespace glass::detail
