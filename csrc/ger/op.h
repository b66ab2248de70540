// Outer products, for derivative rules.
#pragma once

#include "binding/tensor.h"
#include "core/view.h"

namespace glass::binding {

// alpha * outer(x, y), summed over the batch down to `shape`, and 0 outside `keep`.
Tensor outer_to(SymIntArrayRef shape, const Tensor& x, const Tensor& y, const Scalar& alpha,
                Triangle keep = Triangle::Full);

}  // namespace glass::binding
