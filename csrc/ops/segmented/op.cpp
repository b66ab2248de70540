#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "binding/operator.h"
#include "binding/rules.h"
#include "ops/segmented/form.h"
#include "ops/segmented/samples.h"

namespace glass::binding {
namespace {

struct SegmentedArguments {
  const Tensor &A, &x, &y, &s, &s_scale;
  Index a_offsets, x_offsets, y_offsets, s_offsets;
  BlockLayout layout;
  bool transpose;
  double alpha;
  std::optional<double> beta;
  bool accumulate;

  SymDimVector result_shape() const {
    TORCH_CHECK(s.defined() == s_offsets.list.defined() && s.defined() == s_scale.defined(),
                "s, s_offsets and s_scale must be given all together or not at all");
    TORCH_CHECK(!(accumulate && beta),
                "beta is given, but with accumulate=True every segment adds to y; "
                "leave beta out, and scale y beforehand");
    const Operands operands{{"A", A, kVector},
                            {"x", x, kVector},
                            {"y", y, kVector},
                            {"s", s, kVector},
                            {"s_scale", s_scale, kVector}};
    const SymInt segments =
        count_segments(operands, {&a_offsets, &x_offsets, &y_offsets, &s_offsets}).value();
    operands.check_size("s_scale", -1, segments, "number", "segments");
    return operands.result_shape({y.sym_size(-1)});
  }

  void compute(const Tensor& result) const {
    if (accumulate) return accumulate_into(result, y, [this](const Tensor& sums) { update_runs(sums); });
    if (!result.is_same(y)) result.copy_(y);
    update_runs(result);
  }

  void update_runs(const Tensor& target) const {
    const int64_t segments = y_offsets.list.size(0);
    if (segments == 0) return;
    const auto runs = [](const Tensor& buffer, const Index& offsets, int64_t length) {
      if (!buffer.defined()) return Segments();
      return Segments::at_offsets(Matrices(buffer, kVector), offsets, BlockLayout::run(length));
    };
    const Segments blocks =
        Segments::at_offsets(Matrices(A, kVector), a_offsets, layout).transposed_if(transpose);
    const View& block = blocks.matrices.view;
    const Segments out = runs(target, y_offsets, block.rows);
    const Index in_order{"s_scale"};
    multiply_segments({out, Addressing::Offsets, segments, alpha, accumulate}, blocks,
                      runs(x, x_offsets, block.cols),
                      {out, beta.value_or(0), runs(s, s_offsets, block.rows), runs(s_scale, in_order, 1)});
  }
};

SegmentedArguments segmented_arguments(const Tensor& A, const Tensor& x, const Tensor& y,
                                       const Tensor& a_offsets, const Tensor& x_offsets,
                                       const Tensor& y_offsets, const OptionalTensor& s,
                                       const OptionalTensor& s_offsets, const OptionalTensor& s_scale,
                                       int64_t m, int64_t n, std::optional<int64_t> ld, bool row_major,
                                       bool transpose, const Scalar& alpha, const std::optional<Scalar>& beta,
                                       bool accumulate) {
  return {A,
          x,
          y,
          or_undefined(s),
          or_undefined(s_scale),
          {"a_offsets", a_offsets},
          {"x_offsets", x_offsets},
          {"y_offsets", y_offsets},
          {"s_offsets", or_undefined(s_offsets)},
          BlockLayout::checked(m, n, ld, row_major),
          transpose,
          real_number("alpha", alpha),
          beta ? std::optional(real_number("beta", *beta)) : std::nullopt,
          accumulate};
}

// The two kernels differ in their first three arguments only.
template <class... Rest>
struct SegmentedKernels {
  static Tensor functional(const Tensor& A, const Tensor& x, const Tensor& y, Rest... rest) {
    return compute_new(segmented_arguments(A, x, y, rest...), y);
  }

  static void in_place(const Tensor& y, const Tensor& A, const Tensor& x, Rest... rest) {
    compute_into(segmented_arguments(A, x, y, rest...), "y", y);
  }
};

template <class... Rest>
SegmentedKernels<Rest...> kernels_taking(SegmentedArguments (*)(const Tensor&, const Tensor&, const Tensor&,
                                                                Rest...)) {
  return {};
}

int64_t output_length(const Call& call) { return call.integer(call.flag("transpose") ? "n" : "m"); }

Form segmented_form(const Call& call) {
  const std::optional<int64_t> ld = call.has("ld") ? std::optional(call.integer("ld")) : std::nullopt;
  return {Addressing::Offsets,
          {"a_offsets", call.tensor("a_offsets")},
          {"x_offsets", call.tensor("x_offsets")},
          {"y_offsets", call.tensor("y_offsets")},
          call.number("alpha"),
          call.flag("transpose"),
          BlockLayout::checked(call.integer("m"), call.integer("n"), ld, call.flag("row_major"))};
}

// s_k . out_k * s_scale_k is the form again, with each output run as a matrix of one column.
Form scaled_add_form(const Call& call) {
  Form form{Addressing::Offsets,
            {"y_offsets", call.tensor("y_offsets")},
            {},
            {"s_offsets", call.tensor("s_offsets")}};
  form.layout = BlockLayout::run(output_length(call));
  return form;
}

// What the result keeps of y. That is its own adjoint, and the operator itself with matrices of no columns.
Tensor kept_part(const Call& call, const Tensor& y) {
  if (!y.defined() || call.flag("accumulate")) return y;
  static const Dispatched op("glass::gemv_segmented");
  const Tensor none;
  const Tensor empty = y.new_empty({0});
  const Tensor& offsets = call.tensor("y_offsets");
  return op(empty, empty, y, offsets, offsets, offsets, none, none, none, /*m=*/output_length(call),
            /*n=*/int64_t{0}, /*ld=*/std::nullopt, /*row_major=*/false, /*transpose=*/false, /*alpha=*/1.0,
            /*beta=*/call.has("beta") ? call.number("beta") : Scalar(0.0), /*accumulate=*/false);
}

void segmented_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  segmented_form(call).product_vjp(call, grad, gradients);
  if (gradients.wants("y")) {
    // Terms that autograd will sum are not rounded first.
    const bool is_summed = is_summed_to(call.shape("y"), grad, kVector);
    gradients["y"] = kept_part(call, is_summed && !call.flag("accumulate") ? widened(grad) : grad);
  }
  if (gradients.wants("s")) {
    gradients["s"] = scaled_add_form(call).adjoint({grad, call.tensor("s_scale"), {}}, call.shape("s"));
  }
  if (gradients.wants("s_scale")) {
    gradients["s_scale"] = scaled_add_form(call).adjoint({grad, {}, call.tensor("s")}, call.shape("s_scale"));
  }
}

Tensor segmented_jvp(const Call& call, const Derivatives& tangents) {
  const auto scaled_add = [&](const Tensor& s_scale, const Tensor& s) {
    if (!s_scale.defined() || !s.defined()) return Tensor();
    return scaled_add_form(call).adjoint({{}, s_scale, s}, call.result().sym_sizes());
  };
  Tensor tangent =
      add_tangents(kept_part(call, tangents["y"]), segmented_form(call).product_jvp(call, tangents));
  tangent = add_tangents(tangent, scaled_add(tangents["s_scale"], call.tensor("s")));
  return add_tangents(tangent, scaled_add(call.tensor("s_scale"), tangents["s"]));
}

int64_t join_segmented(Samples& samples) {
  const Call& call = samples.call;
  const int64_t x_length = call.integer(call.flag("transpose") ? "m" : "n"), y_length = output_length(call);
  SampleJoiner joiner(samples);
  joiner.input("A", -kVector, "a_offsets", segmented_form(call).layout.span().value());
  joiner.input("x", -kVector, "x_offsets", x_length);
  joiner.input("s", -kVector, "s_offsets", y_length);
  joiner.separate("s_scale", -kVector);
  joiner.separate("y", -kVector);
  joiner.output(-kVector, "y_offsets", y_length);
  return -kVector;
}

// Without an index list, segment k takes row k. If no list counts the segments, the rows do.
void check_rows(const char* name, const SymInt& rows, const Index& index, const SymInt& segments,
                bool has_list) {
  if (index.list.defined()) return;
  TORCH_SYM_CHECK(has_list ? rows.sym_ge(segments) : rows.sym_eq(segments), index.name, " is None, so ", name,
                  " must have a row for each of the ", segments, " segments, but has ", rows);
}

SymInt result_rows(const Tensor& y, const std::optional<SymInt>& out_rows, const Index& y_index,
                   const SymInt& segments) {
  if (out_rows) {
    TORCH_SYM_CHECK(out_rows->sym_ge(0), "out_rows is ", *out_rows, ", but may not be negative");
    if (y.defined()) {
      TORCH_SYM_CHECK(out_rows->sym_eq(y.sym_size(-2)), "out_rows is ", *out_rows, ", but y has shape ",
                      y.sym_sizes(), "; they must agree, so leave out_rows out");
    }
    return *out_rows;
  }
  if (y.defined()) return y.sym_size(-2);
  TORCH_CHECK(!y_index.list.defined(),
              "with y_index, one of y and out_rows is required: finding the largest "
              "index would mean waiting for the device");
  return segments;
}

Tensor indexed_kernel(const Tensor& A, const Tensor& x, const OptionalTensor& a_index,
                      const OptionalTensor& x_index, const OptionalTensor& y_index,
                      const OptionalTensor& optional_y, std::optional<SymInt> out_rows, const Scalar& alpha,
                      bool transpose) {
  const Tensor& y = or_undefined(optional_y);
  const Form form = Form::of(Addressing::Rows, or_undefined(a_index), or_undefined(x_index),
                             or_undefined(y_index), alpha, transpose);
  const Operands operands{{"A", A, kMatrixList}, {"x", x, kMatrix}, {"y", y, kMatrix}};
  const SymInt length = operands.check_gemv_sizes(transpose);

  const std::optional<SymInt> listed =
      count_segments(operands, {&form.a_index, &form.x_index, &form.y_index});
  const SymInt segments = listed.value_or(A.sym_size(-3));
  const SymInt rows = result_rows(y, out_rows, form.y_index, segments);
  check_rows("A", A.sym_size(-3), form.a_index, segments, listed.has_value());
  check_rows("x", x.sym_size(-2), form.x_index, segments, listed.has_value());
  check_rows(y.defined() ? "y" : "the result (out_rows)", rows, form.y_index, segments, listed.has_value());

  Tensor result = new_result(operands.result_shape({rows, length}), A);
  // A result with no rows is computed too, so that its indices are checked.
  if (!only_traces_shape(result)) form.compute({A, x, {}}, segments.expect_int(), y, result);
  return result;
}

void indexed_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  Form::of(call).product_vjp(call, grad, gradients);
  if (gradients.wants("y")) gradients["y"] = grad;
}

Tensor indexed_jvp(const Call& call, const Derivatives& tangents) {
  return add_tangents(tangents["y"], Form::of(call).product_jvp(call, tangents));
}

int64_t join_indexed(Samples& samples) {
  SampleJoiner joiner(samples);
  joiner.input("A", -kMatrixList, "a_index");
  joiner.input("x", -kMatrix, "x_index");
  joiner.separate("y", -kMatrix);
  samples["out_rows"] = joiner.output(-kMatrix, "y_index");
  return -kMatrix;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(glass, library) {
  const std::string segments =
      "Tensor a_offsets, Tensor x_offsets, Tensor y_offsets, Tensor? s=None, Tensor? s_offsets=None, "
      "Tensor? s_scale=None, *, int m, int n, int? ld=None, bool row_major=False, bool transpose=False, "
      "Scalar alpha=1, Scalar? beta=None, bool accumulate=False";
  using Kernels = decltype(kernels_taking(segmented_arguments));
  Operator(library, ("gemv_segmented(Tensor A, Tensor x, Tensor y, " + segments + ") -> Tensor").c_str(),
           Kernels::functional)
      .operand("A", kVector, /*gradient_reads=*/{"x"})
      .operand("x", kVector, /*gradient_reads=*/{"A"})
      .operand("y", kVector)
      .operand("s", kVector, /*gradient_reads=*/{"s_scale"})
      .operand("s_scale", kVector, /*gradient_reads=*/{"s"})
      .index_lists({"a_offsets", "x_offsets", "y_offsets", "s_offsets"}, join_segmented)
      .derivatives(segmented_vjp, segmented_jvp)
      .autocast(Autocast::LowerPrecision)
      .in_place(("gemv_segmented_(Tensor(a!) y, Tensor A, Tensor x, " + segments + ") -> Tensor(a!)").c_str(),
                Kernels::in_place, /*may_overlap_target=*/{"x"});

  Operator(
      library,
      "gemv_indexed(Tensor A, Tensor x, Tensor? a_index=None, Tensor? x_index=None, Tensor? y_index=None, "
      "Tensor? y=None, *, SymInt? out_rows=None, Scalar alpha=1, bool transpose=False) -> Tensor",
      indexed_kernel)
      .operand("A", kMatrixList, /*gradient_reads=*/{"x"})
      .operand("x", kMatrix, /*gradient_reads=*/{"A"})
      .operand("y", kMatrix)
      .index_lists({"a_index", "x_index", "y_index"}, join_indexed)
      .derivatives(indexed_vjp, indexed_jvp)
      .autocast(Autocast::LowerPrecision);
}

}  // namespace glass::binding
