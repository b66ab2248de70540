#include "reroute/policy.h"

#include <algorithm>
#include <atomic>

#include "matmul/routing.h"

namespace glass::reroute {
namespace {

struct Row {
  Kind kind;
  int64_t largest_in_float32, largest_in_float64, largest_in_16_bits;
  int64_t least_count;

  int64_t largest_size(DType dtype) const {
    if (size_of(dtype) == 2) return largest_in_16_bits;
    return dtype == DType::Float32 ? largest_in_float32 : largest_in_float64;
  }
};

// A shape is rerouted if any row allows it. On CUDA no count is too small, because our operators also cost
// the host less than PyTorch's.
// clang-format off
constexpr Row kOnCuda[] = {
    // kind                  float32       float64       16 bits       least count
    {Kind::MatrixVector,     64 * 256,     64 * 256,     64 * 256,     1},
    {Kind::MatrixProduct,    36 * 36 * 36, 36 * 36 * 36, 36 * 36 * 36, 1},
    {Kind::TallProduct,      16 * 16,      16 * 16,      8 * 8,        1},
    {Kind::FewLongProducts,  32 * 32,      24 * 24,      8 * 8,        1},
    {Kind::ManyLongProducts, 16 * 16,      8 * 8,        8 * 8,        1},
    {Kind::TriangularSolve,  64,           64,           0,            1},
    {Kind::CholeskySolve,    64,           64,           0,            1},
    {Kind::Factorisation,    64,           64,           0,            1},
};

constexpr Row kOnCpu[] = {
    {Kind::MatrixVector,     64 * 64,      64 * 64,      64 * 64,      512},
    {Kind::MatrixProduct,    8 * 8 * 8,    8 * 8 * 8,    8 * 8 * 8,    512},
    {Kind::TriangularSolve,  64,           64,           0,            128},
    {Kind::CholeskySolve,    64,           64,           0,            128},
    {Kind::Factorisation,    32,           32,           0,            512},
};
// clang-format on

std::atomic<bool> table_is_ignored = false;

template <size_t kRows>
int64_t least_count_in(const Row (&table)[kRows], const Shape& shape, DType dtype) {
  int64_t least = kNever;
  for (const Row& row : table) {
    if (row.kind == shape.kind && shape.size <= row.largest_size(dtype))
      least = std::min(least, row.least_count);
  }
  return least;
}

struct Words {
  const char *problem, *counted;
};

Words words_for(Kind kind) {
  constexpr Words kByKind[] = {
      {"triangular solve", "right-hand sides"},
      {"Cholesky solve", "right-hand sides"},
      {"factorisation", "matrices"},
      {"matrix-vector product", "matrices"},
      {"matrix product", "matrices"},
      {"tall or wide product", "rows or columns"},
      {"product with a long inner dimension", "terms"},
      {"product with a long inner dimension", "terms"},
      {"product", "matrices"},
  };
  return kByKind[static_cast<int>(kind)];
}

}  // namespace

Shape product_shape(int64_t items, int64_t m, int64_t k, int64_t n) {
  const auto [shorter, longer] = std::minmax(m, n);
  if (longer > kMaxMatmulExtent) {
    if (std::max(k, shorter) > kMaxMatmulExtent) return {Kind::LargeProduct, 0, items};
    return {Kind::TallProduct, k * shorter, items * longer};
  }
  if (k > routing::kLongestStagedInner)
    return {items <= routing::kFewResults ? Kind::FewLongProducts : Kind::ManyLongProducts, m * n, items * k};
  return {shorter == 1 ? Kind::MatrixVector : Kind::MatrixProduct, m * k * n, items};
}

int64_t least_count(const Shape& shape, DType dtype, bool on_cuda) {
  if (table_is_ignored.load(std::memory_order_relaxed)) return 1;
  return on_cuda ? least_count_in(kOnCuda, shape, dtype) : least_count_in(kOnCpu, shape, dtype);
}

std::string describe_shortfall(const Shape& shape, int64_t least) {
  const auto [problem, counted] = words_for(shape.kind);
  const std::string what = std::string(problem) + " of this size";
  if (least == kNever) return "glass is no faster at a " + what + ", in this dtype, on this device";
  return "the batch is too small: a " + what + " needs " + std::to_string(least) + " " + counted +
         ", and this has " + std::to_string(shape.count);
}

void ignore_table(bool ignored) { table_is_ignored = ignored; }

}  // namespace glass::reroute
