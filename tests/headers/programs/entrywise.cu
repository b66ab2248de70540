// ger and transpose, which share the walk over a matrix's entries.
#include "../support/check.cuh"

Case ger_case(const std::string& name, uint32_t m, uint32_t n) {
  return {name + format(" %u x %u", m, n),
          {m, n},
          [=](Random& random) {
            return Problem{random.values(m * n), random.values(m), random.values(n)};
          },
          [=](Problem& p) { update(p.A, kAlpha, column(p.x) * transposed(column(p.y)), 1); }};
}

Case transpose_case(const std::string& name, uint32_t m, uint32_t n) {
  return {name + format(" %u x %u", m, n),
          {m, n},
          [=](Random& random) {
            return Problem{random.values(m * n), {}, Values(m * n, kPoison)};
          },
          [=](Problem& p) {
            p.y = transposed({m, n, p.A}).values;
          }};
}

template <class Team, class T>
void check_flags() {
  check<Team, T>(
      ger_case("static ger", 5, 3), ON_TEAM { CALL(ger, (T, 5, 3), p.alpha, p.x, p.y, p.A); });
  check<Team, T>(
      ger_case("ger without a trailing barrier", 9, 11), ON_TEAM {
        CALL(ger, (T, false), p.m, p.n, p.alpha, p.x, p.y, p.A);
        group.sync();
      });
  check<Team, T>(
      transpose_case("static transpose", 5, 3), ON_TEAM { CALL(transpose, (T, 5, 3), p.A, p.y); });
  check<Team, T>(
      transpose_case("transpose without a trailing barrier", 9, 11), ON_TEAM {
        CALL(transpose, (T, false), p.m, p.n, p.A, p.y);
        group.sync();
      });
}

template <class Team, class T>
void check_teamwork() {
  for (const Parameters size : {Parameters{0, 3}, {3, 0}, {1, 70}, {70, 1}, {8, 8}, {33, 9}}) {
    check<Team, T>(
        ger_case("ger", size.m, size.n), ON_TEAM { CALL(ger, (T), p.m, p.n, p.alpha, p.x, p.y, p.A); });
    check<Team, T>(
        transpose_case("transpose", size.m, size.n), ON_TEAM { CALL(transpose, (T), p.m, p.n, p.A, p.y); });
  }
}

TEST_MAIN
