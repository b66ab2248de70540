// Which of PyTorch's calls are rerouted: those on which our operators were measured to be faster, by
// `python -m benchmarks.rewrites rerouting`. Eager code and the torch.compile backend both ask here.
#pragma once

#include <cstdint>
#include <string>

#include "core/view.h"

namespace glass::reroute {

enum class Kind : uint8_t {
  MatrixVector,      // small matrices times vectors, on either side
  MatrixProduct,     // small matrices times small matrices
  TallMatrixVector,  // many short rows times a vector, or a vector times many short columns
  TallProduct,       // the same with a small matrix for the vector
  FewLongProducts,   // small results with a long inner dimension, too few of them to fill a GPU
  ManyLongProducts,
  LargeProduct,
  Solve,      // with a triangle or a Cholesky factor
  WideSolve,  // the same for many right-hand sides
  Factorisation,
  Lu,      // a general solve, inverse, determinant or LU factorisation
  Jacobi,  // eigenvalues or singular values
  Qr,
};

// A call, reduced to what decides its speed.
struct Shape {
  Kind kind;
  int64_t size;  // a measure of one item, which the functions below define for each kind
  int64_t items;
};

// Products of m x k by k x n.
Shape product_shape(int64_t items, int64_t m, int64_t k, int64_t n);
Shape solve_shape(int64_t items, int64_t order, int64_t columns);
Shape factorisation_shape(int64_t items, int64_t order);
Shape lu_shape(int64_t items, int64_t order);
Shape jacobi_shape(int64_t items, int64_t m, int64_t n);
Shape qr_shape(int64_t items, int64_t m, int64_t n);

inline constexpr int64_t kNever = INT64_MAX;

// The least number of items from which a problem of this kind and size is rerouted, or kNever.
int64_t least_items(const Shape& shape, DType dtype, bool on_cuda);

// For the log, why a shape is not rerouted, given its least_items.
std::string describe_shortfall(const Shape& shape, int64_t least);

// Reroutes every shape, so that the table can be measured and small inputs tested.
void ignore_table(bool ignored);

}  // namespace glass::reroute
