// potrf, alone and chained with other routines.
#include "../support/check.cuh"
#include "../support/triangle_case.h"

Dense symmetric(uint32_t n, const Values& stored, Triangle triangle) {
  return tabulate(
      n, n, [&](uint32_t i, uint32_t j) { return stored[triangle.stores(i, j) ? i + j * n : j + i * n]; });
}

/// By repeated Schur complements, where the routine takes inner products.
Dense cholesky(Dense A) {
  Dense L{A.rows, A.rows};
  for (uint32_t k = 0; k < A.rows; ++k) {
    for (uint32_t i = k; i < A.rows; ++i) L(i, k) = A(i, k) / std::sqrt(A(k, k));
    A = tabulate(A.rows, A.rows, [&](uint32_t i, uint32_t j) { return A(i, j) - L(i, k) * L(j, k); });
  }
  return L;
}

/// `y[0]` keeps its zero unless some thread gets an info other than `k`.
Case potrf_case(const std::string& name, uint32_t n, Triangle triangle = {}) {
  const auto draw = [=](Random& random) { return Problem{triangle.draw(n, random), random.values(n), {0}}; };
  const auto reference = [=](Problem& p) {
    const Dense factor = transposed(cholesky(symmetric(n, p.A, triangle)), triangle.fill == FillMode::Upper);
    p.A = tabulate(n, n, [&](uint32_t i, uint32_t j) {
            return triangle.stores(i, j) ? factor(i, j) : kPoison;
          }).values;
  };
  return {name + triangle.describe(n), {0, n}, draw, reference};
}

Case indefinite_case(uint32_t n, uint32_t bad_column, double diagonal) {
  const Case definite = potrf_case(format("potrf with %g in column %u,", diagonal, bad_column), n);
  const auto draw = [=](Random& random) {
    Problem p = definite.draw(random);
    p.A[bad_column * (n + 1)] = diagonal;
    return p;
  };
  const auto reference = [=](Problem& p) {
    definite.reference(p);
    std::fill(p.A.begin() + bad_column * n, p.A.end(), kAnything);
  };
  return {definite.name, {0, n, bad_column + 1}, draw, reference};
}

Case spd_solve_case(uint32_t n) {
  const Case factor = potrf_case("potrf, trsv, trsv with no barriers between,", n);
  const auto reference = [=](Problem& p) {
    p.x = solve(symmetric(n, p.A, {}), column(p.x)).values;
    factor.reference(p);
  };
  return {factor.name, factor.parameters, factor.draw, reference};
}

template <class Team, class T>
void check_flags() {
  check<Team, T>(
      potrf_case("static potrf", 3), ON_TEAM { CALL(potrf, (T, 3), p.A); });
  check<Team, T>(
      potrf_case("static potrf without a trailing barrier", 4, {FillMode::Upper}), ON_TEAM {
        CALL(potrf, (T, 4, FillMode::Upper, false), p.A);
        group.sync();
      });
}

template <class Team, class T>
void check_teamwork() {
  const auto potrf = ON_TEAM {
    if (CALL(potrf, (T), p.n, p.A) != int(p.k)) p.y[0] = 1;
    group.sync();
  };
  for (const uint32_t n : {0, 1, 6}) check<Team, T>(potrf_case("potrf", n), potrf);
  check<Team, T>(indefinite_case(6, 0, 0), potrf);
  check<Team, T>(indefinite_case(6, 3, -1), potrf);
  check<Team, T>(indefinite_case(6, 5, kPoison), potrf);

  for (const uint32_t n : {4, 35}) {
    check<Team, T>(
        spd_solve_case(n), ON_TEAM {
          CALL(potrf, (T), p.n, p.A);
          CALL(trsv, (T), p.n, p.A, p.x);
          CALL(trsv, (T, FillMode::Lower, Diag::NonUnit, true), p.n, p.A, p.x);
        });
  }
}

TEST_MAIN
