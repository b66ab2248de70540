#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/segmented/form.h"

#include "binding/operator.h"
#include "binding/rules.h"
#include "ops/segmented/samples.h"

namespace glass::binding {
namespace {

enum class Slot { A, x, y };

Slot missing(const FormOperands& operands) {
  return !operands.A.defined() ? Slot::A : !operands.x.defined() ? Slot::x : Slot::y;
}

int core_rank(const Form& form, Slot slot) {
  if (form.addressing == Addressing::Offsets) return kVector;
  return slot == Slot::A ? kMatrixList : kMatrix;
}

const Index& index_of(const Form& form, Slot slot) {
  return slot == Slot::A ? form.a_index : slot == Slot::x ? form.x_index : form.y_index;
}

// Whether x_k or y_k has one element for each row of A_k, rather than for each column.
bool runs_along_rows(const Form& form, Slot slot) { return (slot == Slot::y) != form.transpose; }

// What one segment takes of a flat buffer.
BlockLayout block_of(const Form& form, Slot slot) {
  if (slot == Slot::A) return form.layout;
  return BlockLayout::run(runs_along_rows(form, slot) ? form.layout.m : form.layout.n);
}

Segments segments_of(const Form& form, Slot slot, const Tensor& tensor) {
  const Index& index = index_of(form, slot);
  if (form.addressing == Addressing::Rows) return Segments::in_rows(tensor, core_rank(form, slot), index);
  return Segments::at_offsets(Matrices(tensor, kVector), index, block_of(form, slot));
}

// The two operands that are given, in the order A, x, y.
struct Given {
  explicit Given(const FormOperands& operands)
      : first_slot(operands.A.defined() ? Slot::A : Slot::x),
        second_slot(operands.y.defined() ? Slot::y : Slot::x),
        first(operands.A.defined() ? operands.A : operands.x),
        second(operands.y.defined() ? operands.y : operands.x) {}

  Slot first_slot, second_slot;
  const Tensor &first, &second;
};

void launch_adjoint(const Form& form, const FormOperands& operands, const Destination& destination,
                    const Addends& addends) {
  const Given given(operands);
  const Segments first = segments_of(form, given.first_slot, given.first);
  const Segments second = segments_of(form, given.second_slot, given.second);
  if (given.first_slot == Slot::A) {
    multiply_segments(destination, first.transposed_if(runs_along_rows(form, given.second_slot)), second,
                      addends);
  } else {
    outer_segments(destination, form.transpose ? first : second, form.transpose ? second : first);
  }
}

// The dimensions of one row of the result, under Addressing::Rows.
SymDimVector row_shape(const Form& form, const FormOperands& operands, const Operands& checked) {
  const auto& [A, x, y] = operands;
  if (!A.defined()) return {(form.transpose ? x : y).sym_size(-1), (form.transpose ? y : x).sym_size(-1)};
  checked.check_gemv_sizes(form.transpose);
  return {A.sym_size(runs_along_rows(form, missing(operands)) ? -2 : -1)};
}

// `extent` is the result's first core dimension: its length, or its number of rows.
Tensor adjoint_kernel(const Form& form, const FormOperands& operands, const SymInt& extent,
                      SummedDims summed) {
  const auto& [A, x, y] = operands;
  TORCH_CHECK(A.defined() + x.defined() + y.defined() == 2, "exactly two of A, x and y must be given");
  const Operands checked{{"A", A, core_rank(form, Slot::A)},
                         {"x", x, core_rank(form, Slot::x)},
                         {"y", y, core_rank(form, Slot::y)}};
  const Given given(operands);
  const SymInt segments = count_segments(checked, {&form.a_index, &form.x_index, &form.y_index})
                              .value_or(given.first.sym_size(-core_rank(form, given.first_slot)));

  SymDimVector core{extent};
  if (form.addressing == Addressing::Rows) core.append(row_shape(form, operands, checked));
  Tensor result = new_result(checked.result_shape(core, summed), given.first);
  if (has_elements(result)) form.compute(operands, segments.expect_int(), {}, result, summed);
  return result;
}

Tensor indexed_adjoint_kernel(const OptionalTensor& A, const OptionalTensor& x, const OptionalTensor& y,
                              const OptionalTensor& a_index, const OptionalTensor& x_index,
                              const OptionalTensor& y_index, SymInt extent, int64_t summed,
                              const Scalar& alpha, bool transpose) {
  const Form form = Form::of(Addressing::Rows, or_undefined(a_index), or_undefined(x_index),
                             or_undefined(y_index), alpha, transpose);
  return adjoint_kernel(form, {or_undefined(A), or_undefined(x), or_undefined(y)}, extent,
                        SummedDims(summed));
}

Tensor segmented_adjoint_kernel(const OptionalTensor& A, const OptionalTensor& x, const OptionalTensor& y,
                                const Tensor& a_index, const OptionalTensor& x_index, const Tensor& y_index,
                                SymInt extent, int64_t summed, const Scalar& alpha, bool transpose, int64_t m,
                                int64_t n, int64_t ld, bool row_major) {
  const Form form = Form::of(Addressing::Offsets, a_index, or_undefined(x_index), y_index, alpha, transpose,
                             BlockLayout::checked(m, n, ld, row_major));
  return adjoint_kernel(form, {or_undefined(A), or_undefined(x), or_undefined(y)}, extent,
                        SummedDims(summed));
}

void adjoint_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) {
  const Form form = Form::of(call);
  for (const std::string_view target : {"A", "x", "y"}) {
    if (!gradients.wants(target)) continue;
    // `grad` takes the place of the operand that the call left out.
    const auto operand = [&](std::string_view name) {
      return name == target ? Tensor() : call.has(name) ? call.tensor(name) : grad;
    };
    gradients[target] = form.adjoint({operand("A"), operand("x"), operand("y")}, call.shape(target));
  }
}

Tensor adjoint_jvp(const Call& call, const Derivatives& tangents) {
  const Form form = Form::of(call);
  Tensor tangent;
  for (const std::string_view varied : {"A", "x", "y"}) {
    if (!tangents[varied].defined()) continue;
    const auto operand = [&](std::string_view name) {
      return name == varied ? tangents[name] : call.tensor(name);
    };
    tangent = add_tangents(
        tangent, form.adjoint({operand("A"), operand("x"), operand("y")}, call.result().sym_sizes()));
  }
  return tangent;
}

int64_t join_adjoints(Samples& samples) {
  const Call call = samples.call;
  const Form form = Form::of(call);
  SampleJoiner joiner(samples);
  int64_t result_dim = 0;
  for (const auto& [slot, name] : {std::pair(Slot::A, "A"), {Slot::x, "x"}, {Slot::y, "y"}}) {
    const int64_t dim = -core_rank(form, slot);
    const int64_t span = form.addressing == Addressing::Rows ? 1 : block_of(form, slot).span().value();
    if (call.has(name)) {
      joiner.input(name, dim, index_of(form, slot).name, span);
    } else {
      samples["extent"] = joiner.output(dim, index_of(form, slot).name, span);
      result_dim = dim;
    }
  }
  return result_dim;
}

void declare_adjoint(Operator op, int matrix_rank, int vector_rank) {
  op.operand("A", matrix_rank, /*gradient_reads=*/{"x", "y"})
      .operand("x", vector_rank, /*gradient_reads=*/{"A", "y"})
      .operand("y", vector_rank, /*gradient_reads=*/{"A", "x"})
      .index_lists({"a_index", "x_index", "y_index"}, join_adjoints)
      .derivatives(adjoint_vjp, adjoint_jvp);
}

}  // namespace

Form Form::of(Addressing addressing, const Tensor& a_index, const Tensor& x_index, const Tensor& y_index,
              const Scalar& alpha, bool transpose, const BlockLayout& layout) {
  real_number("alpha", alpha);
  return {addressing, {"a_index", a_index}, {"x_index", x_index}, {"y_index", y_index}, alpha, transpose,
          layout};
}

Form Form::of(const Call& call) {
  Form form = Form::of(Addressing::Rows, call.tensor("a_index"), call.tensor("x_index"),
                       call.tensor("y_index"), call.number("alpha"), call.flag("transpose"));
  if (call.has("ld")) {
    form.addressing = Addressing::Offsets;
    form.layout = {call.integer("m"), call.integer("n"), call.integer("ld"), call.flag("row_major")};
  }
  return form;
}

Tensor Form::adjoint(const FormOperands& operands, SymIntArrayRef shape) const {
  const Given given(operands);
  const int rank = core_rank(*this, missing(operands));
  const SymInt& extent = shape[shape.size() - rank];
  const int64_t summed =
      dims_to_sum(batch_shape(shape, rank),
                  batch_shape(given.first.sym_sizes(), core_rank(*this, given.first_slot)),
                  batch_shape(given.second.sym_sizes(), core_rank(*this, given.second_slot)))
          .bits();
  const auto call = [&](const Dispatched& op, auto... block_layout) {
    return view_as_shape(op(operands.A, operands.x, operands.y, a_index.list, x_index.list, y_index.list,
                            extent, summed, alpha, transpose, block_layout...),
                         shape);
  };
  static const Dispatched by_rows("glass::_indexed_adjoint");
  static const Dispatched by_offsets("glass::_segmented_adjoint");
  if (addressing == Addressing::Rows) return call(by_rows);
  return call(by_offsets, layout.m, layout.n, layout.ld, layout.row_major);
}

void Form::compute(const FormOperands& operands, int64_t segments, const Tensor& start, const Tensor& result,
                   SummedDims summed) const {
  const Slot slot = missing(operands);
  const bool one_row_each = !index_of(*this, slot).list.defined() &&
                            result.size(-core_rank(*this, slot)) == segments && summed.empty();
  if (one_row_each) {
    if (segments == 0) return;
    const Addends addends{start.defined() ? segments_of(*this, slot, start) : Segments(), /*beta=*/1};
    return launch_adjoint(
        *this, operands,
        {segments_of(*this, slot, result), addressing, segments, alpha.toDouble(), /*accumulate=*/false},
        addends);
  }
  const auto add_to = [&](const Tensor& sums, bool unset) {
    launch_adjoint(*this, operands,
                   {segments_of(*this, slot, sums), addressing, segments, alpha.toDouble(),
                    /*accumulate=*/true, summed, unset},
                   {});
  };
  if (slot == Slot::A && segments > 0 && !start.defined() && result.scalar_type() == compute_type(result))
    return add_to(result, /*unset=*/true);
  accumulate_into(result, start, [&](const Tensor& sums) {
    if (segments > 0) add_to(sums, /*unset=*/false);
  });
}

void Form::product_vjp(const Call& call, const Tensor& grad, Derivatives& gradients) const {
  if (gradients.wants("A")) gradients["A"] = adjoint({{}, call.tensor("x"), grad}, call.shape("A"));
  if (gradients.wants("x")) gradients["x"] = adjoint({call.tensor("A"), {}, grad}, call.shape("x"));
}

Tensor Form::product_jvp(const Call& call, const Derivatives& tangents) const {
  const auto product = [&](const Tensor& A, const Tensor& x) {
    return A.defined() && x.defined() ? adjoint({A, x, {}}, call.result().sym_sizes()) : Tensor();
  };
  return add_tangents(product(tangents["A"], call.tensor("x")), product(call.tensor("A"), tangents["x"]));
}

std::optional<SymInt> count_segments(const Operands& operands, std::initializer_list<const Index*> indices) {
  const Index* first = nullptr;
  for (const Index* index : indices) {
    if (!index->list.defined()) continue;
    operands.check_index_list(index->name, index->list);
    if (first == nullptr) first = index;
    TORCH_SYM_CHECK(index->list.sym_size(0).sym_eq(first->list.sym_size(0)), index->name, " has length ",
                    index->list.sym_size(0), ", but ", first->name, " has length ", first->list.sym_size(0),
                    "; each must have one entry for each segment");
  }
  return first == nullptr ? std::nullopt : std::optional(first->list.sym_size(0));
}

TORCH_LIBRARY_FRAGMENT(glass, library) {
  declare_adjoint({library,
                   "_indexed_adjoint(Tensor? A, Tensor? x, Tensor? y, Tensor? a_index, Tensor? x_index, "
                   "Tensor? y_index, *, SymInt extent, int summed, Scalar alpha, bool transpose) -> Tensor",
                   indexed_adjoint_kernel},
                  kMatrixList, kMatrix);
  declare_adjoint(
      {library,
       "_segmented_adjoint(Tensor? A, Tensor? x, Tensor? y, Tensor a_index, Tensor? x_index, "
       "Tensor y_index, *, SymInt extent, int summed, Scalar alpha, bool transpose, int m, int n, "
       "int ld, bool row_major) -> Tensor",
       segmented_adjoint_kernel},
      kVector, kVector);
}

}  // namespace glass::binding
