// gemv_reduced, and its promise that every scope and block size rounds alike.
#include <cstring>

#include "../support/check.cuh"
#include "../support/gemv_case.h"

template <class Team, class T>
void check_flags() {
  for (const double beta : {kBeta, 0.0}) {
    check<Team, T>(
        gemv_case("gemv_reduced", 9, 5, beta),
        ON_TEAM { CALL(gemv_reduced, (T, 9, 5), p.alpha, p.A, p.x, p.beta, p.y); });
  }
  check<Team, T>(
      gemv_case("gemv_reduced without beta", 33, 2, 0, true),
      ON_TEAM { CALL(gemv_reduced, (T, 33, 2, true), p.alpha, p.A, p.x, p.y); });
  check<Team, T>(
      gemv_case("gemv_reduced without a trailing barrier", 1, 1, 0), ON_TEAM {
        CALL(gemv_reduced, (T, 1, 1, false, false), p.alpha, p.A, p.x, p.y);
        group.sync();
      });
}

/// The outcome of the first launch of the first team.
template <class T>
std::vector<T> first_outcome;

template <class Team, class T>
void check_teamwork() {
  const Case test = gemv_case("gemv_reduced", 77, 11, kBeta, true);
  const Outcomes<T> outcomes = check<Team, T>(
      test, ON_TEAM { CALL(gemv_reduced, (T, 77, 11, true), p.alpha, p.A, p.x, p.beta, p.y); });
  if (first_outcome<T>.empty()) first_outcome<T> = outcomes.front();
  for (size_t launch = 0; launch < outcomes.size(); ++launch) {
    const size_t bytes = first_outcome<T>.size() * sizeof(T);
    report.expect(std::memcmp(outcomes[launch].data(), first_outcome<T>.data(), bytes) == 0,
                  describe<T>(test, Team::name()) + format(": launch %zu is not bit-identical", launch));
  }
}

TEST_MAIN
