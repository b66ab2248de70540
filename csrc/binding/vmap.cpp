// Every operator broadcasts over batch dimensions, so a mapped dimension is just one more of them.
#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/functorch/PlumbingHelper.h>
#include <ATen/ops/empty.h>

#include "binding/generic_kernels.h"

namespace glass::binding {
namespace {

namespace functorch = at::functorch;
using torch::jit::Stack;

class VmapKernel final : public c10::OperatorKernel {
 public:
  explicit VmapKernel(const Declaration& declaration) : declaration_(declaration) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, Stack* stack) {
    const c10::impl::ExcludeDispatchKeyGuard below_vmap(c10::DispatchKey::FuncTorchBatched);
    const auto layer = functorch::maybeCurrentDynamicLayer();
    TORCH_CHECK(layer.has_value(), declaration_.name, ": a tensor has escaped from the vmap that made it");
    const int64_t level = layer->layerId();

    c10::IValue* arguments = stack->data() + stack->size() - declaration_.argument_names.size();
    TensorSet mapped;
    bool maps_index_list = false;
    for (size_t i = 0; i < declaration_.tensors.size(); ++i) {
      mapped[i] = holds_tensor(arguments[i]) && functorch::isBatchedAtLevel(arguments[i].toTensor(), level);
      maps_index_list |= mapped[i] && declaration_.tensors[i].is_index_list;
    }
    if (mapped.none()) return op.callBoxed(stack);
    if (maps_index_list) return call_joined(op, *stack, mapped, level, layer->batchSize());

    unwrap(arguments, mapped, level);
    op.callBoxed(stack);
    for (size_t i = stack->size() - op.schema().returns().size(); i < stack->size(); ++i) {
      (*stack)[i] = functorch::makeBatched((*stack)[i].toTensor(), std::optional<int64_t>(0), level);
    }
  }

 private:
  int64_t batch_rank(const c10::IValue* arguments, size_t i) const {
    const TensorDeclaration& declared = declaration_.tensors[i];
    if (!holds_tensor(arguments[i]) || declared.is_index_list) return 0;
    // Unchecked, the mapped dimension could stand in for a missing row or column dimension.
    const Tensor& sample = arguments[i].toTensor();
    TORCH_CHECK(sample.dim() >= declared.core_rank, declaration_.name, ": ", declaration_.argument_names[i],
                " has shape ", sample.sym_sizes(), " under vmap, but must have at least ", declared.core_rank,
                declared.core_rank == 1 ? " dimension" : " dimensions");
    return sample.dim() - declared.core_rank;
  }

  // Puts the mapped dimension in front of the highest batch rank. Other operands then broadcast along it.
  void unwrap(c10::IValue* arguments, TensorSet mapped, int64_t level) const {
    int64_t highest_rank = 0;
    for (size_t i = 0; i < declaration_.tensors.size(); ++i) {
      highest_rank = std::max(highest_rank, batch_rank(arguments, i));
    }
    for (size_t i = 0; i < declaration_.tensors.size(); ++i) {
      if (!mapped[i]) continue;
      int64_t padding = declaration_.tensors[i].is_index_list ? 0 : highest_rank - batch_rank(arguments, i);
      auto [samples, mapped_dim] = functorch::unwrapTensorAtLevel(arguments[i].toTensor(), level);
      if (*mapped_dim != 0) samples = samples.movedim(*mapped_dim, 0);
      for (; padding > 0; --padding) samples = samples.unsqueeze(1);
      arguments[i] = std::move(samples);
    }
  }

  // It also makes the operator's checks, some of which a joined call would pass by mistake.
  static SymDimVector shape_of_result(const c10::OperatorHandle& op, Stack arguments) {
    for (c10::IValue& argument : arguments) {
      if (!holds_tensor(argument)) continue;
      const Tensor& sample = argument.toTensor();
      argument = at::empty_symint(sample.sym_sizes(), sample.options().device(at::kMeta));
    }
    op.callBoxed(arguments);
    return SymDimVector(arguments.front().toTensor().sym_sizes());
  }

  // One index list serves a whole launch, so the samples' lists are joined into one.
  void call_joined(const c10::OperatorHandle& op, Stack& stack, TensorSet mapped, int64_t level,
                   const SymInt& count) const {
    const Stack arguments = torch::jit::pop(stack, declaration_.argument_names.size());
    Samples samples{{&declaration_, {arguments.begin(), arguments.end()}, {}, {}},
                    mapped,
                    count,
                    shape_of_result(op, arguments)};
    for (size_t i = 0; i < declaration_.tensors.size(); ++i) {
      samples.call.shapes.emplace_back();
      if (holds_tensor(arguments[i])) samples.call.shapes[i].emplace(arguments[i].toTensor().sym_sizes());
    }
    unwrap(samples.call.arguments.data(), mapped, level);
    const int64_t dim = declaration_.join_samples(samples);

    stack.insert(stack.end(), samples.call.arguments.begin(), samples.call.arguments.end());
    op.callBoxed(stack);
    const Tensor results =
        stack.back().toTensor().unflatten_symint(dim, {count, samples.result_shape.end()[dim]});
    stack.back() = functorch::makeBatched(results, std::optional<int64_t>(results.dim() + dim - 1), level);
  }

  const Declaration& declaration_;
};

}  // namespace

torch::CppFunction vmap_kernel(const Declaration& declaration) {
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<VmapKernel>(declaration));
}

}  // namespace glass::binding
