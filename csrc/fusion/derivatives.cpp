#include "fusion/derivatives.h"

#include <algorithm>

#include "fusion/passes.h"
#include "fusion/terms.h"

namespace glass::fusion {
namespace {

using ValueSet = std::set<Value>;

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

// At some steps of a loop a partner may not exist, as when nothing uses the last carry. A zero in its place
// would become NaN at an infinite derivative. So it has flags, and means nothing unless one of them is set.
// Without flags it always exists.
using Flags = ValueSet;

Flags either(Flags a, const Flags& b) {
  if (a.empty() || b.empty()) return {};
  a.insert(b.begin(), b.end());
  return a;
}

Value exists(const Flags& flags) {
  Value any;
  for (const Value& flag : flags) any = any ? pointwise("maximum", {any, flag}) : flag;
  return any ? any : number(1);
}

// The tangent or cotangent of each active value.
class Partners {
 public:
  explicit Partners(const ValueSet& active) : active_(active) {}

  bool is_active(const Value& value) const { return active_.count(value) > 0; }
  const ValueSet& active() const { return active_; }

  Values with_partners() const {
    Values values;
    for (const auto& [value, partner] : partners_) values.push_back(value);
    return values;
  }

  // The flags under which any of these has a partner. There is no answer if none ever has.
  std::optional<Flags> flags_of(const Values& values) const {
    std::optional<Flags> flags;
    for (const Value& value : values) {
      if (const auto found = partners_.find(value); found != partners_.end())
        flags = either(found->second.flags, flags.value_or(found->second.flags));
    }
    return flags;
  }

  // It is zero at the steps where it does not exist but `flags` are set.
  Value operator()(const Value& value, const Flags& flags = {}) const {
    const auto found = partners_.find(value);
    return found == partners_.end() ? Value() : found->second.under(flags);
  }

  Values operator()(const Values& values, const Flags& flags = {}) const {
    Values found;
    for (const Value& value : values) found.push_back((*this)(value, flags));
    return found;
  }

  void add(const Value& value, const Value& term, const Flags& flags = {}) {
    if (!term || !is_active(value)) return;
    const Flags both = either(flags, flags_of({value}).value_or(flags));
    const Value total = (*this)(value, both), more = Partner{term, flags}.under(both);
    const std::optional<Length>& steps = value.type().steps;
    partners_[value] = {
        steps ? sequence_of(step(total) + step(more), *steps) : total + broadcast(more, value.shape()), both};
  }

  void add(const Values& values, const Values& terms, const Flags& flags = {}) {
    for (size_t i = 0; i < terms.size(); ++i) add(values[i], terms[i], flags);
  }

  void erase(const Values& values) {
    for (const Value& value : values) partners_.erase(value);
  }

 private:
  struct Partner {
    Value value;
    Flags flags;

    Value under(const Flags& wider) const { return flags == wider ? value : where(exists(flags), value, 0); }
  };

  const ValueSet& active_;
  std::map<Value, Partner> partners_;
};

// A step starts with a partner of `entry`, and hands that of `exit` to the next. `initial` may be zero.
struct Carried {
  Value entry, exit, initial;
};

// Gives `loop` a carry for each of `carried`, and then for their flags. `propagate` differentiates a step.
Partners carry_partners(const std::vector<Carried>& carried, const Partners& others, Scan& loop,
                        const std::function<void(Partners&)>& propagate, bool shares_flag = true) {
  Partners partners = others;
  const Value has_begun = carry(number(0));
  Values carries, flags;
  for (const auto& [entry, exit, initial] : carried) {
    carries.push_back(carry(or_zeros(initial, entry)));
    flags.push_back(shares_flag ? has_begun : carry(number(initial ? 1 : 0)));
    partners.add(entry, carries.back(), shares_flag && initial ? Flags() : Flags{flags.back()});
  }
  propagate(partners);
  // One flag is enough if all exist after the first step, as they usually do.
  const auto may_lapse = [&](const Carried& each) { return partners.flags_of({each.exit}) != Flags(); };
  if (shares_flag && std::any_of(carried.begin(), carried.end(), may_lapse))
    return carry_partners(carried, others, loop, propagate, /*shares_flag=*/false);

  for (size_t i = 0; i < carried.size(); ++i) {
    loop.carries.push_back(carries[i]);
    loop.nexts.push_back(or_zeros(partners(carried[i].exit), carries[i]));
  }
  if (shares_flag && !flags.empty()) flags.resize(1);
  for (size_t i = 0; i < flags.size(); ++i) {
    const std::optional<Flags> next = partners.flags_of({carried[i].exit});
    loop.carries.push_back(flags[i]);
    loop.nexts.push_back(next ? exists(*next) : number(0));
  }
  return partners;
}

void push_through(const NodeRef& node, Rewrite& primal, Partners& tangents) {
  if (node->operands.empty()) return;
  const NodeRef fresh = make_node(*node->primitive, primal(node->operands), node->attributes);
  primal.replace(node, results_of(fresh));
  const std::optional<Flags> flags = tangents.flags_of(node->operands);
  if (!flags) return;
  const Values d = tangents(node->operands, *flags);
  if (node->is("step")) {
    tangents.add({node}, step(d[0], Shift::of(*node)));
  } else if (node->primitive->jvp) {
    tangents.add(results_of(node), node->primitive->jvp(fresh, d), *flags);
  }
}

// One loop carries the values and their tangents.
void push_through_scan(const NodeRef& node, Rewrite& primal, Partners& tangents) {
  const Scan old = Scan::of(*node);
  Scan added{old.length};
  std::vector<Carried> carried;
  std::vector<int> places(node->results.size());
  for (size_t i = 0; i < old.carries.size(); ++i) {
    if (!tangents.is_active(old.carries[i])) continue;
    places[i] = static_cast<int>(old.carries.size() + carried.size());
    carried.push_back({old.carries[i], old.nexts[i], tangents(old.carries[i].node->operands[0])});
  }
  const Partners inner = carry_partners(carried, tangents, added, [&](Partners& partners) {
    for (const NodeRef& each : old.body()) {
      if (each->in_loop) push_through(each, primal, partners);
    }
  });
  Scan both{old.length, old.direction, primal(old.carries), primal(old.nexts), primal(old.ys)};
  both.carries.insert(both.carries.end(), added.carries.begin(), added.carries.end());
  both.nexts.insert(both.nexts.end(), added.nexts.begin(), added.nexts.end());
  for (size_t i = 0; i < old.ys.size(); ++i) {
    if (!tangents.is_active(old.ys[i])) continue;
    places[old.carries.size() + i] = static_cast<int>(both.carries.size() + both.ys.size());
    both.ys.push_back(or_zeros(inner(old.ys[i]), old.ys[i]));
  }
  const NodeRef fresh = both.node();
  for (const Value& result : results_of(node)) {
    const int skipped = result.type().steps ? static_cast<int>(added.carries.size()) : 0;
    primal.replace(result, {fresh, result.index + skipped});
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
  // What each of its last carries is the cotangent of, and the `step` that each of its ys belongs to.
  Values targets, steps;
  std::vector<Carried> carried;
  for (size_t i = 0; i < carries; ++i) {
    if (needed.count(forward.carries[i]) == 0) continue;
    carried.push_back({forward.nexts[i], forward.carries[i], g[i]});
    targets.push_back(forward.carries[i].node->operands[0]);
  }
  Partners inner = carry_partners(carried, Partners(outer.active()), backward, [&](Partners& partners) {
    for (size_t i = carries; i < g.size(); ++i) partners.add(forward.ys[i - carries], step(g[i]));
    pull_back(forward.body(), partners);
  });
  inner.erase(forward.carries);
  // A flag has no target.
  targets.resize(backward.carries.size());
  for (const Value& value : inner.with_partners()) {
    if (value.is("step")) {
      backward.ys.push_back(inner(value));
      steps.push_back(value);
    } else {
      backward.nexts.push_back(backward.carries.emplace_back(carry(zeros(value.shape()))) + inner(value));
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
  for (size_t i = 0; i < targets.size(); ++i) {
    if (targets[i]) outer.add(targets[i], results[i]);
  }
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
    const Values results = results_of(node);
    const std::optional<Flags> flags = cotangents.flags_of(results);
    if (!flags) continue;
    const Values g = cotangents(results, *flags);
    cotangents.erase(results);
    if (node->is("scan")) {
      pull_through_scan(node, g, cotangents);
    } else {
      cotangents.add(node->operands, primitive.vjp ? primitive.vjp(node, g) : transposed_jvp(node, g),
                     *flags);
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
    } else if (!node->in_loop) {
      push_through(node, primal, tangents);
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
