// Every operator broadcasts over batch dimensions, so a mapped dimension is just one more of them.
#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/functorch/PlumbingHelper.h>
#include <ATen/ops/stack.h>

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

    unwrap(arguments, mapped, level);
    if (maps_index_list) {
      call_for_each_sample(op, *stack, mapped, layer->batchSize().guard_int(__FILE__, __LINE__));
    } else {
      op.callBoxed(stack);
    }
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

  // One index list serves a whole launch, so samples with lists of their own take a launch each.
  void call_for_each_sample(const c10::OperatorHandle& op, Stack& stack, TensorSet mapped,
                            int64_t count) const {
    TORCH_CHECK(count > 0, declaration_.name, ": vmap over indices or offsets needs at least one sample");
    const Stack arguments = torch::jit::pop(stack, declaration_.argument_names.size());
    std::vector<Tensor> results;
    for (int64_t sample = 0; sample < count; ++sample) {
      Stack call = arguments;
      for (size_t i = 0; i < declaration_.tensors.size(); ++i) {
        if (mapped[i]) call[i] = arguments[i].toTensor().select(0, sample);
      }
      op.callBoxed(call);
      TORCH_INTERNAL_ASSERT(call.size() == 1);
      results.push_back(call.front().toTensor());
    }
    stack.emplace_back(at::stack(results));
  }

  const Declaration& declaration_;
};

}  // namespace

torch::CppFunction vmap_kernel(const Declaration& declaration) {
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<VmapKernel>(declaration));
}

}  // namespace glass::binding
