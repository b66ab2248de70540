// The derivatives of a fused call are fused calls, and so have derivatives themselves.
#include "binding/checks.h"
#include "binding/nodes.h"
#include "ops/fused/fused.h"

namespace glass::binding {
namespace {

// `values` are the operands, and then what the forward pass saved.
variable_list fused_gradients(const Fused::Reverse& reverse, const Mask& wanted, Tensors values,
                              const variable_list& grads) {
  Mask given;
  for (const Tensor& grad : grads) {
    given.push_back(grad.defined() && reverse.mode.differentiable()[given.size()]);
    if (given.back()) values.push_back(grad);
  }
  variable_list gradients(wanted.size());
  const Fused::Derivative& backward = reverse.backward(wanted, given);
  if (backward.of.empty()) return gradients;
  const Tensors found = backward.fused(values);
  for (size_t i = 0; i < found.size(); ++i) gradients[backward.of[i]] = found[i];
  return gradients;
}

class FusedBackward final : public autograd::Node {
 public:
  FusedBackward(const Fused::Reverse* reverse, at::TensorList operands) : reverse_(*reverse) {
    autograd::edge_list edges;
    for (const Tensor& operand : operands) {
      edges.push_back(autograd::impl::gradient_edge(operand));
      saved_.emplace_back(operand, /*is_output=*/false);
    }
    set_next_edges(std::move(edges));
  }

  void save(const Tensor& result) { saved_.emplace_back(result, /*is_output=*/true); }

  std::string name() const override { return "GlassFusedBackward"; }

  void release_variables() override {
    const std::lock_guard<std::mutex> lock(mutex_);
    for (autograd::SavedVariable& saved : saved_) saved.reset_data();
  }

  variable_list apply(variable_list&& grads) override {
    const std::lock_guard<std::mutex> lock(mutex_);
    return fused_gradients(reverse_, wanted(), unpack(), grads);
  }

  void compiled_args(compiled::CompiledNodeArgs& key) const override {
    key.collect(reverse_.forward.text);
    for (size_t i = 0; i < saved_.size(); ++i) key.collect(saved_[i], /*is_output=*/i >= num_outputs());
  }

  variable_list apply_with_saved(const variable_list& grads, compiled::SwapSavedVariables& swap) override {
    swap.before(saved_);
    const Tensors values = unpack();
    const auto backward = [&reverse = reverse_, wanted = wanted()](const variable_list& traced_grads,
                                                                   const std::vector<c10::IValue>& traced) {
      const Tensors values = c10::fmap(traced, [](const c10::IValue& value) { return value.toTensor(); });
      variable_list gradients = fused_gradients(reverse, wanted, values, traced_grads);
      // The graph adds up the gradients that are wanted, without looking for None.
      for (size_t i = 0; i < wanted.size(); ++i) {
        if (wanted[i] && !gradients[i].defined())
          gradients[i] = values[i].new_zeros_symint(values[i].sym_sizes());
      }
      return gradients;
    };
    variable_list gradients =
        trace_backward(*this, backward, grads, {values.begin(), values.end()},
                       std::vector<at::TypePtr>(values.size(), at::TensorType::get()), swap);
    swap.after(saved_);
    return gradients;
  }

 private:
  Mask wanted() const {
    Mask wanted;
    for (size_t i = 0; i < num_outputs(); ++i) wanted.push_back(task_should_compute_output(i));
    return wanted;
  }

  Tensors unpack() {
    return c10::fmap(saved_, [&](const autograd::SavedVariable& saved) { return saved.unpack(getptr()); });
  }

  const Fused::Reverse& reverse_;
  std::vector<autograd::SavedVariable> saved_;
};

void set_fused_tangents(const Fused& fused, at::TensorList operands, const Mask& has_tangent,
                        const Tensors& results) {
  const Fused::Derivative& derivative = fused.forward_mode(has_tangent);
  if (derivative.of.empty()) return;
  Tensors values(operands.begin(), operands.end());
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!has_tangent[i]) continue;
    values[i] = operands[i]._fw_primal(/*level=*/0);
    values.push_back(operands[i]._fw_grad(/*level=*/0).to(operands[i].scalar_type()));
  }
  const Tensors tangents = derivative.fused(values);
  for (size_t i = 0; i < tangents.size(); ++i)
    results[derivative.of[i]]._set_fw_grad(tangents[i], /*level=*/0, /*is_inplace_op=*/false);
}

// As two calls, the shared work's gradient is found once, from the sum of the items' gradients.
Tensors call_hoisted(const Fused::Hoisted& hoisted, at::TensorList operands) {
  Tensors values(operands.begin(), operands.end());
  for (Tensor& shared : hoisted.shared(c10::fmap(hoisted.inputs, [&](int input) { return operands[input]; })))
    values.push_back(std::move(shared));
  return hoisted.rest(values);
}

}  // namespace

Tensors fused_autograd(c10::DispatchKeySet keys, at::TensorList operands, std::string_view text) try {
  const auto redispatch = [&](std::string_view program) {
    const at::AutoDispatchBelowADInplaceOrView below;
    return redispatch_fused(keys & c10::after_autograd_keyset, operands, program);
  };
  Mask wanted, has_tangent;
  for (const Tensor& operand : operands) {
    wanted.push_back(operand.defined() && operand.requires_grad() && c10::GradMode::is_enabled());
    has_tangent.push_back(operand.defined() && operand._fw_grad(/*level=*/0).defined());
  }
  const auto any_of = [](const Mask& mask) { return std::count(mask.begin(), mask.end(), true) > 0; };
  if (!any_of(wanted) && !any_of(has_tangent)) return redispatch(text);

  const Fused& fused = Fused::of(text);
  [[maybe_unused]] const OpenSizes checked(fused.program, operands);
  if (!any_of(wanted)) {
    Tensors results = redispatch(text);
    set_fused_tangents(fused, operands, has_tangent, results);
    return results;
  }
  if (const auto& hoisted = fused.hoisted()) return call_hoisted(*hoisted, operands);

  const Fused::Reverse& reverse = fused.reverse_mode(wanted);
  const auto node = make_node<FusedBackward>(&reverse, operands);
  Tensors results = redispatch(reverse.forward.text);
  for (size_t i = 0; i < results.size(); ++i)
    autograd::set_history(reverse.mode.differentiable()[i] ? results[i] : Tensor(), node);
  if (any_of(has_tangent)) set_fused_tangents(reverse.forward, operands, has_tangent, results);
  // What is saved has its history and its tangent, and so higher derivatives are right.
  for (size_t i = fused.program.outputs.size(); i < results.size(); ++i) node->save(results[i]);
  announce(node);
  results.resize(fused.program.outputs.size());
  return results;
} catch (...) {
  rethrow_naming("glass::fused");
}

}  // namespace glass::binding
