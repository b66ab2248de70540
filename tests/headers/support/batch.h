// Several problems of one case in one buffer, with poison around every operand, and what it must become.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "case.h"
#include "report.h"

struct Layout {
  uint32_t A, x, y, length;
};

template <class T>
class Batch {
 public:
  Batch(const Case& test, uint32_t problems) {
    for (uint32_t seed = 0; seed < problems; ++seed) {
      Random random(seed);
      Problem problem = test.draw(random);
      for (Values* operand : {&problem.A, &problem.x, &problem.y}) {
        for (double& value : *operand) value = T(value);
      }
      layout = append(problem, memory);
      test.reference(problem);
      append(problem, expected_);
    }
  }

  /// Checks inputs and gaps as well as outputs, which catches stray writes.
  void verify(const std::string& what) const {
    for (size_t i = 0; i < memory.size(); ++i) {
      if (matches(memory[i], expected_[i])) continue;
      report.expect(
          false, what + format(": problem %zu, element %zu (A at %u, x at %u, y at %u) is %.17g, not %.17g",
                               i / layout.length, i % layout.length, layout.A, layout.x, layout.y,
                               double(memory[i]), expected_[i]));
      return;
    }
    report.expect(true, what);
  }

  Layout layout{};
  std::vector<T> memory;

 private:
  static constexpr uint32_t kGap = 3;
  static constexpr double kTolerance = 128 * std::numeric_limits<T>::epsilon();

  static bool matches(double actual, double expected) {
    if (std::isnan(expected)) return std::isnan(actual);
    return expected == kAnything || std::abs(actual - expected) <= kTolerance * (1 + std::abs(expected));
  }

  template <class Element>
  static Layout append(const Problem& problem, std::vector<Element>& buffer) {
    const size_t start = buffer.size();
    const auto place = [&](const Values& operand) {
      buffer.insert(buffer.end(), kGap, Element(kPoison));
      const uint32_t offset = uint32_t(buffer.size() - start);
      buffer.insert(buffer.end(), operand.begin(), operand.end());
      return offset;
    };
    return {place(problem.A), place(problem.x), place(problem.y), place({})};
  }

  Values expected_;
};
