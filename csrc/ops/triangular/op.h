// trsm, for derivative rules.
#pragma once

#include "binding/tensor.h"
#include "core/view.h"

namespace glass::binding {

// What op(tri(A)) means.
struct TriangleFlags {
  bool upper = false, transpose = false, unitriangular = false;

  // The part of A that is read, and where that lies in op(A).
  Triangle stored() const { return stored_triangle(upper, unitriangular); }
  Triangle applied() const { return stored_triangle(upper != transpose, unitriangular); }
  TriangleFlags transposed() const { return {upper, !transpose, unitriangular}; }
};

Tensor trsm(const Tensor& A, const Tensor& B, TriangleFlags flags, bool left);

}  // namespace glass::binding
