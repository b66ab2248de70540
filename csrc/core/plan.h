// What a family's select(problem, device) answers. It is the only decision about a call: the backends run the
// kernels that it names, and choose nothing but their launch sizes.
#pragma once

#include <vector>

#include "core/backend.h"
#include "core/view.h"

namespace glass {

// A problem, or a slice of one, and the kernel that is to solve it.
template <class Problem>
struct Step : Problem {
  typename Problem::Kernel kernel;
};

template <class Problem>
struct Plan {
  using Kernel = typename Problem::Kernel;

  const char* reason = "";
  std::vector<Step<Problem>> steps;
  // Set in place of any steps, if the whole call is left to ATen or to other operators.
  const char* handed_to = nullptr;

  static Plan run(const Problem& problem, Kernel kernel, const char* reason) {
    return {reason, {{problem, kernel}}};
  }
  static Plan hand_to(const char* other, const char* reason) { return {reason, {}, other}; }
};

// For a problem that has one kernel on each backend.
enum class OnlyKernel : uint8_t { Own };

inline constexpr const char* kAten = "ATen";
inline constexpr const char* kOtherOperators = "other operators";

template <class Problem>
inline constexpr bool kHasCpuBackend = true;

// How many items of the batch read each of this operand's matrices.
inline int64_t sharing_items(const View& view, const Batch& batch) {
  int64_t items = 1;
  for (int dim = 0; dim < batch.rank; ++dim) {
    if (view.batch_strides.of[dim] == 0) items *= batch.sizes[dim].value();
  }
  return items;
}

// The same along the innermost batch dimension alone.
inline int64_t consecutive_sharing_items(const View& view, const Batch& batch) {
  return view.batch_strides.of[0] == 0 ? batch.sizes[0].value() : 1;
}

}  // namespace glass
