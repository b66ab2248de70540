#include "fusion/terms.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace glass::fusion {
namespace {

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape both = a.size() > b.size() ? a : b;
  const Shape& shorter = a.size() > b.size() ? b : a;
  std::transform(shorter.rbegin(), shorter.rend(), both.rbegin(), both.rbegin(),
                 [](int64_t x, int64_t y) { return std::max(x, y); });
  return both;
}

int from_start(int dim, int rank) { return dim < 0 ? dim + rank : dim; }

Attributes attributes_of(const Window& window) { return {window.shape, window.strides, {window.offset}}; }

}  // namespace

Values folded(const NodeRef& node) {
  const Value simpler = node->primitive->fold != nullptr ? node->primitive->fold(*node) : Value();
  return simpler ? Values{simpler} : results_of(node);
}

Values call(std::string_view primitive, Values operands, Attributes attributes) {
  return folded(make_node(primitive_named(primitive), std::move(operands), std::move(attributes)));
}

Value variable(const ValueType& type) {
  return call("input", {},
              {type.shape, type.steps ? Shape{type.steps->symbol, type.steps->offset} : Shape{}})[0];
}

Value number(double value) { return {make_node(primitive_named("constant"), {}, {{}}, {value})}; }

Value zeros(const Shape& shape) { return broadcast(number(0), shape); }

Value or_zeros(const Value& value, const Value& like) { return value ? value : zeros(like.shape()); }

std::optional<double> uniform_number(const Value& value) {
  const std::vector<double>& numbers = viewed(value).node->numbers;
  return numbers.size() == 1 ? std::optional(numbers[0]) : std::nullopt;
}

Value band(int64_t rows, int64_t columns, int64_t lowest, int64_t highest) {
  return call("band", {}, {{rows, columns, lowest, highest}})[0];
}

Window window_of(const Node& node) { return {node.attributes[0], node.attributes[1], node.attributes[2][0]}; }

Value view(const Value& x, const Window& window) { return call("view", {x}, attributes_of(window))[0]; }

Value embed(const Value& base, const Value& part, const Window& window) {
  return call("embed", {base, part}, attributes_of(window))[0];
}

Value unview(const Value& x, const Window& window, const Shape& source) {
  for (int dim = window.rank() - 1; dim >= 0; --dim) {
    if (window.strides[dim] == 0 || window.shape[dim] == 1)
      return unview(sum(x, dim), {without(window.shape, dim), without(window.strides, dim), window.offset},
                    source);
  }
  // Put x in the order of the source, so that all windows onto the same elements come out equal.
  std::vector<int> order(window.rank());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](int a, int b) { return std::abs(window.strides[a]) > std::abs(window.strides[b]); });
  const Shape strides = Window::dense(window.shape).strides;
  Window ordered, place{{}, {}, window.lowest()};
  for (const int dim : order) {
    ordered.shape.push_back(window.shape[dim]);
    ordered.strides.push_back(window.strides[dim] < 0 ? -strides[dim] : strides[dim]);
    place.strides.push_back(std::abs(window.strides[dim]));
  }
  ordered.offset = -ordered.lowest();
  place.shape = ordered.shape;
  place = place.collapsed();
  if (x.size() == product(source)) return reshape(view(x, ordered), source);
  return embed(zeros(source), reshape(view(x, ordered), place.shape), place);
}

Value reshape(const Value& x, const Shape& shape) { return view(x, Window::dense(shape)); }

Value broadcast(const Value& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  Window window = Window::dense(joined(Shape(shape.size() - x.rank(), 1), x.shape()));
  for (int dim = 0; dim < window.rank(); ++dim) {
    if (window.shape[dim] == 1) window.strides[dim] = 0;
  }
  return view(x, {shape, window.strides});
}

Value unsqueeze(const Value& x, int dim) {
  if (!x) return x;
  Shape shape = x.shape();
  shape.insert(shape.begin() + from_start(dim, x.rank() + 1), 1);
  return reshape(x, shape);
}

Value transposed(const Value& x) {
  if (!x) return x;
  Window window = Window::dense(x.shape());
  for (Shape* list : {&window.shape, &window.strides}) std::swap(list->end()[-1], list->end()[-2]);
  return view(x, window);
}

Value flipped(const Value& x, int dim) {
  if (!x) return x;
  Window window = Window::dense(x.shape());
  window.strides[from_start(dim, x.rank())] *= -1;
  window.offset = -window.lowest();
  return view(x, window);
}

Window slice_of(const Shape& shape, int dim, int64_t first, int64_t count) {
  Window window = Window::dense(shape);
  dim = from_start(dim, window.rank());
  window.shape[dim] = count;
  window.offset = first * window.strides[dim];
  return window;
}

Value slice(const Value& x, int dim, int64_t first, int64_t count) {
  return x ? view(x, slice_of(x.shape(), dim, first, count)) : x;
}

Value cat(const Value& first, const Value& second, int dim) {
  Shape shape = first.shape();
  shape[from_start(dim, first.rank())] += second.extent(dim);
  const Value half = embed(zeros(shape), first, slice_of(shape, dim, 0, first.extent(dim)));
  return embed(half, second, slice_of(shape, dim, first.extent(dim), second.extent(dim)));
}

Value diagonal(const Value& x) {
  Window window = Window::dense(x.shape());
  window.shape.pop_back();
  window.strides.pop_back();
  window.strides.back() += 1;
  return view(x, window);
}

Value pointwise(std::string_view primitive, const std::vector<Term>& operands) {
  Shape shape;
  for (const Value& operand : operands) shape = broadcast_shapes(shape, operand.shape());
  Values whole;
  for (const Value& operand : operands) whole.push_back(broadcast(operand, shape));
  return call(primitive, whole)[0];
}

Value operator+(const Term& a, const Term& b) { return a && b ? pointwise("add", {a, b}) : Value(a ? a : b); }

Value operator-(const Term& a, const Term& b) {
  return a && b ? pointwise("sub", {a, b}) : a ? Value(a) : -b;
}

Value operator*(const Term& a, const Term& b) { return a && b ? pointwise("mul", {a, b}) : Value(); }

Value operator/(const Term& a, const Term& b) { return a ? pointwise("div", {a, b}) : Value(); }

Value operator-(const Value& a) { return a ? pointwise("neg", {a}) : a; }

Value where(const Value& condition, const Term& then, const Term& otherwise) {
  if (!then && !otherwise) return {};
  return pointwise("where", {condition, then ? then : 0, otherwise ? otherwise : 0});
}

Value reduce(std::string_view primitive, const Value& x, int dim) {
  if (!x) return x;
  const Window whole = Window::dense(x.shape());
  dim = from_start(dim, x.rank());
  const Window moved{joined(without(whole.shape, dim), {whole.shape[dim]}),
                     joined(without(whole.strides, dim), {whole.strides[dim]})};
  return call(primitive, {view(x, moved)})[0];
}

Values call_batched(std::string_view primitive, Values operands, const Shape& flags) {
  const auto core_of = [&](size_t i) {
    return operands[i].shape().end() - static_cast<int>(primitive_named(primitive).operand_dims[i].size());
  };
  Shape batch;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i]) return {Value()};
    batch = broadcast_shapes(batch, {operands[i].shape().begin(), core_of(i)});
  }
  for (size_t i = 0; i < operands.size(); ++i)
    operands[i] = broadcast(operands[i], joined(batch, {core_of(i), operands[i].shape().end()}));
  return call(primitive, operands, flags.empty() ? Attributes() : Attributes{flags});
}

Value times(const Value& A, const Value& B) { return call_batched("matmul", {A, B})[0]; }

Value lower(const Value& A, int64_t last) {
  return A ? where(band(A.extent(-2), A.extent(-1), -last, A.extent(-2)), A, 0) : A;
}

Value upper(const Value& A) {
  return A ? where(band(A.extent(-2), A.extent(-1), -A.extent(-1), 0), A, 0) : A;
}

Value solve_lower(const Value& L, const Value& B, bool unit) {
  return call_batched("solve_lower", {L, B}, {unit})[0];
}

Value solve_upper(const Value& U, const Value& B, bool unit) {
  return flipped(solve_lower(flipped(flipped(U, -1), -2), flipped(B, -2), unit), -2);
}

Value solve(const Value& A, const Value& B, bool transpose) {
  return call_batched("solve", {A, B}, {transpose})[0];
}

int64_t symbol_of(const Node& node) {
  if (node.is("step")) return Shift::of(node).first.symbol;
  return node.is("scan") || node.is("length") ? node.attributes[0][0] : -1;
}

Value carry(const Value& initial) { return call("carry", {initial})[0]; }

Value step(const Value& sequence, const Shift& shift) {
  if (!sequence) return sequence;
  return call("step", {sequence}, {{shift.backwards}, {shift.first.symbol, shift.first.offset}})[0];
}

Value sequence_of(const Value& at_step, const Length& length) {
  if (at_step.is("step") && Shift::of(*at_step.node).is_none()) {
    const Value& sequence = at_step.node->operands[0];
    if (sequence.type().steps == length) return sequence;
  }
  return {Scan{length, Scan::kAnyOrder, {}, {}, {at_step}}.node()};
}

}  // namespace glass::fusion
