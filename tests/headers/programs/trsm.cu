#include "../support/check.cuh"
#include "../support/triangle_case.h"

// The compile-time form passes its flags to the run-time one, so this covers both.
template <class Team, class T, FillMode FILL, Diag DIAG, bool TRANSPOSE>
void check_triangle() {
  check<Team, T>(
      solve_case("static trsm", 3, 2, {FILL, DIAG, TRANSPOSE}),
      ON_TEAM { CALL(trsm, (T, 3, 2, FILL, DIAG, TRANSPOSE), p.A, p.x); });
}

template <class Team, class T>
void check_flags() {
  FOR_EACH_TRIANGLE(check_triangle);
  check<Team, T>(
      solve_case("trsm without a trailing barrier", 9, 11), ON_TEAM {
        CALL(trsm, (T, FillMode::Lower, Diag::NonUnit, false, false), p.n, p.k, p.A, p.x);
        group.sync();
      });
}

template <class Team, class T>
void check_teamwork() {
  for (const Parameters size : {Parameters{0, 0, 2}, {0, 3, 0}, {0, 1, 1}, {0, 6, 37}, {0, 34, 3}}) {
    check<Team, T>(
        solve_case("trsm", size.n, size.k), ON_TEAM { CALL(trsm, (T), p.n, p.k, p.A, p.x); });
  }
}

TEST_MAIN
