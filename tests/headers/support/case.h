// A test case: how to draw a problem, and what a routine must turn it into.
#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>

#include "dense.h"
#include "report.h"

/// Fills whatever must not be read, and the gaps between operands.
inline constexpr double kPoison = std::numeric_limits<double>::quiet_NaN();
/// Marks an expected value that the routine leaves unspecified.
inline constexpr double kAnything = std::numeric_limits<double>::infinity();

inline constexpr double kAlpha = -1.25;
inline constexpr double kBeta = 0.75;

class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed * 0x9e3779b97f4a7c15 + 1) {}

  /// Uniform on [-1, 1).
  double next() {
    state_ = state_ * 6364136223846793005 + 1442695040888963407;
    return double(state_ >> 11) * 0x1p-52 - 1;
  }

  Values values(size_t count) {
    Values result(count);
    for (double& value : result) value = next();
    return result;
  }

  /// What an output holds before it is scaled by `beta`.
  Values output(size_t count, double beta) { return beta == 0 ? Values(count, kPoison) : values(count); }

 private:
  uint64_t state_;
};

struct Problem {
  Values A = {};
  Values x = {};
  Values y = {};
};

struct Parameters {
  uint32_t m = 0;
  uint32_t n = 0;
  uint32_t k = 0;
  double beta = 0;
};

struct Case {
  std::string name;
  Parameters parameters;
  std::function<Problem(Random&)> draw;
  std::function<void(Problem&)> reference;
};

/// What the code under test is given.
template <class T>
struct Operands {
  uint32_t m, n, k;
  T alpha, beta;
  T* A;
  T* x;
  T* y;
};
