// gemv and gemv_strided.
#include "../support/check.cuh"
#include "../support/gemv_case.h"

template <class Team, class T, bool TRANSPOSE, bool ROW_MAJOR>
void check_layout() {
  const auto make = [](const char* name, double beta) {
    return gemv_case(name, 5, 3, beta, TRANSPOSE, ROW_MAJOR);
  };
  for (const double beta : {kBeta, 0.0}) {
    check<Team, T>(
        make("gemv", beta),
        ON_TEAM { CALL(gemv, (T, TRANSPOSE, ROW_MAJOR), p.m, p.n, p.alpha, p.A, p.x, p.beta, p.y); });
    check<Team, T>(
        make("static gemv", beta),
        ON_TEAM { CALL(gemv, (T, 5, 3, TRANSPOSE, ROW_MAJOR), p.alpha, p.A, p.x, p.beta, p.y); });
  }
  check<Team, T>(
      make("gemv without beta", 0),
      ON_TEAM { CALL(gemv, (T, TRANSPOSE, ROW_MAJOR), p.m, p.n, p.alpha, p.A, p.x, p.y); });
  check<Team, T>(
      make("static gemv without beta", 0),
      ON_TEAM { CALL(gemv, (T, 5, 3, TRANSPOSE, ROW_MAJOR), p.alpha, p.A, p.x, p.y); });
}

template <class Team, class T>
void check_flags() {
  check_layout<Team, T, false, false>();
  check_layout<Team, T, false, true>();
  check_layout<Team, T, true, false>();
  check_layout<Team, T, true, true>();
  check<Team, T>(
      gemv_case("gemv without a trailing barrier", 37, 3, 0), ON_TEAM {
        CALL(gemv, (T, 37, 3, false, false, false), p.alpha, p.A, p.x, p.y);
        group.sync();
      });
  check<Team, T>(
      gemv_case("gemv_strided, default stride", 5, 3, 0),
      ON_TEAM { CALL(gemv_strided, (T, 5, 3), p.alpha, p.A, p.x, p.y); });
  check<Team, T>(
      gemv_case("gemv_strided without beta", 5, 3, 0, false, false, 8),
      ON_TEAM { CALL(gemv_strided, (T, 5, 3, 8), p.alpha, p.A, p.x, p.y); });
}

template <class Team, class T>
void check_teamwork() {
  for (const Parameters size : {Parameters{1, 1}, {0, 4}, {4, 0}, {6, 23}, {70, 5}}) {
    check<Team, T>(
        gemv_case("gemv", size.m, size.n, kBeta),
        ON_TEAM { CALL(gemv, (T), p.m, p.n, p.alpha, p.A, p.x, p.beta, p.y); });
  }
  for (const double beta : {kBeta, 0.0}) {
    check<Team, T>(
        gemv_case("gemv_strided", 35, 3, beta, false, false, 37),
        ON_TEAM { CALL(gemv_strided, (T, 35, 3, 37), p.alpha, p.A, p.x, p.beta, p.y); });
  }
}

TEST_MAIN
