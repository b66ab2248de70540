// What other operators use of the Cholesky family. L is a lower factor.
#pragma once

#include "binding/tensor.h"

namespace glass::binding {

Tensor cholesky_solve(const Tensor& B, const Tensor& L);

// tril(M) @ tril(L).mT plus its transpose: the tangent of L @ L.mT, if M is that of L.
Tensor symmetric_product(const Tensor& M, const Tensor& L);

}  // namespace glass::binding
