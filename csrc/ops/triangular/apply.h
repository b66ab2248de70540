// Applies a triangular matrix or its inverse to real tensors, on our kernels or through ATen.
#pragma once

#include "binding/matrices.h"

namespace glass::binding {

// In both, a strict `part` has ones on its diagonal, and `out` is not empty and may be the other operand.

// Solves part(A) @ out = B.
void solve_triangle(const Matrices& A, Triangle part, Matrices B, Matrices out);

// out = part(A) @ x.
void multiply_triangle(const Matrices& A, Triangle part, const Matrices& x, const Matrices& out);

}  // namespace glass::binding
