// Which kernel does a task of the LU family, or that ATen or other operators do.
#pragma once

#include "ops/lu/problem.h"

namespace glass {

Plan<LuProblem> select(const LuProblem& problem, const DeviceLimits& device);

}  // namespace glass
