#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/product/product.h"

#include "binding/launch.h"
#include "ops/product/problem.h"
#include "ops/product/routing.h"

namespace glass::binding {
namespace {

void write_empty_sum(const Product& product) {
  const Tensor& out = *product.out.tensor;
  if (!product.C.is_present()) {
    out.zero_();
  } else {
    out.copy_(product.C.tensor->to(compute_type(out)).mul(product.beta));
  }
}

// out.T = B.T @ A.T
void transpose(Product& product) {
  std::swap(product.A, product.B);
  for (Matrices* matrices : {&product.A, &product.B, &product.C, &product.out}) {
    matrices->view = matrices->view.transposed();
  }
}

void set_inner_axis(Product& product, const Axis& axis) {
  product.A.view.cols = product.B.view.rows = axis.size;
  product.A.view.col_stride = axis.strides[Product::kA];
  product.B.view.row_stride = axis.strides[Product::kB];
}

bool has_vector_result(const Product& product) {
  return product.out.view.cols == 1 && product.keep == Triangle::Full;
}

// A sum of products is one product with a longer inner dimension, where the strides line up.
void fold_terms_into_inner_axis(Product& product, BatchAxes& batch) {
  for (int axis = 0; axis < batch.summed_rank();) {
    std::optional<Axis> merged = merge_axes(product.inner_axis(), batch[axis]);
    if (!merged) merged = merge_axes(batch[axis], product.inner_axis());
    const bool becomes_gemv = has_vector_result(product) && batch.summed_rank() == 1;
    if (merged && (merged->size <= kMaxMatmulExtent || becomes_gemv)) {
      set_inner_axis(product, *merged);
      batch.erase(axis);
    } else {
      ++axis;
    }
  }
}

void split_inner_axis_into_terms(Product& product, BatchAxes& batch) {
  batch.insert(0, product.inner_axis());
  set_inner_axis(product, {1, true, {1, 1}});
}

void launch_gemv(const Product& product, const BatchAxes& batch) {
  const auto& [A, B, C, out] = std::tie(product.A.view, product.B.view, product.C.view, product.out.view);
  GemvProblem problem{product.out.dtype(), {}, A, B, C, out, product.alpha, product.beta};
  launch(problem, product.out.device(), batch, {&problem.A, &problem.x, &problem.y, &problem.out});
}

void launch_ger(const Product& product, const BatchAxes& batch) {
  const auto& [A, B, C, out] = std::tie(product.A.view, product.B.view, product.C.view, product.out.view);
  GerProblem problem{product.out.dtype(), {},           C,           A, B.transposed(), out,
                     product.alpha,       product.beta, product.keep};
  launch(problem, product.out.device(), batch, {&problem.x, &problem.y, &problem.A, &problem.out});
}

void launch_matmul(const Product& product, const BatchAxes& batch) {
  const auto& [A, B, C, out] = std::tie(product.A.view, product.B.view, product.C.view, product.out.view);
  MatmulProblem problem{product.out.dtype(), {}, A, B, C, out, product.alpha, product.beta, product.keep};
  launch(problem, product.out.device(), batch, {&problem.A, &problem.B, &problem.C, &problem.out});
}

// The vectors along the innermost batch axis, which share A, become the rows of the left factor.
void launch_tall_product(const Product& product, BatchAxes batch) {
  const Axis vectors = batch[0];
  batch.erase(0);
  const auto stacked = [&](const Matrices& matrices, Product::Operand operand) {
    View view = matrices.view.transposed();
    view.rows = vectors.size;
    view.row_stride = vectors.strides[operand];
    return view;
  };
  MatmulProblem problem{product.out.dtype(),
                        {},
                        stacked(product.B, Product::kB),
                        product.A.view.transposed(),
                        stacked(product.C, Product::kC),
                        stacked(product.out, Product::kOut),
                        product.alpha,
                        product.beta};
  launch(problem, product.out.device(), batch, {&problem.B, &problem.A, &problem.C, &problem.out});
}

}  // namespace

void multiply(Product product) {
  if (product.beta == 0) product.C = {};
  if (!product.C.is_present()) product.beta = 0;
  if (product.A.tensor->numel() == 0 || product.B.tensor->numel() == 0) return write_empty_sum(product);

  const View& A = product.A.view;
  const View& B = product.B.view;
  const bool on_cuda = uses_cuda_backend(product.out.device());
  const int bytes = product.A.element_bytes;
  if (A.rows == 1 && B.cols > 1 && product.keep == Triangle::Full) transpose(product);
  BatchAxes batch({&product.A, &product.B, &product.C, &product.out}, product.summed);
  fold_terms_into_inner_axis(product, batch);

  if (batch.summed_rank() == 0) {
    if (has_vector_result(product)) {
      if (routing::multiplies_vectors_with_aten(A, batch.repeats(Product::kA), bytes, on_cuda)) {
        return multiply_with_aten(product, batch);
      }
      const int64_t vectors = batch.consecutive_repeats(Product::kA);
      if (routing::is_tall_product(A, vectors, on_cuda) &&
          !routing::beats_tall_product(A, vectors, batch.rank()))
        return launch_tall_product(product, batch);
      if (!routing::scales_vector_as_outer_product(A, product.C.is_present(), on_cuda))
        return launch_gemv(product, batch);
    }
    if (A.cols == 1) return launch_ger(product, batch);
  }
  if (routing::has_small_result(A, B)) {
    const int64_t results = product.out.tensor->numel() / (A.rows * B.cols);
    if (batch.summed_rank() == 0 && routing::stages_long_inner(A, B, results, bytes, on_cuda))
      return launch_matmul(product, batch);
    if (A.cols > kMaxMatmulExtent && !product.C.is_present() &&
        routing::splits_inner(A, B, results, bytes, on_cuda))
      split_inner_axis_into_terms(product, batch);
    if (A.cols <= kMaxMatmulExtent && batch.sums_in_one_launch()) return launch_matmul(product, batch);
  } else if (batch.summed_rank() == 0 && product.keep == Triangle::Full &&
             routing::slices_long_side(A, B, bytes, on_cuda)) {
    return launch_matmul(product, batch);
  }
  multiply_with_aten(product, batch);
}

}  // namespace glass::binding
