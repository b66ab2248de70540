#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <ATen/core/dispatch/Dispatcher.h>

#include "binding/generic_kernels.h"

// ATen/autocast_mode.h includes every operator's declaration, and is slow to compile.
namespace at::autocast {
TORCH_API ScalarType get_autocast_dtype(DeviceType device_type);
TORCH_API Tensor cached_cast(ScalarType to_type, const Tensor& arg, DeviceType device_type);
}  // namespace at::autocast

namespace glass::binding {
namespace {

class AutocastKernel final : public c10::OperatorKernel {
 public:
  AutocastKernel(c10::DeviceType device, Autocast policy) : device_(device), policy_(policy) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, torch::jit::Stack* stack) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const at::ScalarType dtype =
        policy_ == Autocast::Float32 ? at::kFloat : at::autocast::get_autocast_dtype(device_);
    // cached_cast leaves float64 and integer tensors alone.
    for (size_t i = stack->size() - op.schema().arguments().size(); i < stack->size(); ++i) {
      c10::IValue& argument = (*stack)[i];
      if (holds_tensor(argument)) argument = at::autocast::cached_cast(dtype, argument.toTensor(), device_);
    }
    op.callBoxed(stack);
  }

 private:
  c10::DeviceType device_;
  Autocast policy_;
};

}  // namespace

torch::CppFunction autocast_kernel(c10::DeviceType device, Autocast policy) {
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<AutocastKernel>(device, policy));
}

}  // namespace glass::binding
