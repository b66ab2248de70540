#pragma once

#include "config.cuh"
#include "gemv.cuh"
#include "scope.cuh"
#include "size.cuh"

namespace glass::detail {

/// Calls `store(i, j, (A @ B)[i, j])` for an m x k `A` and a k x n `B`, a thread per entry. No barrier.
template <class Sum, class Scope, class Rows, class Columns, class Depth, class Left, class Right,
          class Store>
GLASS_HOST_DEVICE void gemm(const Scope& scope, Rows m, Columns n, Depth k, Left&& A, Right&& B,
                            Store&& store) {
  using I = Index<Rows, Columns, Depth>;
  for_each_entry(scope, m, n, [&](I i, I j) {
    const auto row = [&](I p) { return A(i, p); };
    const auto column = [&](I p) { return B(p, j); };
    store(i, j, detail::dot<Sum>(I(0), k, row, column));
  });
}

}  // namespace glass::detail
