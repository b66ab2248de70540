// Reads the `info` of a factorisation, for the operators that raise when one fails.
#pragma once

#include <optional>
#include <string>

#include "binding/tensor.h"

namespace glass::binding {

struct Failure {
  std::string item;  // "A", "batch item 3 of A" or "batch item [1, 0] of A"
  int32_t info;
};

// It waits for the GPU. Empty if all of `info`, which is contiguous, is 0, or if it has no values.
std::optional<Failure> first_failure(const Tensor& info);

}  // namespace glass::binding
