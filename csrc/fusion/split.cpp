#include "fusion/split.h"

#include <algorithm>

#include "fusion/passes.h"
#include "fusion/terms.h"

namespace glass::fusion {
namespace {

using NodeSet = std::set<const Node*>;

Nodes outer_operations(const Program& program) {
  Nodes nodes = program.nodes();
  const auto is_other = [](const NodeRef& node) { return node->in_loop || !is_operation(*node); };
  nodes.erase(std::remove_if(nodes.begin(), nodes.end(), is_other), nodes.end());
  return nodes;
}

// The results of `early` operations that `roots` are computed from. Views are taken again on the other side.
std::set<Value> crossing_values(const Values& roots, const NodeSet& early) {
  const auto is_late = [&](const Node& node) { return early.count(&node) == 0; };
  Values read = roots;
  for (const NodeRef& node : nodes_of(roots, is_late))
    read.insert(read.end(), node->operands.begin(), node->operands.end());
  std::set<Value> crossing;
  std::copy_if(read.begin(), read.end(), std::inserter(crossing, crossing.end()),
               [&](const Value& value) { return !is_late(*value.node); });
  return crossing;
}

// With `once`, the first stage has no batch.
Stages cut(const Program& program, const NodeSet& early, bool once) {
  Stages stages{{{program.computed_in}}, {{program.computed_in}}};
  auto& [first, second, tensors] = stages;
  for (const Operand& input : program.inputs) {
    for (Stage* stage : {&first, &second}) {
      if (stage == &first && once && input.has_batch()) continue;
      stage->program.inputs.push_back(input);
      stage->inputs.push_back(tensors);
    }
    ++tensors;
  }
  for (const Operand& output : program.outputs) {
    Stage& stage = !once && early.count(viewed(output.value).node.get()) > 0 ? first : second;
    stage.program.outputs.push_back(output);
    stage.outputs.push_back(tensors++);
  }
  Rewrite rewrite;
  for (const Value& value : crossing_values(second.program.results(), early)) {
    const Operand temporary = program.temporary(value, !once && program.has_batch());
    first.program.outputs.push_back(temporary);
    rewrite.replace(value, second.program.add_input(temporary));
    first.outputs.push_back(tensors);
    second.inputs.push_back(tensors++);
  }
  rewrite.rebuild(
      nodes_of(second.program.results(), [&](const Node& node) { return early.count(&node) == 0; }));
  second.program = second.program.with_results(rewrite(second.program.results()));
  for (Stage* stage : {&first, &second}) stage->program = prune_loops(stage->program);
  return stages;
}

}  // namespace

std::optional<Stages> hoist_shared_work(const Program& program) {
  if (!program.has_batch()) return {};
  NodeSet varying, shared;
  std::set<int64_t> symbols{-1};
  for (const Operand& input : program.inputs) {
    if (input.has_batch()) {
      varying.insert(input.value.node.get());
    } else {
      symbols.insert(input.value.type().steps.value_or(Length()).symbol);
    }
  }
  int64_t shared_work = 0, item_work = 0;
  bool has_shared_loop = false;
  for (const NodeRef& node : program.nodes()) {
    const auto varies = [&](const Value& value) { return varying.count(value.node.get()) > 0; };
    if (symbols.count(symbol_of(*node)) == 0 ||
        std::any_of(node->operands.begin(), node->operands.end(), varies))
      varying.insert(node.get());
    if (node->in_loop || !is_operation(*node)) continue;
    const bool is_shared = !varies({node});
    (is_shared ? shared_work : item_work) += work_of(*node);
    has_shared_loop |= is_shared && node->is("scan") && work_of(*node) > 0;
    if (is_shared) shared.insert(node.get());
  }
  // It costs a launch in each pass.
  constexpr int64_t kLeastWork = 128;
  if (!has_shared_loop && shared_work < std::max(kLeastWork, item_work / 10)) return {};
  return cut(program, shared, /*once=*/true);
}

std::optional<Stages> halve(const Program& program) {
  const Nodes operations = outer_operations(program);
  const size_t count = operations.size();
  if (count < 2) return {};
  constexpr size_t kMostTried = 32;
  const size_t first = std::max<size_t>(count / 3, 1), last = std::max(first, 2 * count / 3);
  NodeSet early, best;
  int64_t fewest = INT64_MAX;
  for (size_t size = 1; size <= last; ++size) {
    early.insert(operations[size - 1].get());
    if (size < first || (size - first) % ((last - first) / kMostTried + 1) != 0) continue;
    Values late = program.results();
    const auto is_early = [&](const Value& value) { return early.count(viewed(value).node.get()) > 0; };
    late.erase(std::remove_if(late.begin(), late.end(), is_early), late.end());
    int64_t elements = 0;
    for (const Value& value : crossing_values(late, early)) elements += value.size();
    if (elements < fewest) std::tie(fewest, best) = std::pair(elements, early);
  }
  return cut(program, best, /*once=*/false);
}

}  // namespace glass::fusion
