#include <algorithm>
#include <tuple>

#include "fusion/passes.h"
#include "fusion/terms.h"

namespace glass::fusion {
namespace {

// Numbers are compared by their bits, for the sake of NaN and -0.
auto identity_of(const Node& node) {
  const std::string bits(reinterpret_cast<const char*>(node.numbers.data()),
                         node.numbers.size() * sizeof(double));
  return std::tuple(node.primitive->name, node.operands, node.attributes, bits);
}

Values concatenated(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// The values that the outputs need. A carry needs its next value, and a scan's result only its own operands.
std::set<Value> live_values(const Program& program, const Nodes& nodes) {
  std::map<Value, Value> next_of;
  for (const NodeRef& node : nodes) {
    if (!node->is("scan")) continue;
    const Scan scan = Scan::of(*node);
    for (size_t i = 0; i < scan.carries.size(); ++i) next_of[scan.carries[i]] = scan.nexts[i];
  }
  std::set<Value> live;
  for (Values pending = program.results(); !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    if (!live.insert(value).second) continue;
    if (value.is("scan")) {
      const int carries = static_cast<int>(value.node->attributes[1][1]);
      pending.push_back(value.node->operands[value.index < carries ? value.index : value.index + carries]);
      continue;
    }
    if (value.is("carry")) pending.push_back(next_of.at(value));
    pending.insert(pending.end(), value.node->operands.begin(), value.node->operands.end());
  }
  return live;
}

bool reads_in_turn(const Node& node, const NodeRef& producer) {
  return node.is("step") && node.operands[0].node == producer && Shift::of(node).is_none();
}

bool can_merge(const NodeRef& producer, const NodeRef& consumer, const Nodes& body) {
  const Scan first = Scan::of(*producer), second = Scan::of(*consumer);
  if (!(first.length == second.length) || first.direction * second.direction < 0) return false;
  Values outer = consumer->operands;
  for (const NodeRef& node : body) {
    if (!reads_in_turn(*node, producer)) outer = concatenated(std::move(outer), node->operands);
  }
  outer.erase(
      std::remove_if(outer.begin(), outer.end(), [](const Value& value) { return value.node->in_loop; }),
      outer.end());
  const Nodes needed = nodes_of(outer);
  return std::find(needed.begin(), needed.end(), producer) == needed.end();
}

Program merged(const Program& program, const NodeRef& producer, const NodeRef& consumer, const Nodes& body) {
  const Scan first = Scan::of(*producer), second = Scan::of(*consumer);
  Rewrite inner;
  for (const NodeRef& node : body) {
    if (reads_in_turn(*node, producer))
      inner.replace({node}, first.ys[node->operands[0].index - first.carries.size()]);
  }
  inner.rebuild(body);
  const Values results = results_of(
      Scan{first.length, first.direction != 0 ? first.direction : second.direction,
           concatenated(first.carries, inner(second.carries)), concatenated(first.nexts, inner(second.nexts)),
           concatenated(first.ys, inner(second.ys))}
          .node());
  Rewrite outer;
  auto result = results.begin();
  for (const bool of_carries : {true, false}) {
    for (const NodeRef& node : {producer, consumer}) {
      for (const Value& old : results_of(node)) {
        if (old.type().steps.has_value() != of_carries) outer.replace(old, *result++);
      }
    }
  }
  for (const NodeRef& node : program.nodes()) {
    if (outer(node->operands) != node->operands) outer.rebuild({node});
  }
  return program.with_results(outer(program.results()));
}

std::optional<Program> merge_two_loops(const Program& program) {
  for (const NodeRef& consumer : program.nodes()) {
    if (!consumer->is("scan")) continue;
    const Nodes body = Scan::of(*consumer).body();
    for (const NodeRef& node : body) {
      if (!node->is("step")) continue;
      const NodeRef& producer = node->operands[0].node;
      if (producer->is("scan") && reads_in_turn(*node, producer) && can_merge(producer, consumer, body))
        return merged(program, producer, consumer, body);
    }
  }
  return {};
}

// Joins a loop to the one whose sequence it reads, where it can take each element as that is made.
Program merge_loops(const Program& program) {
  Program current = program;
  while (std::optional<Program> next = merge_two_loops(current)) current = std::move(*next);
  return current;
}

// Folds what is trivial, and computes equal nodes once.
Program share_equal_nodes(const Program& program) {
  Rewrite rewrite;
  std::map<decltype(identity_of(Node())), NodeRef> known;
  for (const NodeRef& node : program.nodes()) {
    Values results = rewrite.rebuilt(node);
    for (Value& result : results) {
      if (!result.is("input") && !result.is("carry"))
        result.node = known.emplace(identity_of(*result.node), result.node).first->second;
    }
    rewrite.replace(node, results);
  }
  return program.with_results(rewrite(program.results()));
}

}  // namespace

Program prune_loops(const Program& program) {
  const Nodes nodes = program.nodes();
  const std::set<Value> live = live_values(program, nodes);
  Rewrite rewrite;
  for (const NodeRef& node : nodes) {
    const Values old = results_of(node);
    if (std::none_of(old.begin(), old.end(), [&](const Value& value) { return live.count(value) > 0; }))
      continue;
    if (!node->is("scan")) {
      rewrite.rebuild({node});
      continue;
    }
    const Scan scan = Scan::of(*node);
    Scan pruned{scan.length, scan.direction};
    Values kept;
    for (size_t i = 0; i < old.size(); ++i) {
      const bool is_carry = i < scan.carries.size();
      if (live.count(is_carry ? scan.carries[i] : old[i]) == 0) continue;
      kept.push_back(old[i]);
      if (is_carry) {
        pruned.carries.push_back(rewrite(scan.carries[i]));
        pruned.nexts.push_back(rewrite(scan.nexts[i]));
      } else {
        pruned.ys.push_back(rewrite(scan.ys[i - scan.carries.size()]));
      }
    }
    if (pruned.carries.empty()) pruned.direction = Scan::kAnyOrder;
    for (const Value& result : results_of(pruned.node())) rewrite.replace(kept[result.index], result);
  }
  return program.with_results(rewrite(program.results()));
}

Program simplify(const Program& program) {
  return share_equal_nodes(prune_loops(merge_loops(prune_loops(share_equal_nodes(program)))));
}

Program expand_composites(const Program& program) {
  Rewrite rewrite;
  for (const NodeRef& node : program.nodes()) {
    const Values results = rewrite.rebuilt(node);
    const auto expansion = node->primitive->expansion;
    rewrite.replace(node, expansion != nullptr ? expansion(*results[0].node) : results);
  }
  return program.with_results(rewrite(program.results()));
}

Program with_sequences_stored(const Program& program) {
  Program stored = program;
  for (Operand& output : stored.outputs) {
    const std::optional<Length>& steps = output.value.type().steps;
    if (steps && output.value.is("input"))
      output.value = {Scan{*steps, Scan::kAnyOrder, {}, {}, {step(output.value)}}.node()};
  }
  for (const NodeRef& node : stored.nodes()) {
    if (node->is("step") && node->operands[0].is("scan") && stored.readable_output(node->operands[0]) < 0)
      stored.outputs.push_back(stored.temporary(node->operands[0], stored.has_batch()));
  }
  return stored;
}

bool is_operation(const Node& node) {
  const Form form = node.primitive->form;
  return form != Form::Input && form != Form::Literal && form != Form::LoopVariable && !node.is("view");
}

int64_t work_of(const Node& node) {
  if (!is_operation(node) || node.is("detach") || node.is("with_derivative")) return 0;
  if (node.is("scan")) {
    int64_t work = 0;
    for (const NodeRef& inner : Scan::of(node).body()) work += work_of(*inner);
    return work;
  }
  if (node.primitive->form == Form::Movement) return product(node.results[0].shape);
  const CoreSizes sizes(node);
  const int64_t loops = product(sizes.batch) * product(sizes.extents);
  if (!node.primitive->is_factorisation) return loops;
  // For "nn" that is n^3, and for "nn,nk" n^2 k. A sweep of rotations takes several times as many.
  const int64_t n = node.operands[0].extent(-1);
  const bool rotates = node.is("eigh") || node.is("svd") || node.is("full_svd") || node.is("polar");
  return loops * (sizes.letters.size() == 1 ? n * n : n) * (rotates ? 6 : 1);
}

}  // namespace glass::fusion
