// A product as a small einsum. Each axis joins the batch, the rows, the columns or the sum of one bmm,
// according to which factors vary along it, so that a broadcast factor is never expanded.
#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <ATen/Context.h>
#include <ATen/TensorUtils.h>
#include <ATen/ops/bmm.h>

#include "binding/aten_call.h"
#include "binding/launch.h"
#include "ops/product/product.h"

namespace glass::binding {
namespace {

// Outermost first.
using Axes = c10::SmallVector<Axis, 4>;

// A batch that shares its left factor is one wide product only after its right factors and its results are
// copied. A BLAS is faster item by item, once an item fills its tiles.
bool repeats_shared_factor(const View& out, bool on_cuda) {
  constexpr int64_t kFewestColumnsOnCuda = 32, kFewestColumnsOnCpu = 16;
  if (on_cuda) return out.cols >= kFewestColumnsOnCuda;
  // A CPU's packs the factor again for each item, which a tall one needs more columns to repay.
  constexpr int64_t kMostRowsPerColumn = 32;
  return out.cols >= std::max(kFewestColumnsOnCpu, out.rows / kMostRowsPerColumn);
}

// cuBLAS splits a long sum among blocks when the result has too few tiles to fill the GPU, and PyTorch lets
// it add the parts in 16 bits. Such products ask for a float32 result, which is cheap because it is small.
constexpr int64_t kShortestSplitSum = 256;

bool cublas_may_split_sum(int64_t result_elements, int64_t inner_extent) {
  constexpr int64_t kLargestSplitResult = 1 << 22;
  return inner_extent >= kShortestSplitSum && result_elements <= kLargestSplitResult;
}

// cuBLAS's split of a 16-bit sum drops the last k % splits terms if k / splits is a multiple of its tile of
// 64 (seen in 13.1 on Hopper, from k = 2,561). That cannot happen to a multiple of this, in up to this many
// splits, and what is left over is too short to be split.
constexpr int64_t kSafeSumMultiple = kShortestSplitSum;

// PyTorch gives it float32 products once it may lower their precision, and copies a repeated factor for it.
bool cpu_may_use_onednn() {
  const auto precision =
      at::globalContext().float32Precision(at::Float32Backend::MKLDNN, at::Float32Op::MATMUL);
  return precision == at::Float32Precision::BF16 || precision == at::Float32Precision::TF32;
}

struct Roles {
  Roles(const Product& product, const BatchAxes& batch_axes) {
    const bool shares_A = batch_axes.rank() == 1 && batch_axes.summed_rank() == 0 &&
                          batch_axes[0].strides[Product::kA] == 0 && batch_axes[0].strides[Product::kB] != 0;
    const bool on_cuda = product.out.device().is_cuda();
    repeats_A =
        shares_A && repeats_shared_factor(product.out.view, on_cuda) && (on_cuda || !cpu_may_use_onednn());
    if (repeats_A) {
      batch.push_back(batch_axes[0]);
    } else {
      for (int axis = batch_axes.rank() - 1; axis >= 0; --axis) add(batch_axes[axis]);
    }
    for (const Axis& axis : {product.row_axis(), product.col_axis(), product.inner_axis()}) add(axis);
  }

  void add(const Axis& axis) {
    if (axis.size == 1) return;
    const bool in_A = axis.strides[Product::kA] != 0;
    const bool in_B = axis.strides[Product::kB] != 0;
    (axis.summed ? summed : in_A && in_B ? batch : in_A ? rows : in_B ? cols : repeated).push_back(axis);
  }

  bool has_column_major_result() const {
    return !rows.empty() && !cols.empty() &&
           rows.back().strides[Product::kOut] < cols.back().strides[Product::kOut];
  }

  Axes batch, rows, cols, summed;
  Axes repeated;   // neither factor varies along these
  bool repeats_A;  // for each of the batch, with a stride of 0
};

int64_t count(const Axes& axes) {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

// An operand with one dimension for each axis, of size 1 where it does not vary.
Tensor arrange(const Matrices& matrices, Product::Operand operand,
               std::initializer_list<const Axes*> groups) {
  c10::DimVector sizes, strides;
  for (const Axes* group : groups) {
    for (const Axis& axis : *group) {
      sizes.push_back(axis.strides[operand] == 0 ? 1 : axis.size);
      strides.push_back(axis.strides[operand]);
    }
  }
  return matrices.tensor->as_strided(sizes, strides);
}

// Whether cuBLAS can be asked for the float32 sum of this 16-bit type, under PyTorch's present settings.
bool cublas_sums_in_float32(const Matrices& A) {
  const at::Context& settings = at::globalContext();
  const bool is_half = A.dtype() == DType::Float16;
  const auto reduction = is_half ? settings.allowFP16ReductionCuBLAS() : settings.allowBF16ReductionCuBLAS();
  // Only some of PyTorch's paths can honour this one, and the others raise.
  if (reduction == at::CuBLASReductionOption::DisallowReducedPrecisionDisallowSplitK) return false;
  return is_half ? !settings.allowFP16AccumulationCuBLAS() : limits_of(A.device()).architecture >= 80;
}

// NoTF32Guard has no effect on cuBLASLt.
bool tf32_is_unavoidable() {
  at::Context& settings = at::globalContext();
  return settings.float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
             at::Float32Precision::TF32 &&
         settings.blasPreferredBackend() == at::BlasBackend::Cublaslt;
}

// The narrowest dtype in which ATen computes the product as accurately as we promise.
at::ScalarType choose_dtype(const Product& product) {
  const Tensor& A = *product.A.tensor;
  // The CPU's 16-bit products are slow on most processors, and need not sum in float32.
  if (!A.is_cuda()) return compute_type(A);
  // TF32 holds every 16-bit value exactly.
  if (product.A.element_bytes == 2) return cublas_sums_in_float32(product.A) ? A.scalar_type() : at::kFloat;
  return !product.allow_tf32 && tf32_is_unavoidable() ? at::kDouble : A.scalar_type();
}

// The arguments of the bmm.
struct Factors {
  Factors(const Product& product, const Roles& roles)
      : A(arrange(product.A, Product::kA, {&roles.batch, &roles.summed, &roles.rows})),
        B(arrange(product.B, Product::kB, {&roles.batch, &roles.summed, &roles.cols})),
        alpha(product.alpha) {
    // A factor that is the same for every term comes out of the sum.
    auto dim = static_cast<int64_t>(roles.batch.size());
    for (const Axis& axis : roles.summed) {
      if (A.size(dim) == 1 && B.size(dim) == 1) {
        alpha *= static_cast<double>(axis.size);
      } else if (A.size(dim) != B.size(dim)) {
        Tensor& varying = A.size(dim) == 1 ? B : A;
        varying = varying.sum(dim, /*keepdim=*/true, compute_type(varying));
      }
      ++dim;
    }
    A = A.reshape({roles.repeats_A ? 1 : count(roles.batch), -1, count(roles.rows)}).mT();
    B = B.reshape({count(roles.batch), -1, count(roles.cols)});

    const at::ScalarType dtype = choose_dtype(product);
    // A factor that was summed above is already wider, and must not be rounded.
    const at::ScalarType widest =
        c10::promoteTypes(dtype, c10::promoteTypes(A.scalar_type(), B.scalar_type()));
    A = A.to(widest);
    B = B.to(widest);
    if (roles.repeats_A) A = A.contiguous().expand({B.size(0), -1, -1});
  }

  bool is_16_bit() const { return A.scalar_type() != compute_type(A); }

  Tensor A, B;
  double alpha;
};

// In the layout of the result that it is rounded into. A few vectors are then its rows, where as columns
// they would be too short to align, and cuBLAS would take up to three times as long.
Tensor float32_product(const Tensor& A, const Tensor& B, bool column_major) {
  if (column_major) return float32_product(B.mT(), A.mT(), /*column_major=*/false).mT();
  const int64_t k = A.size(2), head = k - k % kSafeSumMultiple;
  if (head == 0 || head == k) return at::bmm(A, B, at::kFloat);
  return at::bmm(A.slice(2, 0, head), B.slice(1, 0, head), at::kFloat)
      .add_(at::bmm(A.slice(2, head), B.slice(1, head), at::kFloat));
}

}  // namespace

void multiply_with_aten(const Product& product, const BatchAxes& batch) {
  const AtenCall aten_call;
  std::optional<at::NoTF32Guard> no_tf32;
  if (!product.allow_tf32) no_tf32.emplace();

  const Roles roles(product, batch);
  const Factors factors(product, roles);
  const auto& [A, B, alpha] = factors;
  const std::initializer_list<const Axes*> result_axes{&roles.repeated, &roles.batch, &roles.rows,
                                                       &roles.cols};
  const Tensor out = arrange(product.out, Product::kOut, result_axes);
  const Tensor C = product.C.is_present() ? arrange(product.C, Product::kC, result_axes) : Tensor();

  const c10::DimVector shape{A.size(0), A.size(1), B.size(2)};
  // cuBLAS's 16-bit products with an addend are not the float32 sum rounded once.
  const bool rounds_twice =
      factors.is_16_bit() && (C.defined() || cublas_may_split_sum(out.numel(), A.size(2)));
  const bool rounds_once = A.scalar_type() == out.scalar_type() && !rounds_twice;
  if (rounds_once && roles.repeated.empty() && at::detail::computeStride(out.sizes(), out.strides(), shape)) {
    if (C.defined() && product.C.view.data != product.out.view.data) out.copy_(C);
    if (shape[0] == 1) {
      out.view(shape)[0].addmm_(A[0], B[0], product.beta, alpha);
    } else {
      out.view(shape).baddbmm_(A, B, product.beta, alpha);
    }
  } else {
    Tensor sum = factors.is_16_bit() ? float32_product(A, B, roles.has_column_major_result()) : at::bmm(A, B);
    sum = sum.view(out.sizes().slice(roles.repeated.size()));
    if (alpha != 1) sum.mul_(alpha);
    out.copy_(C.defined() ? sum.add(C.to(sum.scalar_type()), product.beta) : sum);
  }
  mask_in_place(*product.out.tensor, product.keep);
}

}  // namespace glass::binding
