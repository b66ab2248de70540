// A value that has a dimension of steps becomes what it is at one step. Any loop that needs it then computes
// it, and it is stored only if it is an output or is read at another step.
#include <algorithm>
#include <cmath>

#include "fusion/passes.h"
#include "fusion/step_dims.h"
#include "fusion/terms.h"

namespace glass::fusion {
namespace {

// With Kahan's compensation, so that a million steps are no less accurate than a few.
Value sum_over_steps(const Value& term, const Length& length) {
  const Value total = carry(zeros(term.shape())), excess = carry(zeros(term.shape()));
  const Value corrected = term - excess, next = total + corrected, error = (next - total) - corrected;
  const Value next_excess = call("detach", {where(less(pointwise("abs", {error}), HUGE_VAL), error, 0)})[0];
  return {Scan{length, Scan::kAnyOrder, {total, excess}, {next, next_excess}}.node()};
}

Value max_over_steps(const Value& term, const Length& length) {
  const Value most = carry(broadcast(number(-HUGE_VAL), term.shape()));
  return call("detach",
              {{Scan{length, Scan::kAnyOrder, {most}, {pointwise("maximum", {most, term})}}.node()}})[0];
}

Value at_first_step(const Value& value) {
  if (!value.node->in_loop) return value;
  return {Scan{{-1, 1}, Scan::kAnyOrder, {carry(zeros(value.shape()))}, {value}}.node()};
}

Value shifted(const Value& value, const Length& length, const Shift& shift) {
  return shift.is_none() || !value.node->in_loop ? value : step(sequence_of(value, length), shift);
}

class StepFinder {
 public:
  StepFinder(const Program& draft, bool allows_long_products)
      : allows_long_products_(allows_long_products), dims_(draft) {
    program_.computed_in = draft.computed_in;
    for (const Operand& input : draft.inputs) {
      ValueType type = input.value.type();
      const int dim = dims_.dim_of(input.value);
      if (dim >= 0) type = {without(type.shape, dim), dims_.length_of(input.value)};
      const Value value = program_.add_input(with_steps_axis(input, variable(type)));
      rewrite_.replace(input.value, dim >= 0 ? step(value) : value);
    }
    for (const NodeRef& node : draft.nodes()) {
      if (!node->in_loop && !node->is("input")) lower(node);
    }
    for (const Operand& output : draft.outputs) {
      const Value value = rewrite_(output.value);
      const bool has_steps = dims_.dim_of(output.value) >= 0;
      program_.outputs.push_back(
          with_steps_axis(output, has_steps ? sequence_of(value, dims_.length_of(output.value)) : value));
    }
  }

  const Program& program() const { return program_; }

 private:
  Operand with_steps_axis(const Operand& operand, const Value& value) const {
    const int dim = dims_.dim_of(operand.value);
    return {value, operand.stored, operand.batch_axis,
            dim < 0 ? -1 : dim + (operand.has_batch() && operand.batch_axis <= dim)};
  }

  void lower(const NodeRef& node) {
    const Values results = lowered(node);
    rewrite_.replace(node, results);
    const auto check = [&](bool holds, const auto&... why) {
      if (!holds) throw DraftError(node, concat(why..., has_unrolled_ ? kUnrollingHint : ""));
    };
    for (const Value& value : results) {
      check(value.size() <= kMostTracedElements, "a value has ", value.size(), " elements, but at most ",
            kMostTracedElements, " can be fused");
      if (!value.is("matmul") || allows_long_products_) continue;
      for (const int64_t extent : CoreSizes(*value.node).extents)
        check(extent <= kMostOrder, "a matrix has an extent of ", extent, ", but at most ", kMostOrder,
              " can be fused");
    }
    operations_ += is_operation(*node);
    check(operations_ <= kMostTracedOperations, "the function has more than ", kMostTracedOperations,
          " operations");
  }

  Values lowered(const NodeRef& node) {
    if (node->is("scan")) {
      const std::optional<Length> length = dims_.length_of_scan(node);
      return length ? as_loop(Scan::of(*node), *length) : unrolled(Scan::of(*node));
    }
    if (node->operands.empty()) return results_of(node);
    const Value &x = node->operands[0], result{node};
    const bool is_along_last = dims_.dim_of(x) == x.rank() - 1 && x.rank() > 0;
    if (node->is("extent")) {
      if (!is_along_last) return {number(static_cast<double>(x.extent(-1)))};
      return call("length", {}, {{dims_.length_of(x).symbol, dims_.length_of(x).offset}});
    }
    if (node->is("stack")) return {dims_.dim_of(result) == 0 ? step(rewrite_(x)) : rewrite_(x)};
    if (node->is("view")) return {lower_view(result)};
    if (node->is("embed") && dims_.dim_of(x) >= 0) return {lower_embed(result)};
    if (node->is("matmul")) return {lower_matmul(result)};
    if (node->is("sum") && is_along_last) return {sum_over_steps(rewrite_(x), dims_.length_of(x))};
    if (node->is("max") && is_along_last) return {max_over_steps(rewrite_(x), dims_.length_of(x))};
    return rewrite_.rebuilt(node);
  }

  // One index counts from the nearer end, which is most likely to mean the same for other numbers of steps.
  Shift shift_of(const WindowAxis& axis, const Value& source) const {
    const bool is_late = 2 * axis.first >= source.extent(dims_.dim_of(source));
    if (axis.dim < 0 ? is_late : axis.backwards) return {true, dims_.length(source, axis.first)};
    return {false, {-1, axis.first}};
  }

  Value lower_view(const Value& result) {
    const Value& source = result.node->operands[0];
    Window window = window_of(*result.node);
    Value value = rewrite_(source);
    if (const int dim = dims_.dim_of(source); dim >= 0) {
      const WindowAxis axis = WindowAxis::of(window, source.shape(), dim).value();
      value = shifted(value, dims_.length_of(source), shift_of(axis, source));
      if (axis.dim >= 0) return view(value, axis.rest);
      value = at_first_step(value);
      window = axis.rest;
    }
    // Any steps that the result has are a broadcast.
    const int dim = dims_.dim_of(result);
    return view(value, dim < 0
                           ? window
                           : Window{without(window.shape, dim), without(window.strides, dim), window.offset});
  }

  Value lower_embed(const Value& result) {
    const Value &base = result.node->operands[0], &part = result.node->operands[1];
    const WindowAxis axis = WindowAxis::of(window_of(*result.node), base.shape(), dims_.dim_of(base)).value();
    const Length length = axis.dim < 0 ? Length{-1, 1} : dims_.length_of(part);
    const Shift shift = shift_of(axis, base).inverse();
    const bool fills = length == dims_.length_of(base);
    Value placed = shifted(rewrite_(part), length, shift);
    // Computed beyond its own steps, a part could put NaN into the gradients of its operands.
    if (!fills && placed.node->in_loop && !viewed(placed).is("step"))
      placed = step(sequence_of(placed, length));
    Value written = embed(rewrite_(base), placed, axis.rest);
    if (fills) return written;
    return where(step(sequence_of(number(1), length), shift), written, rewrite_(base));
  }

  // Steps that are rows or columns of a factor become one row or column.
  Value lower_matmul(const Value& result) {
    const Value &A = result.node->operands[0], &B = result.node->operands[1];
    const auto as_factor = [&](const Value& factor) {
      const int dim = dims_.dim_of(factor);
      return dim < factor.rank() - 2 ? rewrite_(factor) : unsqueeze(rewrite_(factor), dim);
    };
    const Value at_step = times(as_factor(A), as_factor(B));
    if (dims_.dim_of(A) == A.rank() - 1) return sum_over_steps(at_step, dims_.length_of(A));
    const int dim = dims_.dim_of(result);
    return dim < result.rank() - 2 ? at_step : reshape(at_step, without(at_step.shape(), dim));
  }

  Values as_loop(const Scan& scan, const Length& length) {
    for (const NodeRef& node : scan.body()) {
      if (node->is("row")) {
        rewrite_.replace({node}, rewrite_(node->operands[0]));
      } else if (node->in_loop) {
        lower(node);
      }
    }
    return results_of(
        Scan{length, scan.direction, rewrite_(scan.carries), rewrite_(scan.nexts), rewrite_(scan.ys)}.node());
  }

  Values unrolled(const Scan& scan) {
    has_unrolled_ = true;
    const int64_t steps = scan.length.offset;
    const Nodes body = scan.body();
    Values carries, stacks;
    for (const Value& carry : scan.carries) carries.push_back(rewrite_(carry.node->operands[0]));
    for (const Value& y : scan.ys) stacks.push_back(zeros(joined({steps}, y.shape())));
    for (int64_t count = 0; count < steps; ++count) {
      const int64_t t = scan.direction == Scan::kBackwards ? steps - 1 - count : count;
      const auto row_of = [&](const Shape& shape) {
        Window row = Window::dense(without(shape, 0));
        row.offset = t * product(row.shape);
        return row;
      };
      for (size_t i = 0; i < carries.size(); ++i) rewrite_.replace(scan.carries[i], carries[i]);
      for (const NodeRef& node : body) {
        if (node->is("row")) {
          rewrite_.replace({node}, view(rewrite_(node->operands[0]), row_of(node->operands[0].shape())));
        } else if (node->in_loop && !node->is("carry")) {
          lower(node);
        }
      }
      carries = rewrite_(scan.nexts);
      for (size_t i = 0; i < stacks.size(); ++i)
        stacks[i] = embed(stacks[i], rewrite_(scan.ys[i]), row_of(stacks[i].shape()));
      if (++operations_ > kMostTracedOperations) break;
    }
    carries.insert(carries.end(), stacks.begin(), stacks.end());
    return carries;
  }

  static constexpr const char* kUnrollingHint =
      ". A scan was unrolled, because its steps are also reshaped, strided, factored or indexed inside a "
      "step";

  const bool allows_long_products_;
  StepDims dims_;
  Rewrite rewrite_;
  Program program_;
  int operations_ = 0;
  bool has_unrolled_ = false;
};

}  // namespace

Program find_steps(const Program& draft, bool allows_long_products) {
  return StepFinder(draft, allows_long_products).program();
}

}  // namespace glass::fusion
