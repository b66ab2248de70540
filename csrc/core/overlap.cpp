#include "core/overlap.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace glass {
namespace {

// A few milliseconds. Slices, steps and permutations of one tensor are settled in a handful of tries.
constexpr int64_t kMaxTries = 1 << 18;

// Up to `count` steps of `stride`.
struct Steps {
  int64_t stride, count;
};

// Decides whether a distance is a sum of steps: a bounded linear Diophantine equation.
class StepSearch {
 public:
  explicit StepSearch(std::vector<Steps> steps) {
    std::sort(steps.begin(), steps.end(), [](Steps a, Steps b) { return a.stride < b.stride; });
    for (const Steps& next : steps) {
      if (next.stride == 0 || next.count == 0) continue;
      if (!steps_.empty() && fills_gaps(steps_.back(), next)) {
        steps_.back().count += next.count * (next.stride / steps_.back().stride);
        reach_.back() += next.count * next.stride;
      } else {
        steps_.push_back(next);
        reach_.push_back(reach_.back() + next.count * next.stride);
      }
    }
  }

  bool may_reach(int64_t distance) { return may_reach(distance, steps_.size()); }

 private:
  static bool fills_gaps(Steps small, Steps large) {
    return large.stride % small.stride == 0 && large.stride / small.stride <= small.count + 1;
  }

  // Uses only the `kinds` shortest kinds of step.
  bool may_reach(int64_t distance, size_t kinds) {
    if (distance < 0 || distance > reach_[kinds]) return false;
    if (distance == 0 || ++tries_ > kMaxTries) return true;

    // The longer steps move by multiples of their common divisor; the shorter ones must cover the rest.
    int64_t divisor = 0;
    for (size_t kind = kinds; kind-- > 0;) {
      divisor = std::gcd(divisor, steps_[kind].stride);
      if (distance % divisor > reach_[kind]) return false;
    }

    const Steps longest = steps_[kinds - 1];
    for (int64_t taken = std::min(longest.count, distance / longest.stride); taken >= 0; --taken) {
      const int64_t rest = distance - taken * longest.stride;
      if (rest > reach_[kinds - 1]) break;
      if (may_reach(rest, kinds - 1)) return true;
    }
    return false;
  }

  std::vector<Steps> steps_;       // shortest first
  std::vector<int64_t> reach_{0};  // reach_[i] is how far the i shortest kinds go together
  int64_t tries_ = 0;
};

bool is_empty(const Footprint& footprint) {
  return std::count(footprint.sizes, footprint.sizes + footprint.rank, 0) > 0;
}

int64_t last_byte(const Footprint& footprint) {
  int64_t elements = 1;
  for (int64_t dim = 0; dim < footprint.rank; ++dim) {
    elements += (footprint.sizes[dim] - 1) * footprint.strides[dim];
  }
  return footprint.address + elements * footprint.element_bytes - 1;
}

}  // namespace

bool overlaps(const Footprint& a, const Footprint& b) {
  if (is_empty(a) || is_empty(b) || last_byte(a) < b.address || last_byte(b) < a.address) return false;

  // They meet if steps forward from a's first byte and back from b's last add up to the distance between.
  std::vector<Steps> steps;
  for (const Footprint* footprint : {&a, &b}) {
    steps.push_back({1, footprint->element_bytes - 1});
    for (int64_t dim = 0; dim < footprint->rank; ++dim) {
      const int64_t count = footprint->sizes[dim] - 1;
      if (count > 0) steps.push_back({footprint->strides[dim] * footprint->element_bytes, count});
    }
  }
  return StepSearch(std::move(steps)).may_reach(last_byte(b) - a.address);
}

bool overlaps_itself(const Footprint& footprint) {
  if (is_empty(footprint)) return false;

  // Two indices of one element first differ in some dimension. That takes one step forward or more, and
  // each later dimension takes any number of steps either way, counted here from as far back as it can go.
  for (int64_t first = 0; first < footprint.rank; ++first) {
    if (footprint.sizes[first] == 1) continue;
    int64_t distance = -footprint.strides[first];
    for (int64_t dim = first + 1; dim < footprint.rank; ++dim) {
      distance += (footprint.sizes[dim] - 1) * footprint.strides[dim];
    }
    if (distance < 0) continue;

    std::vector<Steps> steps{{footprint.strides[first], footprint.sizes[first] - 2}};
    for (int64_t dim = first + 1; dim < footprint.rank; ++dim) {
      steps.push_back({footprint.strides[dim], 2 * (footprint.sizes[dim] - 1)});
    }
    if (StepSearch(std::move(steps)).may_reach(distance)) return true;
  }
  return false;
}

}  // namespace glass
