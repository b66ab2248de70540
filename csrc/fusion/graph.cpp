#include "fusion/graph.h"

#include <algorithm>
#include <atomic>
#include <unordered_set>

#include "fusion/terms.h"

namespace glass::fusion {

const ValueType& Value::type() const { return node->results[index]; }

bool Value::is(std::string_view primitive) const { return node->is(primitive); }

bool Value::operator<(const Value& other) const {
  return std::pair(node->serial, index) < std::pair(other.node->serial, other.index);
}

// Left to their own destructors, the nodes of a long chain would overflow the stack.
Node::~Node() {
  thread_local Values* doomed = nullptr;
  if (doomed != nullptr) {
    std::move(operands.begin(), operands.end(), std::back_inserter(*doomed));
    return;
  }
  doomed = &operands;
  while (!operands.empty()) {
    const Value last = std::move(operands.back());
    operands.pop_back();
  }
  doomed = nullptr;
}

bool Node::is(std::string_view name) const { return primitive->name == name; }

NodeRef make_node(const Primitive& primitive, Values operands, Attributes attributes,
                  std::vector<double> numbers) {
  static std::atomic<int64_t> made = 0;
  const auto node = std::make_shared<Node>();
  node->primitive = &primitive;
  node->operands = std::move(operands);
  node->attributes = std::move(attributes);
  node->numbers = std::move(numbers);
  node->serial = ++made;
  node->results = primitive.result_types(*node);
  node->in_loop = primitive.form == Form::LoopVariable;
  for (const Value& operand : node->operands) node->in_loop |= operand.node->in_loop && !node->is("scan");
  return node;
}

Values results_of(const NodeRef& node) {
  Values results;
  for (size_t i = 0; i < node->results.size(); ++i) results.push_back({node, static_cast<int>(i)});
  return results;
}

Scan Scan::of(const Node& node) {
  const Shape &length = node.attributes[0], &form = node.attributes[1];
  const auto carries = node.operands.begin(), nexts = carries + form[1], ys = nexts + form[1];
  return {
      {length[0], length[1]}, Direction(form[0]), {carries, nexts}, {nexts, ys}, {ys, node.operands.end()}};
}

NodeRef Scan::node() const {
  Values operands = carries;
  for (const Values* more : {&nexts, &ys}) operands.insert(operands.end(), more->begin(), more->end());
  return make_node(primitive_named("scan"), operands,
                   {{length.symbol, length.offset}, {direction, static_cast<int64_t>(carries.size())}});
}

Nodes Scan::body() const {
  Nodes nodes;
  std::unordered_set<const Node*> seen;
  Values pending = carries;
  for (const Values* more : {&nexts, &ys}) pending.insert(pending.end(), more->begin(), more->end());
  while (!pending.empty()) {
    const NodeRef node = pending.back().node;
    pending.pop_back();
    if (!(node->in_loop || node->is("view")) || !seen.insert(node.get()).second) continue;
    nodes.push_back(node);
    if (node->primitive->form != Form::LoopVariable)
      pending.insert(pending.end(), node->operands.begin(), node->operands.end());
  }
  std::sort(nodes.begin(), nodes.end(), [](const auto& a, const auto& b) { return a->serial < b->serial; });
  return nodes;
}

Nodes nodes_of(const Values& roots, const std::function<bool(const Node&)>& enters) {
  Nodes nodes;
  std::unordered_set<const Node*> seen;
  const auto visit = [&](const Value& value) {
    if (value && (!enters || enters(*value.node)) && seen.insert(value.node.get()).second)
      nodes.push_back(value.node);
  };
  std::for_each(roots.begin(), roots.end(), visit);
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Values& operands = nodes[i]->operands;
    std::for_each(operands.begin(), operands.end(), visit);
  }
  std::sort(nodes.begin(), nodes.end(), [](const auto& a, const auto& b) { return a->serial < b->serial; });
  return nodes;
}

Value viewed(Value value) {
  while (value.is("view")) value = Value(value.node->operands[0]);
  return value;
}

Value Rewrite::operator()(const Value& value) const {
  const auto found = value ? replacements_.find(value) : replacements_.end();
  return found == replacements_.end() ? value : found->second;
}

Values Rewrite::operator()(const Values& values) const {
  Values replaced;
  for (const Value& value : values) replaced.push_back((*this)(value));
  return replaced;
}

void Rewrite::replace(const NodeRef& node, const Values& by) {
  for (const Value& result : results_of(node)) replace(result, by[result.index]);
}

Values Rewrite::rebuilt(const NodeRef& node) const {
  if (node->operands.empty()) return results_of(node);
  return folded(make_node(*node->primitive, (*this)(node->operands), node->attributes, node->numbers));
}

void Rewrite::rebuild(const Nodes& nodes) {
  for (const NodeRef& node : nodes) {
    const Values old = results_of(node);
    if (std::all_of(old.begin(), old.end(), [&](const Value& value) { return replaces(value); })) continue;
    const Values fresh = rebuilt(node);
    for (const Value& value : old) replacements_.emplace(value, fresh[value.index]);
  }
}

int size_of(Stored stored) {
  constexpr int kBytes[] = {4, 8, 2, 2, 1, 4, 8};
  return kBytes[static_cast<int>(stored)];
}

Values Program::results() const {
  Values values;
  for (const Operand& output : outputs) values.push_back(output.value);
  return values;
}

bool Program::has_batch() const {
  return std::any_of(inputs.begin(), inputs.end(), std::mem_fn(&Operand::has_batch));
}

Value Program::add_input(const Operand& like) {
  return inputs.emplace_back(like.with(variable(like.value.type()))).value;
}

Operand Program::temporary(const Value& value, bool has_batch) const {
  const int is_sequence = value.type().steps.has_value();
  return {value, computed_in, has_batch ? is_sequence : -1, is_sequence - 1};
}

int Program::readable_output(const Value& sequence) const {
  const auto found = std::find_if(outputs.begin(), outputs.end(), [&](const Operand& output) {
    return output.value == sequence && output.stored == computed_in && output.has_batch() == has_batch();
  });
  return found == outputs.end() ? -1 : static_cast<int>(found - outputs.begin());
}

Program Program::with_results(const Values& results) const {
  Program program = *this;
  for (size_t i = 0; i < results.size(); ++i) program.outputs[i].value = results[i];
  return program;
}

}  // namespace glass::fusion
