// trsv, in lanes and through memory.
#include "../support/check.cuh"
#include "../support/triangle_case.h"

template <class Team, class T, FillMode FILL, Diag DIAG, bool TRANSPOSE>
void check_triangle() {
  for (const uint32_t n : {11, 35}) {
    check<Team, T>(
        solve_case("trsv", n, 1, {FILL, DIAG, TRANSPOSE}),
        ON_TEAM { CALL(trsv, (T, FILL, DIAG, TRANSPOSE), p.n, p.A, p.x); });
  }
  check<Team, T>(
      solve_case("static trsv", 3, 1, {FILL, DIAG, TRANSPOSE}),
      ON_TEAM { CALL(trsv, (T, 3, FILL, DIAG, TRANSPOSE), p.A, p.x); });
}

template <class Team, class T>
void check_flags() {
  FOR_EACH_TRIANGLE(check_triangle);
  check<Team, T>(
      solve_case("trsv without a trailing barrier", 6, 1), ON_TEAM {
        CALL(trsv, (T, 6, FillMode::Lower, Diag::NonUnit, false, false), p.A, p.x);
        group.sync();
      });
}

/// A NaN in the right-hand side spoils its own row and those after it, but none before.
Case nan_case(uint32_t n, uint32_t row) {
  const Case clean = solve_case(format("trsv with NaN in row %u,", row), n, 1);
  const auto draw = [=](Random& random) {
    Problem p = clean.draw(random);
    p.x[row] = kPoison;
    return p;
  };
  const auto reference = [=](Problem& p) {
    p.x[row] = 0;
    clean.reference(p);
    std::fill(p.x.begin() + row, p.x.end(), kPoison);
  };
  return {clean.name, clean.parameters, draw, reference};
}

template <class Team, class T>
void check_teamwork() {
  const auto trsv = ON_TEAM { CALL(trsv, (T), p.n, p.A, p.x); };
  for (const uint32_t n : {0, 1, 4, 8, 9, 16, 17, 32, 33}) check<Team, T>(solve_case("trsv", n, 1), trsv);
  check<Team, T>(nan_case(4, 2), trsv);
  check<Team, T>(nan_case(19, 10), trsv);
}

TEST_MAIN
