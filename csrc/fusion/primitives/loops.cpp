// The primitives of loops. Their derivatives take a whole loop at once, and so are in derivatives.cpp.
#include <cstdlib>

#include "fusion/terms.h"

namespace glass::fusion {
namespace {

std::vector<ValueType> scan_types(const Node& node) {
  const Shape& form = node.attributes[1];
  require(form.size() == 2 && std::abs(form[0]) <= 1 && form[1] >= 0 &&
              2 * form[1] <= static_cast<int64_t>(node.operands.size()),
          "scan takes a direction, and a number of carries that each have a next value");
  checked_length(node.attributes[0]);
  const Scan scan = Scan::of(node);
  std::vector<ValueType> types;
  for (size_t i = 0; i < scan.carries.size(); ++i) {
    require(scan.carries[i].is("carry"), "scan takes its carries first");
    require(scan.nexts[i].shape() == scan.carries[i].shape(), "a carry of shape ",
            describe(scan.carries[i].shape()), " becomes one of shape ", describe(scan.nexts[i].shape()));
    types.push_back(scan.carries[i].type());
  }
  for (const Value& y : scan.ys) types.push_back({y.shape(), scan.length});
  return types;
}

std::vector<ValueType> step_types(const Node& node) {
  require(node.attributes[0] == Shape{0} || node.attributes[0] == Shape{1}, "step takes one flag");
  const Shift shift = Shift::of(node);
  require(shift.backwards || shift.first.symbol < 0,
          "only a step that reads backwards may start at a symbol");
  return {{node.operands[0].shape()}};
}

const Value& outside_loops(const Node& node) {
  require(!node.operands[0].node->in_loop, "loops cannot be nested");
  return node.operands[0];
}

}  // namespace

std::vector<Primitive> loop_primitives() {
  using Types = std::vector<ValueType>;
  return {
      // initial
      Primitive("carry", Form::LoopVariable, 1, 0,
                [](const Node& node) -> Types { return {outside_loops(node).type()}; }),

      // sequence [backwards] [first], as in Shift
      Primitive("step", Form::LoopVariable, 1, 2, step_types),

      // carries nexts ys [length] [direction, number of carries]
      Primitive("scan", Form::Loop, -1, 2, scan_types),

      // [length], as a number
      Primitive("length", Form::Literal, 0, 1,
                [](const Node& node) -> Types {
                  checked_length(node.attributes[0]);
                  return {{}};
                }),

      // In a draft, the steps are still an ordinary first dimension. `row` stands for `step`, `stack` turns
      // a sequence into an array, and `extent` is the size of a last dimension.
      Primitive("row", Form::LoopVariable, 1, 0,
                [](const Node& node) -> Types {
                  require(outside_loops(node).rank() > 0, "row needs a dimension");
                  return {{without(node.operands[0].shape(), 0)}};
                }),
      Primitive("stack", Form::Draft, 1, 0,
                [](const Node& node) -> Types {
                  const ValueType& type = node.operands[0].type();
                  return {{joined({type.steps.value().offset}, type.shape)}};
                }),
      Primitive("extent", Form::Draft, 1, 0,
                [](const Node& node) -> Types {
                  require(node.operands[0].rank() > 0, "extent needs a dimension");
                  return {{}};
                }),
  };
}

}  // namespace glass::fusion
