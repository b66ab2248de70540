// Reverse and forward mode for any operator, as PyTorch's generated kernels do them for its own. Unlike
// torch::autograd::Function, this works under torch.func.
#include <ATen/core/dispatch/Dispatcher.h>

#include <cctype>
#include <functional>

#include "binding/generic_kernels.h"
#include "binding/nodes.h"
#include "binding/rules.h"

namespace glass::binding {
namespace {

using torch::jit::Stack;

variable_list run_vjp(const Call& call, const variable_list& grads, TensorSet wanted) {
  Derivatives gradients(*call.declaration, wanted);
  if (wanted.any() && std::any_of(grads.begin(), grads.end(), std::mem_fn(&Tensor::defined))) {
    // torch.compile traces backward under the forward's autocast.
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    call.declaration->vjp(call, Results(grads.begin(), grads.end()), gradients);
  }
  return std::move(gradients.tensors);
}

bool recomputes_results(const Call& call) {
  return call.declaration->recomputes_in_16_bits && call.arguments.front().toTensor().element_size() == 2;
}

// Compiled autograd passes a call's tensors and shapes through its graph. The other arguments are constants.
struct GraphInputs {
  explicit GraphInputs(const Call& call) {
    const at::TypePtr tensor_type = at::OptionalType::create(at::TensorType::get());
    for (size_t i = 0; i < call.shapes.size(); ++i) {
      if (!call.shapes[i]) continue;
      add(call.arguments[i], tensor_type);
      for (const SymInt& size : *call.shapes[i]) add(size, at::SymIntType::get());
    }
    for (const Tensor& result : call.results)
      add(result.defined() ? c10::IValue(result) : c10::IValue(), tensor_type);
  }

  static Call put_back(Call call, const std::vector<c10::IValue>& values) {
    auto value = values.begin();
    for (size_t i = 0; i < call.shapes.size(); ++i) {
      if (!call.shapes[i]) continue;
      call.arguments[i] = *value++;
      for (SymInt& size : *call.shapes[i]) size = value++->toSymInt();
    }
    for (Tensor& result : call.results) {
      if (value->isTensor()) result = value->toTensor();
      ++value;
    }
    return call;
  }

  void add(c10::IValue value, at::TypePtr type) {
    values.push_back(std::move(value));
    types.push_back(std::move(type));
  }

  std::vector<c10::IValue> values;
  std::vector<at::TypePtr> types;
};

class Backward final : public autograd::Node {
 public:
  explicit Backward(const Call& call) : call_(call) {
    saved_.resize(call.shapes.size());
    autograd::edge_list edges(saved_.size());
    TensorSet reads;
    for (size_t i = 0; i < saved_.size(); ++i) {
      if (!call.shapes[i]) continue;
      edges[i] = autograd::impl::gradient_edge(call.arguments[i].toTensor());
      if (!edges[i].is_valid()) continue;
      reads |= call.declaration->tensors[i].gradient_reads;
      reads_results_ |= call.declaration->tensors[i].gradient_reads_results;
    }
    set_next_edges(std::move(edges));
    if (recomputes_results(call)) {
      reads.set(0);
      reads_results_.reset();
    }
    for (size_t i = 0; i < saved_.size(); ++i) {
      if (call.shapes[i] && reads[i]) saved_[i] = {call.arguments[i].toTensor(), /*is_output=*/false};
      call_.arguments[i] = c10::IValue();
    }
  }

  void save_results(const Results& results) {
    saved_results_.resize(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (reads_results_[i]) saved_results_[i] = {results[i], /*is_output=*/true};
    }
  }

  // "glass::gemv_indexed" gives "GlassGemvIndexedBackward".
  std::string name() const override {
    std::string name;
    bool starts_word = true;
    for (const unsigned char letter : call_.declaration->name) {
      if (std::isalnum(letter)) name += static_cast<char>(starts_word ? std::toupper(letter) : letter);
      starts_word = !std::isalnum(letter);
    }
    return name + "Backward";
  }

  void release_variables() override {
    const std::lock_guard<std::mutex> lock(mutex_);
    for (autograd::SavedVariable& saved : saved_) saved.reset_data();
    for (autograd::SavedVariable& saved : saved_results_) saved.reset_data();
  }

  variable_list apply(variable_list&& grads) override {
    const std::lock_guard<std::mutex> lock(mutex_);
    return run_vjp(unpack(), grads, wanted());
  }

  void compiled_args(compiled::CompiledNodeArgs& key) const override {
    // All operators share this C++ type, so the name has to tell them apart.
    key.collect(call_.declaration->name);
    for (size_t i = 0; i < saved_.size(); ++i) {
      key.collect(saved_[i], /*is_output=*/false);
      key.collect(call_.shapes[i].has_value());
      if (call_.shapes[i]) key.collect(SymIntArrayRef(*call_.shapes[i]));
    }
    for (const autograd::SavedVariable& saved : saved_results_) key.collect(saved, /*is_output=*/true);
    for (const c10::IValue& constant : call_.arguments) {
      key.collect(constant.tagKind());
      key.collect(constant, /*nested=*/true);
    }
  }

  variable_list apply_with_saved(const variable_list& grads, compiled::SwapSavedVariables& swap) override {
    const Call constants = call_;
    for_each_traced([&](auto& value) { swap.before(value); });
    const GraphInputs inputs(unpack());
    const auto backward = [constants, wanted = wanted()](const variable_list& traced_grads,
                                                         const std::vector<c10::IValue>& values) {
      return run_vjp(GraphInputs::put_back(constants, values), traced_grads, wanted);
    };
    variable_list gradients = trace_backward(*this, backward, grads, inputs.values, inputs.types, swap);
    for_each_traced([&](auto& value) { swap.after(value); });
    return gradients;
  }

 private:
  // In the order in which compiled_args collects them.
  template <class Visit>
  void for_each_traced(Visit visit) {
    for (size_t i = 0; i < saved_.size(); ++i) {
      visit(saved_[i]);
      visit(call_.shapes[i]);
    }
    for (autograd::SavedVariable& saved : saved_results_) visit(saved);
  }

  TensorSet wanted() const {
    TensorSet wanted;
    for (size_t i = 0; i < saved_.size(); ++i) wanted[i] = task_should_compute_output(i);
    return wanted;
  }

  Call unpack() {
    Call call = call_;
    for (size_t i = 0; i < saved_.size(); ++i) {
      if (Tensor tensor = saved_[i].unpack(); tensor.defined()) call.arguments[i] = std::move(tensor);
    }
    for (size_t i = 0; i < saved_results_.size(); ++i) {
      if (reads_results_[i]) call.results[i] = saved_results_[i].unpack(getptr());
    }
    return call;
  }

  Call call_;  // without its tensors
  c10::SmallVector<autograd::SavedVariable, 3> saved_, saved_results_;
  TensorSet reads_results_;
};

// Several tangents are added up, and a solver's rule, which reads its result, multiplies and then solves.
bool has_several_steps(const Call& call, const Derivatives& tangents) {
  const std::vector<TensorDeclaration>& operands = call.declaration->tensors;
  return std::count_if(tangents.tensors.begin(), tangents.tensors.end(), std::mem_fn(&Tensor::defined)) > 1 ||
         std::any_of(operands.begin(), operands.end(),
                     [](const TensorDeclaration& operand) { return operand.gradient_reads_results.any(); });
}

bool is_differentiable(const Tensor& result) { return result.is_floating_point() || result.is_complex(); }

void set_tangents(Call call, const Results& results) {
  Derivatives tangents(*call.declaration);
  for (size_t i = 0; i < call.shapes.size(); ++i) {
    if (!call.shapes[i]) continue;
    const Tensor dual = call.arguments[i].toTensor();
    tangents.tensors[i] = dual._fw_grad(/*level=*/0);
    // Given the dual, the rule's own operators would ask for a tangent in turn, without end.
    if (tangents.tensors[i].defined()) call.arguments[i] = dual._fw_primal(/*level=*/0);
  }
  if (!recomputes_results(call)) call.results = results;
  if (has_several_steps(call, tangents)) {
    call = widened(std::move(call));
    for (Tensor& tangent : tangents.tensors) tangent = widened(tangent);
  }

  const Results of_results = call.declaration->jvp(call, tangents);
  for (size_t i = 0; i < of_results.size(); ++i) {
    const Tensor& result = results[i];
    if (!is_differentiable(result)) continue;
    Tensor tangent = of_results[i];
    const auto is_the_tangent = [&](const Tensor& other) { return other.is_same(tangent); };
    if (!tangent.defined()) {
      tangent = at::zeros_like(result);
    } else if (std::any_of(tangents.tensors.begin(), tangents.tensors.end(), is_the_tangent)) {
      // Otherwise an in-place update of the result would change an input's tangent.
      tangent = tangent.clone();
    }
    result._set_fw_grad(tangent.to(result.scalar_type()).expand_symint(result.sym_sizes()), /*level=*/0,
                        /*is_inplace_op=*/false);
  }
}

class AutogradKernel final : public c10::OperatorKernel {
 public:
  explicit AutogradKernel(const Declaration& declaration) : declaration_(declaration) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
    const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, declaration_.argument_names.size());
    bool reverse_mode = false;
    bool forward_mode = false;
    for (const c10::IValue& argument : arguments.slice(0, declaration_.tensors.size())) {
      if (!holds_tensor(argument)) continue;
      reverse_mode |= argument.toTensor().requires_grad();
      forward_mode |= argument.toTensor()._fw_grad(/*level=*/0).defined();
    }
    reverse_mode = reverse_mode && c10::GradMode::is_enabled();
    if (!reverse_mode && !forward_mode) return redispatch(op, keys, stack);

    const Call call = record(arguments);
    decltype(make_node<Backward>(call)) node;
    if (reverse_mode) node = make_node<Backward>(call);
    redispatch(op, keys, stack);

    Results results;
    for (const c10::IValue& result : torch::jit::last(*stack, call.results.size()))
      results.push_back(result.toTensor());
    // An integer result keeps its place among the node's gradients, with none to receive.
    for (const Tensor& result : results) {
      if (node) autograd::set_history(is_differentiable(result) ? result : Tensor(), node);
    }
    if (forward_mode) set_tangents(call, results);
    // Only now do the results have their tangents, without which forward-over-reverse would be silently
    // wrong.
    if (node) node->save_results(results);
    if (node) announce(node);
  }

 private:
  static void redispatch(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
    const at::AutoDispatchBelowADInplaceOrView below;
    op.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
  }

  Call record(c10::ArrayRef<c10::IValue> arguments) const {
    Call call;
    call.declaration = &declaration_;
    call.arguments.assign(arguments.begin(), arguments.end());
    call.shapes.resize(declaration_.tensors.size());
    call.results.resize(declaration_.result_names.size());
    for (size_t i = 0; i < call.shapes.size(); ++i) {
      if (!holds_tensor(arguments[i])) continue;
      const SymIntArrayRef shape = arguments[i].toTensor().sym_sizes();
      call.shapes[i].emplace(shape.begin(), shape.end());
    }
    return call;
  }

  const Declaration& declaration_;
};

}  // namespace

torch::CppFunction autograd_kernel(const Declaration& declaration) {
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<AutogradKernel>(declaration));
}

}  // namespace glass::binding
