#pragma once

#include "binding/matrices.h"

namespace glass::binding {

// Copies matrices of any layout, at the memory's speed. `out` is contiguous, and of the same dtype.
void copy_to_contiguous(const Matrices& in, const Matrices& out);

}  // namespace glass::binding
