// The device library's solves and factorisations, by a team. A routine of several results is given callables
// that return their elements' places.
#pragma once

#include "fusion/device/factoring.jit.cuh"
#include "fusion/device/routines.jit.cuh"
#include "glass/detail/det.cuh"
#include "glass/detail/potrf.cuh"

namespace glass::fusion::device {

// Matrix b of an operand or a result.
template <class Callable>
struct OneOf {
  Callable& all;
  int b;

  template <class... Indices>
  GLASS_HOST_DEVICE decltype(auto) operator()(Indices... indices) const {
    return all(b, static_cast<int>(indices)...);
  }
};

template <class Callable>
GLASS_HOST_DEVICE OneOf<Callable> one_of(Callable& all, int b) {
  return {all, b};
}

// Calls `alone(b, lane)` on a lane for each matrix, or else `together(b, lanes)` on all lanes for each.
template <int kCount, int kM, int kN, class Team, class Alone, class Together>
GLASS_HOST_DEVICE void for_each_matrix(const Team& team, Alone&& alone, Together&& together) {
  if constexpr (is_factored_by_one_lane(Team::kLanes, kM, kN)) {
    for_each_task<kCount>(team, [&](int b) { alone(b, ThreadScope{}); });
  } else {
    static_assert(kM <= Team::kLanes || kN <= Team::kLanes);
    GLASS_NO_UNROLL
    for (int b = 0; b < kCount; ++b) {
      together(b, team.lanes());
      team.sync();
    }
  }
}

template <int kCount, int kN, int kColumns, bool kUnit, class Team, class Lower, class Right, class Result>
GLASS_HOST_DEVICE void solve_lower(const Team& team, Lower&& L, Right&& B, Result&& result) {
  using T = decltype(L(0, 0, 0));
  constexpr StaticSize<kN> n;
  if constexpr (kN > 8 && kN <= Team::kLanes && 8 * kCount * kColumns <= kN) {
    // With a lane for each column, nearly all would idle.
    GLASS_NO_UNROLL
    for (int column = 0; column < kCount * kColumns; ++column) {
      const int b = column / kColumns, j = column % kColumns, i = team.rank();
      const T x = substitute_in_lanes(
          team.lanes(), n, [&](int k) { return L(b, i, k); }, i < kN ? B(b, i, j) : T(0), kUnit);
      if (i < kN) result(b, i, j, x).commit();
    }
    team.sync();
  } else {
    for_each_task<kCount * kColumns>(team, [&](int column) {
      const int b = column / kColumns, j = column % kColumns;
      RegisterVector<T, kN> x;
      repeat(n, [&](int i) { x(i) = B(b, i, j); });
      substitute_rows(n, one_of(L, b), x,
                      [&](int i, T value) { return kUnit ? value : Divider<T>(L(b, i, i))(value); });
      repeat(n, [&](int i) { result(b, i, j, x(i)).commit(); });
    });
  }
}

// A matrix that is not positive definite gets a factor of NaN.
template <int kCount, int kN, class Team, class Matrix, class Factor, class Info>
GLASS_HOST_DEVICE void cholesky(const Team& team, Matrix&& A, Factor&& L, Info&& info) {
  using T = decltype(A(0, 0, 0));
  constexpr StaticSize<kN> n;
  const auto alone = [&](int b, const auto& lane) {
    RegisterMatrix<T, kN, kN> work;
    for_each_entry(lane, n, n, [&](int i, int j) { work(i, j) = i >= j ? A(b, i, j) : T(0); });
    const int failure = potrf(lane, n, work);
    for_each_entry(lane, n, n,
                   [&](int i, int j) { L(b, i, j) = failure == 0 ? work(i, j) : not_a_number<T>(); });
    info(b) = T(failure);
  };
  const auto together = [&](int b, const auto& lanes) {
    const int i = team.rank();
    T row[kN];
    repeat(n, [&](int j) { row[j] = A(b, i < kN ? i : 0, j); });
    const int failure = potrf_in_lanes(lanes, row, one_of(L, b));
    if (failure != 0 && i < kN) repeat(n, [&](int j) { L(b, i, j) = not_a_number<T>(); });
    if (i == 0) info(b) = T(failure);
  };
  for_each_matrix<kCount, kN, kN>(team, alone, together);
}

// An element that is not finite makes all of LU NaN, with an info of 0.
template <int kCount, int kN, bool kPivoting, class Team, class Matrix, class Factors, class Pivots,
          class Info>
GLASS_HOST_DEVICE void lu(const Team& team, Matrix&& A, Factors&& LU, Pivots&& pivots, Info&& info) {
  using T = decltype(A(0, 0, 0));
  constexpr StaticSize<kN> n;
  const auto alone = [&](int b, const auto& lane) {
    RegisterMatrix<T, kN, kN> work;
    RegisterVector<int, kN> chosen;
    T poison = 0;
    for_each_entry(lane, n, n, [&](int i, int j) { poison += (work(i, j) = A(b, i, j)) * 0; });
    factor_lu(n, work, chosen, kPivoting);
    for_each_entry(lane, n, n, [&](int i, int j) { LU(b, i, j) = work(i, j) += poison; });
    repeat(n, [&](int k) { pivots(b, k) = T(chosen(k)); });
    info(b) = T(first_zero_pivot(n, work));
  };
  const auto together = [&](int b, const auto& lanes) {
    const int i = team.rank();
    T rows[1][kN] = {}, poison = 0;
    if (i < kN) repeat(n, [&](int j) { poison += (rows[0][j] = A(b, i, j)) * 0; });
    poison = sum_over(lanes, poison);
    repeat(n, [&](int j) { rows[0][j] += poison; });
    factor_lu_in_lanes(lanes, rows, one_of(LU, b), one_of(pivots, b), kPivoting);
    if (i == 0) info(b) = T(first_zero_pivot(n, one_of(LU, b)));
  };
  for_each_matrix<kCount, kN, kN>(team, alone, together);
}

// Pivots are numbers like any others, so nothing else keeps them in range.
template <int kN, class Pivots>
GLASS_HOST_DEVICE auto checked_pivots(Pivots& pivots, int b) {
  return [&pivots, b](int k) {
    const auto pivot = pivots(b, k);
    return pivot >= k && pivot < kN ? static_cast<int>(pivot) : k;
  };
}

// P @ B, or with kUndo P.mT @ B, where P @ A = L @ U.
template <int kCount, int kN, int kColumns, bool kUndo, class Team, class Pivots, class Right, class Result>
GLASS_HOST_DEVICE void exchange(const Team& team, Pivots&& pivots, Right&& B, Result&& result) {
  constexpr StaticSize<kN> n;
  constexpr StaticSize<kColumns> columns;
  if constexpr (Team::kLanes == 1) {
    for_each_task<kCount>(team, [&](int b) {
      RegisterMatrix<decltype(B(0, 0, 0)), kN, kColumns> X;
      copy_matrix(n, columns, one_of(B, b), X);
      repeat(n, [&](int step) {
        const int k = kUndo ? kN - 1 - step : step;
        exchange_rows(k, checked_pivots<kN>(pivots, b)(k), k + 1, n, columns, X);
      });
      for_each_entry(ThreadScope{}, n, columns, [&](int i, int j) { result(b, i, j, X(i, j)).commit(); });
    });
  } else {
    for_each_task<kCount * kN>(team, [&](int row) {
      const int b = row / kN, place = row % kN, source = source_row(n, checked_pivots<kN>(pivots, b), place);
      GLASS_UNROLL_BY(8)
      for (int j = 0; j < kColumns; ++j)
        result(b, kUndo ? source : place, j, B(b, kUndo ? place : source, j)).commit();
    });
  }
}

template <int kCount, int kN, class Team, class Factors, class Pivots, class Det, class Log, class Sign>
GLASS_HOST_DEVICE void lu_det(const Team& team, Factors&& LU, Pivots&& pivots, Det&& det, Log&& log,
                              Sign&& sign) {
  using T = decltype(LU(0, 0, 0));
  for_each_task<kCount>(team, [&](int b) {
    const auto product =
        determinant<T>(unrolled_if_small(StaticSize<kN>{}), one_of(LU, b), checked_pivots<kN>(pivots, b));
    det(b) = product.value();
    log(b) = product.log_magnitude();
    sign(b) = product.sign();
  });
}

// Row i of the cofactors is column i of the adjugate.
template <int kCount, int kN, class Team, class Factors, class Pivots, class Result>
GLASS_HOST_DEVICE void lu_cofactors(const Team& team, Factors&& LU, Pivots&& pivots, Result&& result) {
  using T = decltype(LU(0, 0, 0));
  const auto n = unrolled_if_small(StaticSize<kN>{});
  for_each_task<kCount * kN>(team, [&](int row) {
    const int b = row / kN, i = row % kN;
    const auto own_pivots = checked_pivots<kN>(pivots, b);
    const AdjugateScales<T> scales = adjugate_scales(n, one_of(LU, b), own_pivots, T(1));
    int place = i;
    repeat(n, [&](int k) { place = after_exchange(place, k, own_pivots(k)); });
    RegisterVector<T, kN> x;
    repeat(n, [&](int j) { x(j) = T(j == place); });
    scale_to_adjugate(n, x, scales.factor, solve_for_adjugate(n, one_of(LU, b), x, scales.unit));
    repeat(n, [&](int j) { result(b, i, j, x(j)).commit(); });
  });
}

}  // namespace glass::fusion::device
