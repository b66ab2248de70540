#pragma once

#include "config.cuh"
#include "scope.cuh"
#include "size.cuh"

namespace glass::detail {

/// Calls `store(i, j, x(i) * y(j))` for each i < m and j < n. No barrier.
/// Neighbouring threads get neighbouring values of i: for a row-major result, swap x and y.
template <class Product, class Scope, class Rows, class Columns, class Left, class Right, class Store>
GLASS_HOST_DEVICE void ger(const Scope& scope, Rows m, Columns n, Left&& x, Right&& y, Store&& store) {
  using I = Index<Rows, Columns>;
  for_each_entry(scope, m, n, [&](I i, I j) { store(i, j, Product(x(i)) * Product(y(j))); });
}

}  // namespace glass::detail
