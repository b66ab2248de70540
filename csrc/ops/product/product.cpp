#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/product/product.h"

#include "binding/launch.h"
#include "ops/product/select.h"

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

void multiply_masked_copy(const Product& product) {
  const Tensor dense = masked(product.A.distinct(), product.part);
  if (is_strict(product.part)) dense.diagonal(0, -2, -1).fill_(1);
  const Tensor& x = *product.B.tensor;
  const Tensor source = x.is_same(*product.out.tensor) ? x.clone() : x;
  multiply({Matrices(dense, kMatrix), Matrices(source, kVector), {}, product.out});
}

}  // namespace

void multiply(Product product) {
  if (product.beta == 0) product.C = {};
  if (!product.C.is_present()) product.beta = 0;
  if (product.A.tensor->numel() == 0 || product.B.tensor->numel() == 0) return write_empty_sum(product);

  if (product.A.view.rows == 1 && product.B.view.cols > 1 && product.keep == Triangle::Full)
    transpose(product);
  BatchAxes batch({&product.A, &product.B, &product.C, &product.out}, product.summed);
  fold_terms_into_inner_axis(product, batch);

  ProductProblem problem{product.out.dtype(),
                         {},
                         product.A.view,
                         product.B.view,
                         product.C.view,
                         product.out.view,
                         product.alpha,
                         product.beta,
                         product.keep,
                         product.part,
                         batch.sums_in_one_launch()};
  launch(problem, product.out.device(), batch, {&problem.A, &problem.B, &problem.C, &problem.out}, [&] {
    product.part == Triangle::Full ? multiply_with_aten(product, batch) : multiply_masked_copy(product);
  });
}

}  // namespace glass::binding
