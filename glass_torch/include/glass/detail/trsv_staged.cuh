// Triangular solves in shared memory, blocked so that trsv.cuh's bodies solve the diagonal blocks in
// registers. An upper triangle is solved as a lower one read backwards.
#pragma once

#include "gemv.cuh"
#include "register_tile.cuh"
#include "trsv.cuh"

namespace glass::detail {

// A full warp is the usual case, and with a compile-time size takes half the instructions.
template <class T, class Row>
GLASS_DEVICE T substitute_in_warp(int n, Row row, T b, bool unit) {
  if (n < kWarpSize) return substitute_in_lanes(WarpScope{}, n, row, b, unit);
  return substitute_in_lanes(WarpScope{}, StaticSize<kWarpSize>{}, row, b, unit);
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
    substitute(
        ThreadScope{}, StaticSize<kRows>{}, diagonal, [&](int i) -> T& { return values[i]; }, unit);
#pragma unroll
    for (int i = 0; i < kRows; ++i) x[(top + i) * x_pitch] = values[i];
  }

  GLASS_DEVICE auto solution() const { return RowReader<T, 1, Access::Elements>({x, 0, x_pitch}, 0, 0, 0); }

  // Several rows at a time, so that each solved element is read once for all of them.
  template <Access kAccess, bool kReversed>
  GLASS_DEVICE void solve_in_vec4() const {
#pragma unroll 1
    for (int top = 0; top < n; top += kVec4) {
      const RowReader<T, kVec4, kAccess, kReversed> rows(L, top, 1, kMaxInt32);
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
      const RowReader<T, kMaxTinyOrder, Access::Elements> rows(L, top, 1, kMaxInt32);
      T known[kMaxTinyOrder][1] = {};
      add_product(known, rows, solution(), top);
      solve_rows(
          top, [&](int i, int j) { return rows.read(i, top + j); }, known);
    }
  }

  GLASS_DEVICE void solve_by_warp() const {
    const WarpScope warp;
#pragma unroll 1
    for (int top = 0; top < n; top += kWarpSize) {
      const int row = min(top + static_cast<int>(warp.rank()), n - 1);
      const bool owns_row = top + static_cast<int>(warp.rank()) < n;
      const T known = dot<T>(
          0, top, [&](int j) { return L(row, j); }, [&](int j) { return x[j * x_pitch]; });
      const T value = substitute_in_warp(
          min(n - top, kWarpSize), [&](int j) { return L(row, top + j); },
          owns_row ? x[row * x_pitch] - known : T(0), unit);
      if (owns_row) x[row * x_pitch] = value;
      warp.sync();
    }
  }
};

}  // namespace glass::detail
