// Which of PyTorch's calls are rerouted: those on which our operators were measured to be faster, by
// `python -m benchmarks.rewrites rerouting`. Eager code and the torch.compile backend both ask here.
#pragma once

#include <cstdint>
#include <string>

#include "core/dtype.h"

namespace glass::reroute {

enum class Kind : uint8_t {
  TriangularSolve,
  CholeskySolve,
  Factorisation,
  MatrixVector,     // small matrices times vectors, on either side
  MatrixProduct,    // small matrices times small matrices
  TallProduct,      // many rows times a small matrix, or a small matrix times many columns
  FewLongProducts,  // small results with a long inner dimension, too few of them to fill a GPU
  ManyLongProducts,
  LargeProduct,
};

// A call, reduced to what decides its speed.
struct Shape {
  Kind kind;
  int64_t size;   // a solver's order, or the product of the extents that this kind of product keeps small
  int64_t count;  // the matrices; or the rows, terms or right-hand sides of all of them together
};

// `items` products of m x k by k x n.
Shape product_shape(int64_t items, int64_t m, int64_t k, int64_t n);

inline constexpr int64_t kNever = INT64_MAX;

// The least `count` from which a problem of this kind and size is rerouted, or kNever.
int64_t least_count(const Shape& shape, DType dtype, bool on_cuda);

// For the log, why a shape is not rerouted, given its least_count.
std::string describe_shortfall(const Shape& shape, int64_t least);

// Reroutes every shape, so that the table can be measured and small inputs tested.
void ignore_table(bool ignored);

}  // namespace glass::reroute
