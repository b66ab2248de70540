// Triangular solves in shared memory. An upper triangle is solved as a lower one read backwards.
#pragma once

#include "core/gpu/register_tile.cuh"
#include "core/gpu/widening.cuh"
#include "glass/detail/gemv.cuh"
#include "glass/detail/trsv.cuh"
#include "ops/triangular/cuda/plan.h"

namespace glass::gpu {

// A full warp is the usual case, and with a compile-time size takes half the instructions.
template <class T, class Row>
GLASS_DEVICE T substitute_in_warp(int n, Row row, T b, bool unit) {
  if (n < kWarpSize) return detail::substitute_in_lanes(detail::WarpScope{}, n, row, b, unit);
  return detail::substitute_in_lanes(detail::WarpScope{}, detail::StaticSize<kWarpSize>{}, row, b, unit);
}

// One system: the lower triangle L, and a right-hand side that becomes the solution.
template <class T>
struct SharedSystem {
  SharedMatrix<T> L;
  T* x;
  int x_pitch;
  int n;
  bool unit;

  GLASS_DEVICE SharedSystem(const SharedMatrix<T>& A, const SharedMatrix<T>& X, int col, int order,
                            bool upper, bool unit_diagonal)
      : L(upper ? SharedMatrix<T>{&A(order - 1, order - 1), -A.row_pitch, -A.col_pitch} : A),
        x(&X(upper ? order - 1 : 0, col)),
        x_pitch(upper ? -X.row_pitch : X.row_pitch),
        n(order),
        unit(unit_diagonal) {}

  // Solves the kRows rows from `top` in registers. `known` is their product with the solution above them.
  template <int kRows, class Diagonal>
  GLASS_DEVICE void solve_rows(int top, Diagonal diagonal, const T (&known)[kRows][1]) const {
    T values[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) values[i] = x[(top + i) * x_pitch] - known[i][0];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < i; ++j) values[i] -= diagonal(i, j) * values[j];
      if (!unit) values[i] /= diagonal(i, i);
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) x[(top + i) * x_pitch] = values[i];
  }

  GLASS_DEVICE auto solution() const { return RowReader<T, 1, Access::Elements>({x, 0, x_pitch}, 0, 0, 0); }

  // Several rows at a time, so that each solved element is read once for all of them.
  template <Access kAccess, bool kReversed>
  GLASS_DEVICE void solve_in_vec4() const {
#pragma unroll 1
    for (int top = 0; top < n; top += kVec4) {
      const RowReader<T, kVec4, kAccess, kReversed> rows(L, top, 1, INT32_MAX);
      T known[kVec4][1] = {}, diagonal[kVec4][kVec4];
      add_product(known, rows, solution(), top);
      rows.read_vec4(top, diagonal);
      solve_rows(
          top, [&](int i, int j) { return diagonal[i][j]; }, known);
    }
  }

  // The same for any order. The rows that are left over go first, where they need no product.
  GLASS_DEVICE void solve_in_elements() const {
    const int first_rows = (n - 1) % kMaxTinyOrder + 1;
    with_static_size<kMaxTinyOrder>(first_rows, [&](auto size) {
      const T nothing[size][1] = {};
      solve_rows(0, L, nothing);
    });
#pragma unroll 1
    for (int top = first_rows; top < n; top += kMaxTinyOrder) {
      const RowReader<T, kMaxTinyOrder, Access::Elements> rows(L, top, 1, INT32_MAX);
      T known[kMaxTinyOrder][1] = {};
      add_product(known, rows, solution(), top);
      solve_rows(
          top, [&](int i, int j) { return rows.read(i, top + j); }, known);
    }
  }

  GLASS_DEVICE void solve_by_warp() const {
    const detail::WarpScope warp;
#pragma unroll 1
    for (int top = 0; top < n; top += kWarpSize) {
      const int row = min(top + static_cast<int>(warp.rank()), n - 1);
      const bool owns_row = top + static_cast<int>(warp.rank()) < n;
      const T known = detail::dot<T>(
          0, top, [&](int j) { return L(row, j); }, [&](int j) { return x[j * x_pitch]; });
      const T value = substitute_in_warp(
          min(n - top, kWarpSize), [&](int j) { return L(row, top + j); },
          owns_row ? x[row * x_pitch] - known : T(0), unit);
      if (owns_row) x[row * x_pitch] = value;
      warp.sync();
    }
  }
};

// Solves part(A[i]) @ X[i] = X[i] for `count` items. The same threads get the same columns in every call, so
// two calls in a row need no barrier between them.
template <bool kByWarps, class T>
GLASS_DEVICE void solve_staged(const SharedItems<T>& A, Access access, Triangle part, const SharedItems<T>& X,
                               int count, const StagedSolvePlan& plan) {
  constexpr int kTeam = kByWarps ? kWarpSize : 1;
  for (uint32_t task = threadIdx.x / kTeam; task < count * plan.cols.value(); task += blockDim.x / kTeam) {
    const auto [item, col] = plan.cols.divide(task);
    const SharedSystem<T> system(A[item], X[item], col, plan.A.tile.rows, is_upper(part), is_strict(part));
    if constexpr (kByWarps) {
      system.solve_by_warp();
    } else {
      with_access(access, [&](auto tag) {
        if constexpr (tag.value == Access::Elements) {
          system.solve_in_elements();
        } else if (is_upper(part)) {
          system.template solve_in_vec4<tag.value, true>();
        } else {
          system.template solve_in_vec4<tag.value, false>();
        }
      });
    }
  }
}

}  // namespace glass::gpu
