#include "fusion/derivatives.h"

#include <algorithm>

#include "fusion/passes.h"
#include "fusion/terms.h"

namespace glass::fusion {
namespace {

using ValueSet = std::set<Value>;

bool any_nonzero(const Values& values) {
  return std::any_of(values.begin(), values.end(), [](const Value& value) { return bool(value); });
}

// The values that change with `active`, and those.
ValueSet active_values(const Nodes& nodes, ValueSet active) {
  const auto is_active = [&](const Value& value) { return active.count(value) > 0; };
  // A carry may become active through its next value, which comes later.
  for (size_t known = 0; known != active.size();) {
    known = active.size();
    for (const NodeRef& node : nodes) {
      if (node->is("scan")) {
        const Scan scan = Scan::of(*node);
        const int carries = static_cast<int>(scan.carries.size());
        for (const Value& result : results_of(node)) {
          const int i = result.index;
          if (i < carries && is_active(scan.nexts[i])) active.insert(scan.carries[i]);
          if (is_active(i < carries ? scan.carries[i] : scan.ys[i - carries])) active.insert(result);
        }
      } else if (std::any_of(node->operands.begin(), node->operands.end(), is_active)) {
        const bool passes_on = node->primitive->form == Form::LoopVariable;
        for (int i = 0; i < (passes_on ? 1 : node->primitive->differentiable_results); ++i)
          active.insert({node, i});
      }
    }
  }
  return active;
}

ValueSet active_values(const Program& program, const Mask& inputs) {
  ValueSet seeds;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]) seeds.insert(program.inputs[i].value);
  }
  return active_values(program.nodes(), seeds);
}

// The tangent or cotangent of each active value.
class Partners {
 public:
  explicit Partners(const ValueSet& active) : active_(active) {}

  bool is_active(const Value& value) const { return active_.count(value) > 0; }
  const ValueSet& active() const { return active_; }
  const std::map<Value, Value>& all() const { return partners_; }

  Value operator()(const Value& value) const {
    const auto found = partners_.find(value);
    return found == partners_.end() ? Value() : found->second;
  }

  Values operator()(const Values& values) const {
    Values found;
    for (const Value& value : values) found.push_back((*this)(value));
    return found;
  }

  void add(const Value& value, const Value& term) {
    if (!term || !is_active(value)) return;
    Value& total = partners_[value];
    const std::optional<Length>& steps = value.type().steps;
    total = steps ? sequence_of(step(total) + step(term), *steps) : total + broadcast(term, value.shape());
  }

  void add(const Values& values, const Values& terms) {
    for (size_t i = 0; i < terms.size(); ++i) add(values[i], terms[i]);
  }

  Value take(const Value& value) {
    Value partner = (*this)(value);
    partners_.erase(value);
    return partner;
  }

 private:
  const ValueSet& active_;
  std::map<Value, Value> partners_;
};

// One loop carries the values and their tangents.
void push_through_scan(const NodeRef& node, Rewrite& primal, Partners& tangents) {
  const Scan old = Scan::of(*node);
  Scan both{old.length, old.direction, primal(old.carries), primal(old.nexts), primal(old.ys)};
  std::vector<int> places(node->results.size());
  for (size_t i = 0; i < old.carries.size(); ++i) {
    if (!tangents.is_active(old.carries[i])) continue;
    places[i] = static_cast<int>(both.carries.size());
    both.carries.push_back(tangents(old.carries[i]));
    both.nexts.push_back(or_zeros(tangents(old.nexts[i]), old.nexts[i]));
  }
  for (size_t i = 0; i < old.ys.size(); ++i) {
    if (!tangents.is_active(old.ys[i])) continue;
    places[old.carries.size() + i] = static_cast<int>(both.carries.size() + both.ys.size());
    both.ys.push_back(or_zeros(tangents(old.ys[i]), old.ys[i]));
  }
  const NodeRef fresh = both.node();
  const int added = static_cast<int>(both.carries.size() - old.carries.size());
  for (const Value& result : results_of(node)) {
    primal.replace(result, {fresh, result.index + (result.type().steps ? added : 0)});
    tangents.add(result, {fresh, places[result.index]});
  }
}

void pull_back(const Nodes& nodes, Partners& cotangents);

// The jvp is linear, so its own vjp at any tangents is the transpose.
Values transposed_jvp(const NodeRef& node, const Values& g) {
  Values d;
  for (const Value& operand : node->operands) d.push_back(variable(operand.type()));
  Values of_results = node->primitive->jvp(node, d);
  const Nodes nodes = nodes_of(of_results, [&](const Node& other) { return other.serial > node->serial; });
  const ValueSet linear = active_values(nodes, {d.begin(), d.end()});
  Partners cotangents(linear);
  for (size_t i = 0; i < of_results.size(); ++i) cotangents.add(of_results[i], g[i]);
  pull_back(nodes, cotangents);
  return cotangents(d);
}

// The carries that have a cotangent at the last step, or will get one at an earlier step.
ValueSet carries_with_cotangents(const Scan& scan, const Values& g, const Partners& outer) {
  Values roots;
  for (size_t i = 0; i < g.size(); ++i) {
    if (g[i]) roots.push_back(i < scan.carries.size() ? scan.carries[i] : scan.ys[i - scan.carries.size()]);
  }
  ValueSet found;
  for (size_t known = 0; known != roots.size();) {
    known = roots.size();
    const Nodes read = nodes_of(roots, [](const Node& node) { return node.in_loop; });
    for (size_t i = 0; i < scan.carries.size(); ++i) {
      const Value& carry = scan.carries[i];
      if (outer.is_active(carry) && std::count(read.begin(), read.end(), carry.node) > 0 &&
          found.insert(carry).second)
        roots.push_back(scan.nexts[i]);
    }
  }
  return found;
}

// A loop in the other direction computes each step again from its saved carry, and differentiates that.
void pull_through_scan(const NodeRef& node, const Values& g, Partners& outer) {
  const Scan forward = Scan::of(*node);
  const size_t carries = forward.carries.size();
  const ValueSet needed = carries_with_cotangents(forward, g, outer);
  Scan backward{forward.length, Scan::Direction(-forward.direction)};
  Partners inner(outer.active());
  // What each of its last carries is the cotangent of, and the `step` that each of its ys belongs to.
  Values targets, steps;
  for (size_t i = 0; i < g.size(); ++i) {
    if (i >= carries) {
      inner.add(forward.ys[i - carries], step(g[i]));
    } else if (needed.count(forward.carries[i]) > 0) {
      inner.add(forward.nexts[i], backward.carries.emplace_back(carry(or_zeros(g[i], forward.carries[i]))));
    }
  }
  pull_back(forward.body(), inner);
  for (const Value& carry : forward.carries) {
    const Value cotangent = inner.take(carry);
    if (needed.count(carry) == 0) continue;
    backward.nexts.push_back(or_zeros(cotangent, carry));
    targets.push_back(carry.node->operands[0]);
  }
  for (const auto& [value, cotangent] : inner.all()) {
    if (value.is("step")) {
      backward.ys.push_back(cotangent);
      steps.push_back(value);
    } else {
      backward.nexts.push_back(backward.carries.emplace_back(carry(zeros(value.shape()))) + cotangent);
      targets.push_back(value);
    }
  }

  Rewrite saved;
  for (const Value& carry : forward.carries) {
    const auto place = std::find(forward.ys.begin(), forward.ys.end(), carry) - forward.ys.begin();
    saved.replace(carry, step({node, static_cast<int>(carries + place)}));
  }
  const NodeRef draft = backward.node();
  saved.rebuild(nodes_of(draft->operands, [](const Node& other) { return other.in_loop; }));
  const Values results = saved.rebuilt(draft);
  for (size_t i = 0; i < targets.size(); ++i) outer.add(targets[i], results[i]);
  for (size_t i = 0; i < steps.size(); ++i) {
    const Value& sequence = steps[i].node->operands[0];
    const Value moved = step(results[targets.size() + i], Shift::of(*steps[i].node).inverse());
    outer.add(sequence, sequence_of(moved, sequence.type().steps.value()));
  }
}

// Afterwards only the values that `nodes` start from have cotangents.
void pull_back(const Nodes& nodes, Partners& cotangents) {
  for (auto each = nodes.rbegin(); each != nodes.rend(); ++each) {
    const NodeRef& node = *each;
    const Primitive& primitive = *node->primitive;
    if (primitive.form == Form::Input || primitive.form == Form::LoopVariable) continue;
    Values g;
    for (const Value& result : results_of(node)) g.push_back(cotangents.take(result));
    if (!any_nonzero(g)) continue;
    if (node->is("scan")) {
      pull_through_scan(node, g, cotangents);
    } else {
      cotangents.add(node->operands, primitive.vjp ? primitive.vjp(node, g) : transposed_jvp(node, g));
    }
  }
}

// Makes each carry a sequence too. Their order then matters, even for a sum.
Program expose_carries(const Program& program) {
  Rewrite rewrite;
  for (const NodeRef& node : program.nodes()) {
    Values results = rewrite.rebuilt(node);
    if (node->is("scan")) {
      Scan scan = Scan::of(*results[0].node);
      for (const Value& carry : scan.carries) {
        if (std::count(scan.ys.begin(), scan.ys.end(), carry) == 0) scan.ys.push_back(carry);
        if (scan.direction == Scan::kAnyOrder) scan.direction = Scan::kForwards;
      }
      results = results_of(scan.node());
    }
    rewrite.replace(node, results);
  }
  return program.with_results(rewrite(program.results()));
}

Mask differentiable_outputs(const Program& program, const Mask& inputs) {
  const ValueSet active = active_values(program, inputs);
  Mask outputs;
  for (const Operand& output : program.outputs)
    outputs.push_back(output.is_floating() && active.count(output.value) > 0);
  return outputs;
}

}  // namespace

Derivative forward_mode(const Program& program, const Mask& has_tangent) {
  Derivative derivative{{program.computed_in, program.inputs}, {}};
  const ValueSet active = active_values(program, has_tangent);
  Partners tangents(active);
  for (size_t i = 0; i < has_tangent.size(); ++i) {
    if (has_tangent[i])
      tangents.add(program.inputs[i].value, derivative.program.add_input(program.inputs[i]));
  }
  Rewrite primal;
  for (const NodeRef& node : program.nodes()) {
    if (node->is("scan")) {
      push_through_scan(node, primal, tangents);
      continue;
    }
    if (node->operands.empty()) continue;
    const NodeRef fresh = make_node(*node->primitive, primal(node->operands), node->attributes);
    primal.replace(node, results_of(fresh));
    const Values d = tangents(node->operands);
    if (node->is("carry")) {
      tangents.add({node}, carry(or_zeros(d[0], {node})));
    } else if (node->is("step")) {
      tangents.add({node}, step(d[0], Shift::of(*node)));
    } else if (any_nonzero(d) && node->primitive->jvp) {
      tangents.add(results_of(node), node->primitive->jvp(fresh, d));
    }
  }
  for (int i = 0; i < static_cast<int>(program.outputs.size()); ++i) {
    const Operand& output = program.outputs[i];
    if (!output.is_floating() || !tangents(output.value)) continue;
    derivative.program.outputs.push_back(output.with(tangents(output.value)));
    derivative.of.push_back(i);
  }
  derivative.program = simplify(derivative.program);
  return derivative;
}

ReverseMode::ReverseMode(const Program& program, const Mask& wanted) : exposed_(expose_carries(program)) {
  // The results of loops that are worth saving are those that a backward pass would read if it had them all.
  Values candidates;
  for (const NodeRef& node : exposed_.nodes()) {
    if (!node->is("scan")) continue;
    for (const Value& result : results_of(node)) candidates.push_back(result);
  }
  if (!candidates.empty()) {
    const Program trial = gradients(wanted, differentiable_outputs(exposed_, wanted), candidates).program;
    const Nodes read = trial.nodes();
    for (size_t i = 0; i < candidates.size(); ++i) {
      if (std::count(read.begin(), read.end(), trial.inputs[program.inputs.size() + i].value.node) > 0)
        saved_.push_back(candidates[i]);
    }
  }
  for (const Value& value : saved_)
    exposed_.outputs.push_back(exposed_.temporary(value, program.has_batch()));
  forward_ = simplify(exposed_);
  differentiable_ = differentiable_outputs(exposed_, wanted);
}

Derivative ReverseMode::backward(const Mask& wanted, const Mask& given) const {
  return gradients(wanted, given, saved_);
}

Derivative ReverseMode::gradients(const Mask& wanted, const Mask& given, const Values& saved) const {
  Derivative derivative{{exposed_.computed_in, exposed_.inputs}, {}};
  Program& program = derivative.program;
  Rewrite cut;
  for (const Value& value : saved)
    cut.replace(value, program.add_input(exposed_.temporary(value, exposed_.has_batch())));

  const ValueSet active = active_values(exposed_, wanted);
  Partners cotangents(active);
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i]) cotangents.add(exposed_.outputs[i].value, program.add_input(exposed_.outputs[i]));
  }
  Nodes outer = exposed_.nodes();
  outer.erase(std::remove_if(outer.begin(), outer.end(), [](const NodeRef& node) { return node->in_loop; }),
              outer.end());
  pull_back(outer, cotangents);

  for (int i = 0; i < static_cast<int>(wanted.size()); ++i) {
    const Operand& input = exposed_.inputs[i];
    if (!cotangents(input.value)) continue;
    program.outputs.push_back(input.with(cotangents(input.value)));
    derivative.of.push_back(i);
  }
  cut.rebuild(program.nodes());
  program = simplify(program.with_results(cut(program.results())));
  return derivative;
}

}  // namespace glass::fusion
