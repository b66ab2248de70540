#pragma once

#include <cstdint>
#include <string>

#include <glass/triangle.cuh>

#include "case.h"

using glass::Diag;
using glass::FillMode;

struct Triangle {
  FillMode fill = FillMode::Lower;
  Diag diag = Diag::NonUnit;
  bool transpose = false;

  bool stores(uint32_t i, uint32_t j) const {
    return i == j ? diag == Diag::NonUnit : (i > j) == (fill == FillMode::Lower);
  }

  /// A well-conditioned triangle, with poison wherever it must not be read.
  Values draw(uint32_t n, Random& random) const {
    const auto entry = [&](uint32_t i, uint32_t j) {
      return !stores(i, j) ? kPoison : i == j ? 2 + random.next() : random.next() / n;
    };
    return tabulate(n, n, entry).values;
  }

  /// The matrix that the flags make of `stored`.
  Dense apply(uint32_t n, const Values& stored) const {
    const auto entry = [&](uint32_t i, uint32_t j) {
      return stores(i, j) ? stored[i + j * n] : double(i == j);
    };
    return transposed(tabulate(n, n, entry), transpose);
  }

  std::string describe(uint32_t n) const {
    return format(" n %u, upper %d, unit %d, transpose %d", n, fill == FillMode::Upper, diag == Diag::Unit,
                  transpose);
  }
};

/// Solves for the k columns of `x`.
inline Case solve_case(const std::string& name, uint32_t n, uint32_t k, Triangle triangle = {}) {
  return {name + triangle.describe(n) + format(", k %u", k),
          {0, n, k},
          [=](Random& random) {
            return Problem{triangle.draw(n, random), random.values(n * k)};
          },
          [=](Problem& p) {
            p.x = solve(triangle.apply(n, p.A), {n, k, p.x}).values;
          }};
}

/// Calls `check<Team, T, FILL, DIAG, TRANSPOSE>()` with every combination of the flags.
#define FOR_EACH_TRIANGLE(check)                           \
  check<Team, T, FillMode::Lower, Diag::NonUnit, false>(); \
  check<Team, T, FillMode::Lower, Diag::NonUnit, true>();  \
  check<Team, T, FillMode::Lower, Diag::Unit, false>();    \
  check<Team, T, FillMode::Lower, Diag::Unit, true>();     \
  check<Team, T, FillMode::Upper, Diag::NonUnit, false>(); \
  check<Team, T, FillMode::Upper, Diag::NonUnit, true>();  \
  check<Team, T, FillMode::Upper, Diag::Unit, false>();    \
  check<Team, T, FillMode::Upper, Diag::Unit, true>()
