// Solves with a triangular matrix, on our kernels or through ATen.
#pragma once

#include "binding/matrices.h"

namespace glass::binding {

// Solves part(A) @ out = B. A strict `part` has ones on its diagonal. `out` is not empty, and may be `B`.
void solve_triangle(const Matrices& A, Triangle part, const Matrices& B, const Matrices& out);

}  // namespace glass::binding
