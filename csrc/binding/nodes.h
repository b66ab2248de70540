// What our nodes in autograd's graph have in common.
#pragma once

#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#if __has_include(<torch/csrc/autograd/node_creation_hook.h>)
#include <torch/csrc/autograd/node_creation_hook.h>
#define GLASS_HAS_NODE_CREATION_HOOKS
#endif

namespace glass::binding {

namespace autograd = torch::autograd;
namespace compiled = torch::dynamo::autograd;
using autograd::variable_list;

// Newer PyTorch owns nodes through intrusive_ptr, older through shared_ptr.
template <class Node, class... Arguments>
auto make_node(const Arguments&... arguments) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Node>) {
    return c10::make_intrusive<Node>(arguments...);
  } else {
    return std::shared_ptr<Node>(new Node(arguments...), [](auto* node) { deleteNode(node); });
  }
}

// Called once a node has saved all that it will.
template <class Pointer>
void announce([[maybe_unused]] const Pointer& node) {
#ifdef GLASS_HAS_NODE_CREATION_HOOKS
  autograd::fire_node_creation_hooks(node);
#endif
}

// Puts a node's `backward(grads, values)` into compiled autograd's graph, and returns its results there.
inline variable_list trace_backward(const autograd::Node& node, const autograd::functional_apply_t& backward,
                                    const variable_list& grads, const std::vector<c10::IValue>& values,
                                    const std::vector<at::TypePtr>& types,
                                    compiled::SwapSavedVariables& swap) {
  const auto& compiler = compiled::getPyCompilerInterface();
  const std::string function = compiler->bind_function(swap.get_py_compiler(), node.name(), backward, types,
                                                       /*is_custom_function=*/true, /*is_traceable=*/true);
  const auto metadata = compiled::IValuePacker<std::vector<std::optional<autograd::InputMetadata>>>::pack(
      compiled::get_input_metadata(node.next_edges()));
  return compiler->call_function(swap.get_py_compiler(), "apply_functional", function, grads, values,
                                 metadata);
}

}  // namespace glass::binding
