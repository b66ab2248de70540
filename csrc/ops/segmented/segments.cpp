#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/segmented/segments.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <c10/util/safe_numerics.h>

#include "binding/launch.h"
#include "ops/segmented/select.h"

namespace glass::binding {
namespace {

// Fills in what both problems have. Returns the tensor that `order` points into.
Tensor describe_output(SegmentedProblem& problem, const Destination& destination, bool prefers_sorted) {
  const Segments& out = destination.out;
  problem.segments = destination.segments;
  problem.addressing = destination.addressing;
  problem.alpha = destination.alpha;
  problem.accumulate = destination.accumulate;
  problem.out = to_view(out);
  if (problem.out.view.data != nullptr && out.limit > 0)
    problem.out.view.data = mutable_address_of(*out.matrices.tensor);
  if (!destination.accumulate || !uses_cuda_backend(out.matrices.device())) return {};

  problem.deterministic = at::globalContext().deterministicAlgorithms();
  if (!out.index->list.defined() || !(problem.deterministic || prefers_sorted)) return {};
  Tensor order = std::get<1>(out.index->list.sort(/*stable=*/std::optional(true), /*dim=*/0)).contiguous();
  problem.order = static_cast<const int64_t*>(address_of(order));
  return order;
}

bool is_empty(const Segments& segments) {
  return segments.matrices.view.rows == 0 || segments.matrices.view.cols == 0;
}

// The dense matrices that one item of a contiguous result can be cut into, or 0 if there is no such cut.
int64_t dense_matrices(const Destination& destination, int64_t elements_per_matrix) {
  const Segments& out = destination.out;
  if (destination.addressing == Addressing::Rows) return out.limit;
  const int64_t length = out.matrices.tensor->size(-1);
  const bool dense = length - out.limit + 1 == elements_per_matrix;
  return dense && length % elements_per_matrix == 0 ? length / elements_per_matrix : 0;
}

}  // namespace

SegmentedView to_view(const Segments& segments) {
  if (!segments.matrices.is_present()) return {};
  SegmentedView result{segments.matrices.view, {}, segments.step, segments.limit, segments.index->name};
  if (const Tensor& list = segments.index->list; list.defined()) {
    result.index = {address_of(list), list.stride(0), list.scalar_type() == at::kLong};
  }
  if (result.view.rows == 0 || result.view.cols == 0) {
    result.view.data = nullptr;
  } else if (segments.limit == 0) {
    // A tensor with no rows has no memory, yet is not absent: its indices must be checked. None is valid, so
    // this address is never used.
    result.view.data = const_cast<void*>(result.index.data);
  }
  return result;
}

BlockLayout BlockLayout::checked(int64_t m, int64_t n, std::optional<int64_t> ld, bool row_major) {
  TORCH_CHECK(m >= 0 && n >= 0, "m is ", m, " and n is ", n, ", but neither may be negative");
  const int64_t leading = row_major ? n : m;
  const BlockLayout layout{m, n, ld.value_or(leading), row_major};
  TORCH_CHECK(layout.ld >= leading, "ld is ", layout.ld, ", but must be at least ", row_major ? "n" : "m",
              " = ", leading, " for a ", row_major ? "row" : "column", "-major matrix");
  TORCH_CHECK(layout.span(), "m = ", m, ", n = ", n, " and ld = ", layout.ld,
              " describe a matrix larger than any buffer");
  return layout;
}

std::optional<int64_t> BlockLayout::span() const {
  if (m == 0 || n == 0) return 0;
  int64_t span = 0;
  if (c10::mul_overflows((row_major ? m : n) - 1, ld, &span)) return {};
  const int64_t leading = row_major ? n : m;
  return span <= INT64_MAX - leading ? std::optional(span + leading) : std::nullopt;
}

void check_span(const char* offsets, int64_t span, const SymInt& length) {
  TORCH_SYM_CHECK(length.sym_ge(span), offsets, " index a buffer of length ", length,
                  ", but one segment spans ", span,
                  " elements of it; check m, n and ld, and that the buffer is flat: (*, length)");
}

Segments Segments::at_offsets(const Matrices& buffer, const Index& offsets, const BlockLayout& layout) {
  const int64_t length = buffer.view.rows;
  const int64_t step = buffer.view.row_stride;
  const int64_t span = layout.span().value();
  check_span(offsets.name, span, length);

  Segments segments{buffer, &offsets, step, length - span + 1};
  // `ld` exceeds the span only if it is never stepped over, and then it could overflow.
  const int64_t outer_stride = std::min(layout.ld, span) * step;
  View& view = segments.matrices.view;
  view.rows = layout.m;
  view.cols = layout.n;
  view.row_stride = layout.row_major ? outer_stride : step;
  view.col_stride = layout.row_major ? step : outer_stride;
  return segments;
}

Segments Segments::in_rows(const Tensor& tensor, int core_rank, const Index& index) {
  if (!tensor.defined()) return {};
  Segments segments{Matrices(tensor, core_rank - 1), &index, tensor.stride(-core_rank),
                    tensor.size(-core_rank)};
  --segments.matrices.batch_rank;
  return segments;
}

Segments Segments::transposed_if(bool transpose) const {
  return {matrices.transposed_if(transpose), index, step, limit};
}

void multiply_segments(const Destination& destination, const Segments& A, const Segments& x,
                       const Addends& addends) {
  if (is_empty(destination.out)) return;
  const Segments y = addends.beta == 0 ? Segments() : addends.y;
  SegmentedGemvProblem problem;
  const Tensor order = describe_output(problem, destination, /*prefers_sorted=*/false);
  problem.dtype = x.matrices.dtype();
  problem.A = to_view(A);
  problem.x = to_view(x);
  problem.y = to_view(y);
  problem.s = to_view(addends.s);
  problem.s_scale = to_view(addends.s_scale);
  problem.beta = y.matrices.is_present() ? addends.beta : 0;

  const BatchAxes batch({&A.matrices, &x.matrices, &y.matrices, &addends.s.matrices,
                         &addends.s_scale.matrices, &destination.out.matrices},
                        destination.summed);
  launch(problem, x.matrices.device(), batch,
         {&problem.A.view, &problem.x.view, &problem.y.view, &problem.s.view, &problem.s_scale.view,
          &problem.out.view});
}

void outer_segments(const Destination& destination, const Segments& x, const Segments& y) {
  const Segments& out = destination.out;
  const Tensor& result = *out.matrices.tensor;
  if (is_empty(out)) {
    if (destination.unset) result.zero_();
    return;
  }
  const int64_t elements = out.matrices.view.rows * out.matrices.view.cols;
  const int64_t matrices =
      destination.addressing == Addressing::Rows ? out.limit : ceil_div(out.limit, elements);
  SegmentedGerProblem problem;
  const Tensor order =
      describe_output(problem, destination, sorts_outer_products(destination.segments, matrices, elements));
  problem.dtype = x.matrices.dtype();
  problem.x = to_view(x);
  problem.y = to_view(y);
  if (destination.unset) {
    const bool has_first_writers = uses_cuda_backend(result.device()) && !problem.deterministic &&
                                   problem.order == nullptr && destination.summed.empty() &&
                                   uses_first_writers(destination.segments, result.numel(), elements);
    problem.unset_matrices = has_first_writers ? dense_matrices(destination, elements) : 0;
    if (problem.unset_matrices == 0) result.zero_();
  }

  const BatchAxes batch({&x.matrices, &y.matrices, &out.matrices}, destination.summed);
  launch(problem, x.matrices.device(), batch, {&problem.x.view, &problem.y.view, &problem.out.view});
}

void accumulate_into(const Tensor& out, const Tensor& start, c10::function_ref<void(const Tensor&)> add) {
  const at::ScalarType dtype = compute_type(out);
  const Tensor sums = out.scalar_type() == dtype ? out : at::empty(out.sizes(), out.options().dtype(dtype));
  if (!start.defined()) {
    sums.zero_();
  } else if (!start.is_same(sums)) {
    sums.copy_(start);
  }
  add(sums);
  if (!sums.is_same(out)) out.copy_(sums);
}

}  // namespace glass::binding
