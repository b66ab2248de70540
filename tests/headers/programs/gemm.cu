// gemm. The right factor is in `x` and the result in `y`.
#include "../support/check.cuh"

using glass::GemmRowMajor;

Case gemm_case(const std::string& name, Parameters given, bool transpose_a = false, bool transpose_b = false,
               GemmRowMajor layout = GemmRowMajor::None) {
  const bool row_major = layout == GemmRowMajor::All;
  const uint32_t m = given.m, n = given.n, k = given.k;
  const auto draw = [=](Random& random) {
    return Problem{random.values(m * k), random.values(k * n), random.output(m * n, given.beta)};
  };
  const auto reference = [=](Problem& p) {
    const Dense A =
        transpose_a ? transposed(from_storage(p.A, k, m, row_major)) : from_storage(p.A, m, k, row_major);
    const Dense B =
        transpose_b ? transposed(from_storage(p.x, n, k, row_major)) : from_storage(p.x, k, n, row_major);
    update(p.y, kAlpha, transposed(A * B, layout != GemmRowMajor::None), given.beta);
  };
  return {name + format(" %u x %u x %u, beta %g, transpose %d %d, row_major %d", m, n, k, given.beta,
                        transpose_a, transpose_b, int(layout)),
          given, draw, reference};
}

// The compile-time form passes its flags to the run-time one, so this covers both.
template <class Team, class T, bool TRANSPOSE_A, bool TRANSPOSE_B, GemmRowMajor ROW_MAJOR>
void check_layout() {
  for (const double beta : {kBeta, 0.0}) {
    check<Team, T>(
        gemm_case("static gemm", {5, 3, 2, beta}, TRANSPOSE_A, TRANSPOSE_B, ROW_MAJOR), ON_TEAM {
          CALL(gemm, (T, 5, 3, 2, TRANSPOSE_A, TRANSPOSE_B, ROW_MAJOR), p.alpha, p.A, p.x, p.beta, p.y);
        });
  }
}

template <class Team, class T>
void check_flags() {
  check_layout<Team, T, false, false, GemmRowMajor::None>();
  check_layout<Team, T, false, false, GemmRowMajor::All>();
  check_layout<Team, T, false, false, GemmRowMajor::C>();
  check_layout<Team, T, false, true, GemmRowMajor::None>();
  check_layout<Team, T, false, true, GemmRowMajor::All>();
  check_layout<Team, T, false, true, GemmRowMajor::C>();
  check_layout<Team, T, true, false, GemmRowMajor::None>();
  check_layout<Team, T, true, false, GemmRowMajor::All>();
  check_layout<Team, T, true, false, GemmRowMajor::C>();
  check_layout<Team, T, true, true, GemmRowMajor::None>();
  check_layout<Team, T, true, true, GemmRowMajor::All>();
  check_layout<Team, T, true, true, GemmRowMajor::C>();
  check<Team, T>(
      gemm_case("gemm without beta", {5, 3, 2}, true, false, GemmRowMajor::All),
      ON_TEAM { CALL(gemm, (T, true, false, GemmRowMajor::All), p.m, p.n, p.k, p.alpha, p.A, p.x, p.y); });
  check<Team, T>(
      gemm_case("static gemm without beta or a trailing barrier", {5, 3, 2}, false, true), ON_TEAM {
        CALL(gemm, (T, 5, 3, 2, false, true, false, false), p.alpha, p.A, p.x, p.y);
        group.sync();
      });
}

template <class Team, class T>
void check_teamwork() {
  for (const Parameters given :
       {Parameters{0, 2, 2, kBeta}, {2, 3, 0, kBeta}, {1, 40, 3, kBeta}, {37, 9, 6, kBeta}}) {
    check<Team, T>(
        gemm_case("gemm", given),
        ON_TEAM { CALL(gemm, (T), p.m, p.n, p.k, p.alpha, p.A, p.x, p.beta, p.y); });
  }
}

TEST_MAIN
