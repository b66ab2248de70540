// Which kernel computes a product, or that ATen does.
#pragma once

#include "ops/product/problem.h"

namespace glass {

Plan<ProductProblem> select(const ProductProblem& problem, const DeviceLimits& device);
Plan<GerGradientsProblem> select(const GerGradientsProblem& problem, const DeviceLimits& device);

// Our CUDA kernels beat cuBLAS on a tall matrix times a small one, or a small one times a wide one, up to
// this extent of the small one. Beyond it the product is bound by arithmetic, at which cuBLAS is better.
constexpr int largest_factor_of_long_side(int element_bytes) { return element_bytes == 2 ? 8 : 24; }

// cuBLAS gives each small result of a batch one block, so this many leave most of a GPU idle.
inline constexpr int64_t kFewResults = 64;

}  // namespace glass
