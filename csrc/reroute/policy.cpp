#include "reroute/policy.h"

#include <algorithm>
#include <atomic>

#include "matmul/problem.h"

namespace glass::reroute {
namespace {

struct Row {
  Kind kind;
  int64_t largest_size, least_count;
  bool takes_16_bits;
};

// A shape is rerouted if any row allows it.
constexpr Row kOnCuda[] = {
    {Kind::MatrixVector, 64, 1, true},     {Kind::MatrixProduct, 64, 1, true},
    {Kind::TallProduct, 32, 1, true},      {Kind::LongProduct, 32, 1, true},
    {Kind::TriangularSolve, 64, 1, false}, {Kind::CholeskySolve, 64, 1, false},
    {Kind::Factorisation, 64, 1, false},
};

constexpr Row kOnCpu[] = {
    {Kind::MatrixVector, 64, 512, true},     {Kind::MatrixProduct, 8, 512, true},
    {Kind::TriangularSolve, 64, 128, false}, {Kind::CholeskySolve, 64, 128, false},
    {Kind::Factorisation, 32, 512, false},
};

std::atomic<bool> table_is_ignored = false;

template <size_t kRows>
int64_t least_count_in(const Row (&table)[kRows], const Shape& shape, DType dtype) {
  int64_t least = kNever;
  for (const Row& row : table) {
    if (row.kind == shape.kind && shape.size <= row.largest_size && (row.takes_16_bits || size_of(dtype) > 2))
      least = std::min(least, row.least_count);
  }
  return least;
}

struct Words {
  const char *problem, *counted;
};

Words words_for(Kind kind) {
  constexpr Words kByKind[] = {
      {"matrix-vector product", "matrices"},
      {"matrix product", "matrices"},
      {"tall or wide product", "rows or columns"},
      {"product with a long inner dimension", "terms"},
      {"triangular solve", "right-hand sides"},
      {"Cholesky solve", "right-hand sides"},
      {"factorisation", "matrices"},
  };
  return kByKind[static_cast<int>(kind)];
}

}  // namespace

Shape product_shape(int64_t items, int64_t m, int64_t k, int64_t n) {
  const auto [shorter, longer] = std::minmax(m, n);
  if (k > kMaxMatmulExtent && k >= longer) return {Kind::LongProduct, longer, items * k};
  if (longer > kMaxMatmulExtent) return {Kind::TallProduct, std::max(k, shorter), items * longer};
  return {shorter == 1 ? Kind::MatrixVector : Kind::MatrixProduct, std::max(k, longer), items};
}

int64_t least_count(const Shape& shape, DType dtype, bool on_cuda) {
  if (table_is_ignored.load(std::memory_order_relaxed)) return 1;
  return on_cuda ? least_count_in(kOnCuda, shape, dtype) : least_count_in(kOnCpu, shape, dtype);
}

std::string describe_shortfall(const Shape& shape, int64_t least) {
  const auto [problem, counted] = words_for(shape.kind);
  const std::string what = std::string(problem) + " of size " + std::to_string(shape.size);
  if (least == kNever) return "glass is no faster at a " + what + " in this dtype on this device";
  return "the batch is too small: a " + what + " needs " + std::to_string(least) + " " + counted +
         ", and this has " + std::to_string(shape.count);
}

void ignore_table(bool ignored) { table_is_ignored = ignored; }

}  // namespace glass::reroute
