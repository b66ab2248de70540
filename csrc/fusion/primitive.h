// A primitive is one entry: its shape rule, its derivatives, and the code that computes it.
#pragma once

#include "fusion/graph.h"

namespace glass::fusion {

enum class Form : uint8_t {
  Input,
  Literal,       // known when the source is written
  Movement,      // rearranges elements
  Pointwise,     // has a `formula`
  Routine,       // calls the function of its name in device/
  Composite,     // has derivatives of its own, and is then replaced by its `expansion`
  LoopVariable,  // has a value at each step
  Loop,
  Draft,  // is replaced when the dimensions of steps have been found
};

struct Primitive {
  using ShapeRule = std::function<std::vector<ValueType>(const Node&)>;
  // A jvp takes the operands' tangents to the results', and a vjp the results' cotangents to the operands'.
  // At least one is not zero. Those left off the end of a list are zero.
  using Derivative = std::function<Values(const NodeRef&, const Values&)>;
  // Returns a simpler value that equals the node's one result, or none.
  using Fold = Value (*)(const Node&);
  using Expansion = Values (*)(const Node&);

  // `signature` is like "mk,kn->mn", with the core dimensions of each operand and result. Any before those
  // are the same for all. A `k` that no operand has is min(m, n). Each of `flags` is 0 or 1.
  Primitive(std::string_view name, Form form, std::string_view signature, int flags = 0);
  // `operands` is -1 for any number.
  Primitive(std::string_view name, Form form, int operands, int attributes, ShapeRule rule);

  // Without a vjp, the jvp is transposed. It must then be linear, and made of primitives that have one.
  Primitive& derivatives(Derivative forward, Derivative reverse = nullptr);
  // The results after the first `count`, such as pivots, have no derivative.
  Primitive& differentiable(int count);
  Primitive& folds(Fold rule);
  Primitive& expands(Expansion rule);
  // A C++ expression, with $0, $1 and $2 for the operands.
  Primitive& computes(std::string_view expression);
  // The code for one element is like that of this many multiply-adds.
  Primitive& costs(int operations);
  // The routine holds a whole matrix, which is at most kMostOrder either way. With `tall`, m >= n.
  Primitive& factors(bool tall = false);

  std::vector<ValueType> result_types(const Node& node) const;

  std::string_view name;
  Form form;
  std::vector<std::string_view> operand_dims, result_dims;
  Derivative jvp, vjp;
  int differentiable_results = 0;
  Fold fold = nullptr;
  Expansion expansion = nullptr;
  std::string_view formula;
  int cost = 1;
  bool is_factorisation = false;

 private:
  std::vector<ValueType> types_by_signature(const Node& node) const;

  int operand_count_, attribute_count_, flag_count_ = 0;
  bool is_tall_ = false;
  ShapeRule shape_rule_;
};

// Throws std::invalid_argument if there is none.
const Primitive& primitive_named(std::string_view name);

// What the signature of a node's primitive stands for.
struct CoreSizes {
  explicit CoreSizes(const Node& node);

  Shape batch;
  std::string letters;  // in the order in which the operands bring them
  Shape extents;
};

// Refuses a shape whose elements could not be counted.
Shape checked_shape(const Shape& shape);
Length checked_length(const Shape& symbol_and_offset);
std::string describe(const Shape& shape);

// The tables, which are in primitives/.
std::vector<Primitive> movement_primitives();
std::vector<Primitive> loop_primitives();
std::vector<Primitive> pointwise_primitives();
std::vector<Primitive> linear_primitives();
std::vector<Primitive> spectral_primitives();

}  // namespace glass::fusion
