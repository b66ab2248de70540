// Loops, reductions and products by a team. An operand is a callable of its indices, the first of which
// counts its kCount matrices. `result(indices, x)` returns the Put that writes whatever follows from x.
#pragma once

#include "fusion/device/warp.jit.cuh"
#include "glass/detail/branchless.cuh"
#include "glass/detail/columns.cuh"
#include "glass/detail/dtype.cuh"

namespace glass::fusion::device {

template <class T>
GLASS_HOST_DEVICE T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}
template <class T>
GLASS_HOST_DEVICE T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}
template <class T>
GLASS_HOST_DEVICE T sign(T x) {
  return T((x > 0) - (x < 0));
}
template <class T>
GLASS_HOST_DEVICE T infinity() {
  const typename Limits<T>::Bits bits = Limits<T>::kExponentMask;
  T value;
  memcpy(&value, &bits, sizeof(T));
  return value;
}

// A write that is held back. The compiler cannot tell tiles apart, so it would not start a load before an
// earlier store.
template <class S>
struct Put {
  S* target;
  S value;

  GLASS_HOST_DEVICE void commit() const { *target = value; }
};

template <class S>
GLASS_HOST_DEVICE Put<S> put(S& target, Exactly<S> value) {
  return {&target, value};
}

// Shares kCount tasks among the lanes. One lane unrolls them, so that their indices are constants.
template <int kCount, class Team, class Task>
GLASS_HOST_DEVICE void for_each_task(const Team& team, Task&& task) {
  GLASS_UNROLL_BY(Team::kLanes == 1 ? kCount : 1)
  for (int first = 0; first < kCount; first += Team::kLanes) {
    if (kCount % Team::kLanes == 0 || first + team.rank() < kCount) task(first + team.rank());
  }
  team.sync();
}

// The neighbouring elements of a row that a lane takes at once. They share their index arithmetic, and the
// compiler joins their accesses if the run divides the row.
GLASS_HOST_DEVICE constexpr int choose_run(int rows, int columns, int lanes) {
  int best = 1, least_cost = kMaxInt32;
  for (int run = 1; run <= columns && run <= 8; ++run) {
    const int cost = ceil_div(rows * ceil_div(columns, run), lanes) * (run + (columns % run == 0 ? 2 : 4));
    if (cost >= least_cost) continue;
    least_cost = cost;
    best = run;
  }
  return best;
}

template <int kRows, int kColumns, class Team, class Element>
GLASS_HOST_DEVICE void for_each(const Team& team, Element&& element) {
  if constexpr (Team::kLanes == 1) {
    for_each_task<kRows * kColumns>(team, [&](int e) { element(e / kColumns, e % kColumns).commit(); });
  } else {
    constexpr int kRun = choose_run(kRows, kColumns, Team::kLanes), kRuns = ceil_div(kColumns, kRun);
    constexpr int kTasks = kRows * kRuns, kRounds = ceil_div(kTasks, Team::kLanes);
    constexpr int kHeld = ceil_div(kRounds, ceil_div(kRounds, 8 / kRun));
    GLASS_NO_UNROLL
    for (int first = 0; first < kTasks; first += kHeld * Team::kLanes) {
      const auto for_each_held = [&](auto visit) {
        repeat(StaticSize<kHeld>{}, [&](int round) {
          const uint32_t task = first + round * Team::kLanes + team.rank();
          if (kTasks % (kHeld * Team::kLanes) != 0 && task >= kTasks) return;
          repeat(StaticSize<kRun>{}, [&](int c) {
            const int j = static_cast<int>(task % kRuns) * kRun + c;
            if (kColumns % kRun == 0 || j < kColumns)
              visit(round * kRun + c, static_cast<int>(task / kRuns), j);
          });
        });
      };
      decltype(element(0, 0)) held[kHeld * kRun];
      for_each_held([&](int slot, int i, int j) { held[slot] = element(i, j); });
      for_each_held([&](int slot, int, int) { held[slot].commit(); });
    }
    team.sync();
  }
}

// Where there are few results, several lanes share each.
template <int kCount, int kN, class Team, class Operand, class Result, class Combine>
GLASS_HOST_DEVICE void reduce(const Team& team, Operand&& x, Result&& result, Combine combine) {
  constexpr int kSpare = Team::kLanes / next_power_of_two(kCount), kUseful = next_power_of_two(kN + 1) / 4;
  constexpr int kParts = kSpare < kUseful ? kSpare : kUseful;
  const auto partial = [&](int b, int first, int step) {
    auto total = x(b, first);
    GLASS_UNROLL_BY(Team::kLanes == 1 ? kN : 16)
    for (int done = step; done < kN; done += step) {
      if (kN % step == 0 || first + done < kN) total = combine(total, x(b, first + done));
    }
    return total;
  };
  if constexpr (kParts < 2) {
    for_each_task<kCount>(team, [&](int b) { result(b, partial(b, 0, 1)).commit(); });
  } else {
    const int b = team.rank() / kParts, part = team.rank() % kParts;
    auto total = partial(b < kCount ? b : 0, part, kParts);
    GLASS_UNROLL
    for (int gap = 1; gap < kParts; gap *= 2)
      total = combine(total, team.lanes().shuffle(total, team.rank() ^ gap));
    if (b < kCount && part == 0) result(b, total).commit();
    team.sync();
  }
}

template <int kCount, int kN, class Team, class Operand, class Result>
GLASS_HOST_DEVICE void sum(const Team& team, Operand&& x, Result&& result) {
  reduce<kCount, kN>(team, x, result, [](auto a, auto b) { return a + b; });
}

template <int kCount, int kN, class Team, class Operand, class Result>
GLASS_HOST_DEVICE void max(const Team& team, Operand&& x, Result&& result) {
  reduce<kCount, kN>(team, x, result, [](auto a, auto b) { return maximum(a, b); });
}

struct RegisterTileShape {
  int rows, columns;
};

// Shared memory delivers a quarter as many elements as a multiprocessor multiplies, and so sets the cost.
GLASS_HOST_DEVICE constexpr RegisterTileShape choose_register_tile(int count, int m, int n, int lanes,
                                                                   int most) {
  RegisterTileShape best{1, 1};
  int least_cost = kMaxInt32;
  for (int rows = 1; rows <= m && rows <= 8; ++rows) {
    for (int columns = 1; columns <= n && columns <= 8 && rows * columns <= most; ++columns) {
      const int rounds = ceil_div(count * ceil_div(m, rows) * ceil_div(n, columns), lanes);
      const int cost = rounds * (4 * (rows + columns) + rows * columns);
      if (cost >= least_cost) continue;
      least_cost = cost;
      best = {rows, columns};
    }
  }
  return best;
}

template <int kCount, int kM, int kK, int kN, class Team, class Left, class Right, class Result>
GLASS_HOST_DEVICE void matmul(const Team& team, Left&& A, Right&& B, Result&& result) {
  using T = decltype(A(0, 0, 0));
  if constexpr (Team::kLanes == 1) {
    for_each_task<kCount * kM>(team, [&](int row) {
      const int b = row / kM, i = row % kM;
      T sums[kN] = {};
      repeat(StaticSize<kK>{}, [&](int k) {
        const T left = A(b, i, k);
        repeat(StaticSize<kN>{}, [&](int j) { sums[j] = multiply_add(left, B(b, k, j), sums[j]); });
      });
      repeat(StaticSize<kN>{}, [&](int j) { result(b, i, j, sums[j]).commit(); });
    });
  } else {
    // A lane's columns are neighbours, and its rows are spread out, which avoids bank conflicts.
    constexpr RegisterTileShape kTile = choose_register_tile(kCount, kM, kN, Team::kLanes, 128 / sizeof(T));
    constexpr StaticSize<kTile.rows> rows;
    constexpr StaticSize<kTile.columns> columns;
    constexpr int kDown = ceil_div(kM, kTile.rows), kAcross = ceil_div(kN, kTile.columns);
    for_each_task<kCount * kDown * kAcross>(team, [&](int task) {
      const int b = task / (kDown * kAcross), top = task / kAcross % kDown,
                left = task % kAcross * int(columns);
      const auto has_row = [&](int r) { return kM % int(rows) == 0 || top + r * kDown < kM; };
      const auto has_column = [&](int c) { return kN % int(columns) == 0 || left + c < kN; };
      T sums[kTile.rows][kTile.columns] = {};
      GLASS_UNROLL_BY(kK * kTile.rows * kTile.columns <= 256 ? kK : 4)
      for (int k = 0; k < kK; ++k) {
        T of_B[kTile.columns];
        repeat(columns, [&](int c) { of_B[c] = B(b, k, has_column(c) ? left + c : left); });
        repeat(rows, [&](int r) {
          const T of_A = A(b, has_row(r) ? top + r * kDown : top, k);
          repeat(columns, [&](int c) { sums[r][c] = multiply_add(of_A, of_B[c], sums[r][c]); });
        });
      }
      repeat(rows, [&](int r) {
        if (!has_row(r)) return;
        decltype(result(0, 0, 0, T())) held[kTile.columns];
        repeat(columns, [&](int c) {
          if (has_column(c)) held[c] = result(b, top + r * kDown, left + c, sums[r][c]);
        });
        repeat(columns, [&](int c) {
          if (has_column(c)) held[c].commit();
        });
      });
    });
  }
}

}  // namespace glass::fusion::device
