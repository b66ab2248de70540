// A fused program: what is computed for one item, as a graph of immutable nodes.
//
// A loop has no block of its own. Its `carry` and `step` nodes, and whatever depends on them, have a value at
// each step, and its `scan` node gathers those. So what does not change is outside the loop by construction.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

#include "fusion/window.h"

namespace glass::fusion {

// These hold for any program, derivatives included. A traced function has the lower ones in passes.h.
inline constexpr int kMostNodes = 1 << 16;
inline constexpr int kMostLoops = 1 << 9;
inline constexpr int kMostRank = 12;
inline constexpr int kMostSymbols = 8;
inline constexpr int64_t kMostElements = 1 << 20;
inline constexpr int64_t kMostOrder = 32;

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) throw std::invalid_argument(concat(parts...));
}

// A number of steps: one that the inputs' sizes give at each call, if `symbol` is not negative, plus
// `offset`.
struct Length {
  int64_t symbol = -1, offset = 0;

  int64_t given(const Shape& symbols) const { return (symbol < 0 ? 0 : symbols[symbol]) + offset; }
  bool operator==(const Length& other) const { return symbol == other.symbol && offset == other.offset; }
};

// A value that has `steps` is a sequence, with that many arrays of `shape`. It lives in global memory.
struct ValueType {
  Shape shape;
  std::optional<Length> steps = {};
};

struct Node;
struct Primitive;
using NodeRef = std::shared_ptr<const Node>;
using Nodes = std::vector<NodeRef>;

// One result of a node. Where it is a tangent or a cotangent, no node means zero.
struct Value {
  NodeRef node;
  int index = 0;

  explicit operator bool() const { return node != nullptr; }
  const ValueType& type() const;
  const Shape& shape() const { return type().shape; }
  int rank() const { return static_cast<int>(shape().size()); }
  // A negative `dim` counts from the end.
  int64_t extent(int dim) const { return shape()[dim < 0 ? dim + rank() : dim]; }
  int64_t size() const { return product(shape()); }
  bool is(std::string_view primitive) const;

  bool operator==(const Value& other) const { return node == other.node && index == other.index; }
  bool operator!=(const Value& other) const { return !(*this == other); }
  bool operator<(const Value& other) const;
};

using Values = std::vector<Value>;
using Attributes = std::vector<Shape>;

struct Node {
  const Primitive* primitive = nullptr;
  Values operands;
  Attributes attributes;
  std::vector<double> numbers;
  std::vector<ValueType> results;
  // Nodes are computed in the order in which they were made.
  int64_t serial = 0;
  bool in_loop = false;

  ~Node();
  bool is(std::string_view name) const;
};

// Checks the operands and attributes, and throws std::invalid_argument if the primitive does not take them.
NodeRef make_node(const Primitive& primitive, Values operands, Attributes attributes = {},
                  std::vector<double> numbers = {});
Values results_of(const NodeRef& node);

// The parts of a `scan` node. Its results are the last carries, and then each of `ys` as a sequence.
struct Scan {
  enum Direction : int8_t { kBackwards = -1, kAnyOrder = 0, kForwards = 1 };

  Length length;
  Direction direction = kAnyOrder;
  Values carries = {}, nexts = {}, ys = {};

  static Scan of(const Node& node);
  NodeRef node() const;
  // What is computed or read at each step. That includes views of outer values, which cost nothing.
  Nodes body() const;
};

// All that `roots` depend on, in order, without the nodes that `enters` refuses or what is behind those.
Nodes nodes_of(const Values& roots, const std::function<bool(const Node&)>& enters = nullptr);
// The value that `value` is a view of, or itself.
Value viewed(Value value);

// Rebuilds nodes on new operands. A value that has no replacement stands for itself.
class Rewrite {
 public:
  Value operator()(const Value& value) const;
  Values operator()(const Values& values) const;
  bool replaces(const Value& value) const { return replacements_.count(value) > 0; }
  void replace(const Value& value, const Value& by) { replacements_[value] = by; }
  void replace(const NodeRef& node, const Values& by);

  // The results of a new node like this one, which is not yet its replacement.
  Values rebuilt(const NodeRef& node) const;
  // Rebuilds each node, and keeps the replacements that any of its results already have.
  void rebuild(const Nodes& nodes);

 private:
  std::map<Value, Value> replacements_;
};

enum class Stored : uint8_t { Float32, Float64, Float16, BFloat16, Bool, Int32, Int64 };

int size_of(Stored stored);

// A tensor that a program reads or writes. Its dimensions are those of the value, with the batch and the
// steps put in at these positions. An input with no batch is shared, and such an output is summed over it.
struct Operand {
  Value value;
  Stored stored = Stored::Float32;
  int batch_axis = -1, steps_axis = -1;

  bool has_batch() const { return batch_axis >= 0; }
  bool is_floating() const { return stored <= Stored::BFloat16; }
  int rank() const { return value.rank() + has_batch() + (steps_axis >= 0); }
  Operand with(const Value& other) const { return {other, stored, batch_axis, steps_axis}; }
};

struct Program {
  Stored computed_in = Stored::Float32;
  std::vector<Operand> inputs = {}, outputs = {};

  Values results() const;
  Nodes nodes() const { return nodes_of(results()); }
  bool has_batch() const;
  // Adds an input that is laid out as `like`, and returns its value.
  Value add_input(const Operand& like);
  // How a value is kept between two kernels. At each step, neighbouring items are neighbours in memory.
  Operand temporary(const Value& value, bool has_batch) const;
  // The output from which a later loop can read this sequence again, or -1.
  int readable_output(const Value& sequence) const;
  Program with_results(const Values& results) const;
};

}  // namespace glass::fusion
