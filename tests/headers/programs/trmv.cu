// trmv, out of place and in place.
#include "../support/check.cuh"
#include "../support/triangle_case.h"

static_assert(glass::trmv_scratch_bytes<double>(7) == 56);
static_assert(glass::block::trmv_scratch_bytes<float>(7) == 28);

/// `y` is the result or, in place, the scratch.
Case trmv_case(const std::string& name, uint32_t n, bool in_place, Triangle triangle = {}) {
  const auto draw = [=](Random& random) {
    return Problem{triangle.draw(n, random), random.values(n), Values(n, kPoison)};
  };
  const auto reference = [=](Problem& p) {
    const Values product = (triangle.apply(n, p.A) * column(p.x)).values;
    p.y = in_place ? Values(n, kAnything) : product;
    if (in_place) p.x = product;
  };
  return {name + triangle.describe(n) + format(", in place %d", in_place), {0, n}, draw, reference};
}

// The compile-time forms pass their flags to the run-time ones, so these cover both.
template <class Team, class T, FillMode FILL, Diag DIAG, bool TRANSPOSE>
void check_triangle() {
  check<Team, T>(
      trmv_case("static trmv", 5, false, {FILL, DIAG, TRANSPOSE}),
      ON_TEAM { CALL(trmv, (T, 5, FILL, DIAG, TRANSPOSE), p.A, static_cast<const T*>(p.x), p.y); });
  check<Team, T>(
      trmv_case("static trmv", 5, true, {FILL, DIAG, TRANSPOSE}),
      ON_TEAM { CALL(trmv, (T, 5, FILL, DIAG, TRANSPOSE), p.A, p.x, p.y); });
}

template <class Team, class T>
void check_flags() {
  FOR_EACH_TRIANGLE(check_triangle);
  const Triangle upper{FillMode::Upper};
  check<Team, T>(
      trmv_case("trmv without a trailing barrier", 35, true, upper), ON_TEAM {
        CALL(trmv, (T, FillMode::Upper, Diag::NonUnit, false, false), p.n, p.A, p.x, p.y);
        group.sync();
      });
}

template <class Team, class T>
void check_teamwork() {
  for (const uint32_t n : {0, 1, 7, 35}) {
    check<Team, T>(
        trmv_case("trmv", n, false), ON_TEAM { CALL(trmv, (T), p.n, p.A, static_cast<const T*>(p.x), p.y); });
    check<Team, T>(
        trmv_case("trmv", n, true), ON_TEAM { CALL(trmv, (T), p.n, p.A, p.x, p.y); });
  }
}

TEST_MAIN
