// Which kernel does a task of the spectral family, or that ATen does.
#pragma once

#include "ops/spectral/problem.h"

namespace glass {

Plan<SpectralProblem> select(const SpectralProblem& problem, const DeviceLimits& device);

}  // namespace glass
