#include "fusion/placement.h"

#include <algorithm>

#include "fusion/terms.h"

namespace glass::fusion {
namespace {

struct Reads {
  int times = 0;  // that an element may be read
  // The last of them: the statement, how deep in its expression, and whether in the order of its elements.
  const Node* statement = nullptr;
  int depth = 0;
  bool is_in_order = false;
};

// Deeper expressions would be hard to read, and views make their indices grow quickly.
constexpr int kMostDepth = 5;

}  // namespace

Placement::Placement(const Nodes& region, const Values& kept, const Values& summed, const Values& at_end) {
  std::map<const Node*, Reads> reads;
  const auto read = [&](Value value, Reads how, int64_t when) {
    for (; value.is("view"); value = Value(value.node->operands[0])) {
      const Window window = window_of(*value.node);
      how.times += window.broadcasts();
      how.depth += window.is_dense() ? 0 : 2;
      how.is_in_order &= window.is_dense() && value.size() == value.node->operands[0].size();
    }
    Reads& all = reads[value.node.get()];
    all = {all.times + how.times, how.statement, how.depth, how.is_in_order};
    int64_t& last = last_read[value];
    last = std::max(last, when);
  };
  for (const Value& value : kept) read(value, {2}, 0);
  for (const Value& value : summed) read(value, {1}, 0);
  for (const Value& value : at_end) read(value, {2}, INT64_MAX);

  for (auto each = region.rbegin(); each != region.rend(); ++each) {
    const Node& node = **each;
    const Form form = node.primitive->form;
    if (node.is("view") || form == Form::Literal || form == Form::Input || form == Form::LoopVariable)
      continue;
    const Reads own = reads[&node];
    const bool is_elementwise = form == Form::Pointwise || node.is("take");
    const bool is_inline = is_elementwise && !node.is("clone") && own.times == 1 && own.depth < kMostDepth;
    const bool is_merged = form == Form::Routine && node.results.size() == 1 && own.times == 1 &&
                           own.is_in_order && routine_of.emplace(own.statement, *each).second;
    if (!is_inline && !is_merged) stored.insert(&node);

    // A summed value has no statement but its own.
    const Node* statement = (is_inline || is_merged) && own.statement != nullptr ? own.statement : &node;
    const bool keeps_order = form == Form::Pointwise && (!is_inline || own.is_in_order);
    const bool reads_once = form == Form::Pointwise || node.is("embed") || node.is("sum") || node.is("max");
    Values operands = node.operands;
    if (node.is("scan")) {
      for (const NodeRef& inner : Scan::of(node).body())
        operands.insert(operands.end(), inner->operands.begin(), inner->operands.end());
    }
    for (const Value& operand : operands)
      read(operand, {reads_once ? 1 : 2, statement, is_inline ? own.depth + 1 : 0, keeps_order},
           statement->serial);
  }
}

bool Placement::is_last_reader(const Node& statement, const Value& value) const {
  return last_read.at(value) == statement.serial;
}

}  // namespace glass::fusion
