#include "reroute/policy.h"

#include <algorithm>
#include <atomic>

#include "ops/product/select.h"
#include "ops/spectral/problem.h"

namespace glass::reroute {
namespace {

struct Row {
  Kind kind;
  int largest_in_float32, largest_in_float64, largest_in_16_bits;
  int64_t least_items;

  int64_t largest_size(DType dtype) const {
    if (size_of(dtype) == 2) return largest_in_16_bits;
    return dtype == DType::Float32 ? largest_in_float32 : largest_in_float64;
  }
};

constexpr int kTallFactor = largest_factor_of_long_side(sizeof(float));
constexpr int kTallFactorIn16Bits = largest_factor_of_long_side(2);

// On CUDA no batch is too small, because our operators also cost the host less than PyTorch's.
// clang-format off
constexpr Row kOnCuda[] = {
    // kind                  float32       float64       16 bits              least items
    {Kind::MatrixVector,     64,           64,           64,                  1},
    {Kind::MatrixProduct,    36 * 36 * 36, 36 * 36 * 36, 36 * 36 * 36,        1},
    {Kind::TallMatrixVector, 64,           64,           64,                  1},
    {Kind::TallProduct,      kTallFactor,  kTallFactor,  kTallFactorIn16Bits, 1},
    {Kind::FewLongProducts,  32 * 32,      16 * 16,      8 * 8,               1},
    {Kind::ManyLongProducts, 16 * 16,      6 * 6,        8 * 8,               1},
    {Kind::Solve,            64,           64,           0,                   1},
    {Kind::WideSolve,        64,           64,           0,                   1},
    {Kind::Factorisation,    64,           64,           0,                   1},
    {Kind::Lu,               32,           32,           0,                   1},
    {Kind::Jacobi,           32,           32,           0,                   1},
    {Kind::Qr,               32,           32,           0,                   1},
};

constexpr Row kOnCpu[] = {
    {Kind::MatrixVector,     64,           64,           64,                  512},
    {Kind::MatrixProduct,    8 * 8 * 8,    8 * 8 * 8,    8 * 8 * 8,           512},
    {Kind::Solve,            64,           64,           0,                   32},
    {Kind::Factorisation,    64,           64,           0,                   128},
    {Kind::Lu,               16,           16,           0,                   32},
    {Kind::Jacobi,           32,           16,           0,                   32},
    {Kind::Qr,               32,           32,           0,                   32},
};
// clang-format on

std::atomic<bool> table_is_ignored = false;

template <size_t kRows>
int64_t least_items_in(const Row (&table)[kRows], const Shape& shape, DType dtype) {
  for (const Row& row : table) {
    if (row.kind == shape.kind && shape.size <= row.largest_size(dtype)) return row.least_items;
  }
  return kNever;
}

// The shorter side, or the longer if that is too long for our kernels.
int64_t spectral_size(int64_t m, int64_t n) {
  const auto [shorter, longer] = std::minmax(m, n);
  return longer > kMaxSpectralLongSide ? longer : shorter;
}

}  // namespace

Shape product_shape(int64_t items, int64_t m, int64_t k, int64_t n) {
  const auto [shorter, longer] = std::minmax(m, n);
  if (longer > kMaxMatmulExtent) {
    if (std::max(k, shorter) > kMaxMatmulExtent) return {Kind::LargeProduct, longer, items};
    return {shorter == 1 ? Kind::TallMatrixVector : Kind::TallProduct, std::max(k, shorter), items};
  }
  if (k > kMaxMatmulExtent)
    return {items <= kFewResults ? Kind::FewLongProducts : Kind::ManyLongProducts, m * n, items};
  if (shorter == 1) return {Kind::MatrixVector, std::max(k, longer), items};
  return {Kind::MatrixProduct, m * k * n, items};
}

Shape solve_shape(int64_t items, int64_t order, int64_t columns) {
  return {columns > kMaxMatmulExtent ? Kind::WideSolve : Kind::Solve, order, items};
}

Shape factorisation_shape(int64_t items, int64_t order) { return {Kind::Factorisation, order, items}; }

Shape lu_shape(int64_t items, int64_t order) { return {Kind::Lu, order, items}; }

Shape jacobi_shape(int64_t items, int64_t m, int64_t n) { return {Kind::Jacobi, spectral_size(m, n), items}; }

Shape qr_shape(int64_t items, int64_t m, int64_t n) { return {Kind::Qr, spectral_size(m, n), items}; }

int64_t least_items(const Shape& shape, DType dtype, bool on_cuda) {
  if (table_is_ignored.load(std::memory_order_relaxed)) return 1;
  return on_cuda ? least_items_in(kOnCuda, shape, dtype) : least_items_in(kOnCpu, shape, dtype);
}

std::string describe_shortfall(const Shape& shape, int64_t least) {
  if (least == kNever) return "glass is no faster at these sizes, in this dtype and on this device";
  return "a batch of " + std::to_string(shape.items) + " is too small: these sizes need " +
         std::to_string(least);
}

void ignore_table(bool ignored) { table_is_ignored = ignored; }

}  // namespace glass::reroute
