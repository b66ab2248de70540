// The primitives that bring or rearrange elements, and compute nothing.
#include <algorithm>

#include "fusion/terms.h"

namespace glass::fusion {
namespace {

using Types = std::vector<ValueType>;

Window checked_window(const Node& node) {
  require(node.attributes[0].size() == node.attributes[1].size() && node.attributes[2].size() == 1,
          "a window is a shape, as many strides and an offset");
  Window window = window_of(node);
  checked_shape(window.shape);
  require(window.lowest() >= 0 && window.highest() < node.operands[0].size(), "a window leaves its source");
  require(window.is_nested(), "a window overlaps itself");
  return window;
}

bool are_disjoint(const Window& a, const Window& b) {
  if (a.highest() < b.lowest() || b.highest() < a.lowest()) return true;
  constexpr int64_t kMostCompared = 4096;
  if (product(a.shape) + product(b.shape) > kMostCompared) return false;
  std::vector<int64_t> in_a = a.positions();
  std::sort(in_a.begin(), in_a.end());
  const std::vector<int64_t> in_b = b.positions();
  return std::none_of(in_b.begin(), in_b.end(), [&](int64_t position) {
    return std::binary_search(in_a.begin(), in_a.end(), position);
  });
}

// `latest`, and what it was before each write that left this window alone.
Values writes_over(const Value& latest, const Window& window) {
  Values history{latest};
  while (history.back().is("embed") && are_disjoint(window_of(*history.back().node), window))
    history.push_back(history.back().node->operands[0]);
  return history;
}

Value fold_view(const Node& node) {
  const Window window = window_of(node);
  const Value& source = node.operands[0];
  if (window.shape == source.shape() && window.is_dense()) return source;
  if (source.is("view")) {
    const std::optional<Window> both = compose(window_of(*source.node), window);
    if (both && both->is_nested()) return view(source.node->operands[0], *both);
    // Each view that does not compose multiplies the length of an index's expression.
    return source.node->operands[0].is("view") ? view(call("clone", {source})[0], window) : Value();
  }
  // Reading any other older value would keep it from being overwritten in place.
  const Value origin = writes_over(source, window).back();
  if (origin.is("embed")) return window_of(*origin.node) == window ? origin.node->operands[1] : Value();
  return origin != source && uniform_number(origin) ? view(origin, window) : Value();
}

Types embed_types(const Node& node) {
  const Window window = checked_window(node);
  require(window.shape == node.operands[1].shape() && !window.broadcasts(),
          "embed takes a part that fills its window once");
  return {node.operands[0].type()};
}

Value fold_embed(const Node& node) {
  const Value &base = node.operands[0], &part = node.operands[1];
  const Window window = window_of(node);
  if (part.size() == base.size()) return unview(part, window, base.shape());
  // An earlier write to the same window is dropped.
  const Values history = writes_over(base, window);
  if (!history.back().is("embed") || !(window_of(*history.back().node) == window)) return {};
  Value rewritten = history.back().node->operands[0];
  for (auto write = history.rbegin() + 1; write != history.rend(); ++write)
    rewritten = {make_node(*node.primitive, {rewritten, write->node->operands[1]}, write->node->attributes)};
  return embed(rewritten, part, window);
}

Types take_types(const Node& node) {
  const Value& x = node.operands[0];
  require(x.rank() > 0, "take needs a dimension");
  for (const int64_t index : node.attributes[0])
    require(index >= -1 && index < x.extent(-1), "the index ", index, " is out of range");
  return {{joined(without(x.shape(), x.rank() - 1), {static_cast<int64_t>(node.attributes[0].size())})}};
}

// Each element gathers the cotangents of its copies, so that no two lanes add to one place.
Values take_vjp(const NodeRef& node, const Values& g) {
  const Value& x = node->operands[0];
  std::vector<Shape> copies(x.extent(-1));
  size_t most = 1;
  for (int64_t i = 0; i < g[0].extent(-1); ++i) {
    if (const int64_t index = node->attributes[0][i]; index >= 0) {
      copies[index].push_back(i);
      most = std::max(most, copies[index].size());
    }
  }
  require(copies.size() * most <= kMostElements, "the gradient of an index list is too large to be fused");
  Shape indices;
  for (Shape& of_element : copies) {
    of_element.resize(most, -1);
    indices.insert(indices.end(), of_element.begin(), of_element.end());
  }
  return {sum(reshape(call("take", g, {indices})[0], joined(x.shape(), {static_cast<int64_t>(most)})), -1)};
}

}  // namespace

std::vector<Primitive> movement_primitives() {
  return {
      // [shape] [length, if it is a sequence]
      Primitive("input", Form::Input, 0, 2,
                [](const Node& node) -> Types {
                  if (node.attributes[1].empty()) return {{node.attributes[0]}};
                  return {{node.attributes[0], checked_length(node.attributes[1])}};
                }),

      // [shape] (elements)
      Primitive("constant", Form::Literal, 0, 1,
                [](const Node& node) -> Types {
                  require(
                      product(checked_shape(node.attributes[0])) == static_cast<int64_t>(node.numbers.size()),
                      "a constant takes a number for each element");
                  return {{node.attributes[0]}};
                }),

      // [rows columns lowest highest]
      Primitive("band", Form::Literal, 0, 1,
                [](const Node& node) -> Types {
                  require(node.attributes[0].size() == 4, "band takes four integers");
                  return {{{node.attributes[0][0], node.attributes[0][1]}}};
                }),

      // x [shape] [strides] [offset]
      Primitive("view", Form::Movement, 1, 3,
                [](const Node& node) -> Types { return {{checked_window(node).shape}}; })
          .derivatives(
              [](const NodeRef& node, const Values& d) -> Values { return {view(d[0], window_of(*node))}; },
              [](const NodeRef& node, const Values& g) -> Values {
                return {unview(g[0], window_of(*node), node->operands[0].shape())};
              })
          .folds(fold_view),

      // base part [shape] [strides] [offset]
      Primitive("embed", Form::Movement, 2, 3, embed_types)
          .derivatives(
              [](const NodeRef& node, const Values& d) -> Values {
                const Values& x = node->operands;
                return {embed(or_zeros(d[0], x[0]), or_zeros(d[1], x[1]), window_of(*node))};
              },
              [](const NodeRef& node, const Values& g) -> Values {
                const Window window = window_of(*node);
                return {embed(g[0], zeros(window.shape), window), view(g[0], window)};
              })
          .folds(fold_embed),

      // x [indices along the last dimension, with -1 for a zero]
      Primitive("take", Form::Movement, 1, 1, take_types)
          .derivatives([](const NodeRef& node, const Values& d) { return call("take", d, node->attributes); },
                       take_vjp),

      Primitive("detach", Form::Composite, "->").expands([](const Node& node) { return node.operands; }),

      // The value of the first operand, with the derivatives of the second.
      Primitive("with_derivative", Form::Composite, ",->")
          .derivatives([](const NodeRef&, const Values& d) -> Values { return {d[1]}; },
                       [](const NodeRef&, const Values& g) -> Values {
                         return {Value(), g[0]};
                       })
          .expands([](const Node& node) -> Values { return {node.operands[0]}; }),
  };
}

}  // namespace glass::fusion
