// A compiled graph cannot pass a float that changes to an operator: Inductor would pin it, and AOTInductor
// has no way to. So an operator with Scalar arguments gets a private variant that takes each as a 0-d CPU
// tensor.
#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <ATen/core/dispatch/Dispatcher.h>

#include "binding/generic_kernels.h"

namespace glass::binding {
namespace {

bool is_scalar(const c10::Argument& argument) {
  return *argument.type() == *c10::NumberType::get() ||
         *argument.type() == *c10::OptionalType::get(c10::NumberType::get());
}

class TensorScalarsKernel final : public c10::OperatorKernel {
 public:
  explicit TensorScalarsKernel(const std::string& original)
      : original_(c10::Dispatcher::singleton().findSchemaOrThrow(original.c_str(), "")) {}

  void operator()(const c10::OperatorHandle& /*op*/, c10::DispatchKeySet /*keys*/, torch::jit::Stack* stack) {
    auto value = stack->end() - static_cast<int64_t>(original_.schema().arguments().size());
    for (const c10::Argument& argument : original_.schema().arguments()) {
      if (is_scalar(argument) && holds_tensor(*value))
        *value = value->toTensor().is_meta() ? 1.0 : value->toTensor().item<double>();
      ++value;
    }
    original_.callBoxed(stack);
  }

 private:
  c10::OperatorHandle original_;
};

}  // namespace

void define_with_tensor_scalars(torch::Library& library, const c10::FunctionSchema& schema,
                                const std::string& qualified_name) {
  if (std::none_of(schema.arguments().begin(), schema.arguments().end(), is_scalar)) return;
  const auto arguments = c10::fmap(schema.arguments(), [](const c10::Argument& argument) {
    if (is_scalar(argument)) return c10::Argument(argument.name(), c10::OptionalType::ofTensor());
    return c10::Argument(argument.name(), argument.type(), argument.real_type());
  });
  const std::string name = "_with_tensor_scalars_" + schema.name();
  // A replayed CUDA graph would keep the values that it was captured with.
  const std::vector<at::Tag> tags{at::Tag::pt2_compliant_tag, at::Tag::cudagraph_unsafe};
  library.def(schema.cloneWithName(name, "").cloneWithArguments(arguments), tags);
  library.impl(name.c_str(), torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd,
                                             torch::CppFunction::makeFromBoxedFunctor(
                                                 std::make_unique<TensorScalarsKernel>(qualified_name))));
}

}  // namespace glass::binding
