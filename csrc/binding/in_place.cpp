// In-place variants. Plain tensors are written directly; any others get the functional result copied in.
#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "binding/in_place.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/functorch/TensorWrapper.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include "binding/operator.h"
#include "binding/rules.h"
#include "core/overlap.h"

namespace glass::binding {
namespace {

using torch::jit::Stack;

// The tensor beneath all of torch.func's wrappers.
const Tensor& unwrapped(const Tensor& tensor) {
  if (const auto* batched = at::functorch::maybeGetBatchedImpl(tensor)) return unwrapped(batched->value());
  if (const auto* wrapper = at::functorch::maybeGetTensorWrapper(tensor)) return unwrapped(wrapper->value());
  return tensor;
}

bool share_storage(const Tensor& a, const Tensor& b) {
  return a.has_storage() && b.has_storage() && a.is_alias_of(b);
}

bool has_concrete_strides(const Tensor& tensor) {
  return tensor.layout() == at::kStrided && !tensor.is_nested() && tensor.has_storage() &&
         !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
}

bool has_address(const Tensor& tensor) {
  return !tensor.key_set().has_any(at::kTensorSubclassLike) && !tensor._is_zerotensor();
}

Footprint footprint_at(int64_t address, const Tensor& tensor) {
  return {address, tensor.element_size(), tensor.dim(), tensor.sizes().data(), tensor.strides().data()};
}

bool share_elements(const Tensor& a, const Tensor& b) {
  // Real tensors are compared by address, because two storages may wrap the same memory.
  const bool by_address = has_address(a) && has_address(b);
  if (by_address ? a.device() != b.device() : !share_storage(a, b)) return false;
  const auto footprint = [&](const Tensor& tensor) {
    return footprint_at(by_address ? reinterpret_cast<intptr_t>(tensor.const_data_ptr())
                                   : tensor.storage_offset() * tensor.element_size(),
                        tensor);
  };
  return overlaps(footprint(a), footprint(b));
}

// A clone that compilers cannot see through. Inductor would save a graph's input in place of its clone, and
// backward would then silently read the overwritten values.
Tensor snapshot(const Tensor& tensor) {
  static const Dispatched op("glass::_snapshot");
  return op(tensor);
}

Tensor snapshot_kernel(const Tensor& source) { return source.clone(at::MemoryFormat::Contiguous); }

void snapshot_vjp(const Call& /*call*/, const Tensor& grad, Derivatives& gradients) {
  gradients["source"] = grad;
}

Tensor snapshot_jvp(const Call& /*call*/, const Derivatives& tangents) {
  return snapshot(tangents["source"]);
}

class InPlaceKernel final : public c10::OperatorKernel {
 public:
  InPlaceKernel(const Declaration& functional, InPlaceDeclaration variant)
      : functional_(functional),
        variant_(std::move(variant)),
        functional_op_(c10::Dispatcher::singleton().findSchemaOrThrow(functional_.name.c_str(), "")),
        writer_op_(c10::Dispatcher::singleton().findSchemaOrThrow(variant_.writer_name.c_str(), "")) {}

  void operator()(const c10::OperatorHandle& /*op*/, c10::DispatchKeySet /*keys*/, Stack* stack) {
    const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, variant_.positions.size());
    Tensor target = arguments.front().toTensor();
    // The writer must stay out of graphs: Inductor drops the clone in `gemv_(x.clone(), A, x)` and may then
    // hand it a target that is also its input.
    const auto is_plain_argument = [](const c10::IValue& argument) {
      return !holds_tensor(argument) || is_plain(argument.toTensor());
    };
    try {
      check_given(name_of(0), target);
      check_overlap(arguments);
      if (std::all_of(arguments.begin(), arguments.end(), is_plain_argument)) {
        const at::AutoDispatchBelowAutograd below_autograd;
        writer_op_.callBoxed(stack);
      } else {
        compute_and_copy(arguments);
        torch::jit::drop(*stack, arguments.size());
      }
    } catch (...) {
      rethrow_naming(variant_.name);
    }
    stack->emplace_back(std::move(target));
  }

 private:
  const char* name_of(size_t argument) const {
    return functional_.argument_names[variant_.positions[argument]].c_str();
  }

  void check_overlap(c10::ArrayRef<c10::IValue> arguments) const {
    const Tensor& target = arguments.front().toTensor();
    check_target_is_distinct(name_of(0), target);
    for (size_t i = 1; i < arguments.size(); ++i) {
      if (holds_tensor(arguments[i]) && !variant_.may_overlap_target[variant_.positions[i]])
        check_target_is_apart(name_of(0), target, name_of(i), arguments[i].toTensor());
    }
  }

  // Backward needs an input's old values, and would refuse even a disjoint view once the version is bumped.
  bool needs_snapshot(c10::ArrayRef<c10::IValue> arguments, size_t i) const {
    if (!holds_tensor(arguments[i]) || !c10::GradMode::is_enabled()) return false;
    const Tensor &target = unwrapped(arguments.front().toTensor()),
                 &input = unwrapped(arguments[i].toTensor());
    // A graph's inputs may turn out to be views of one buffer, which tracing neither shows nor guards
    // against.
    const bool is_traced = input.is_floating_point() && c10::impl::TorchDispatchModeTLS::get_mode(
                                                            c10::impl::TorchDispatchModeKey::FUNCTIONAL);
    const bool is_shared = share_storage(target, input);
    for (size_t other = 0; other < arguments.size() && (is_shared || is_traced); ++other) {
      if (holds_tensor(arguments[other]) && (is_shared || arguments[other].toTensor().requires_grad()) &&
          functional_.tensors[variant_.positions[other]].gradient_reads[variant_.positions[i]])
        return true;
    }
    return false;
  }

  void compute_and_copy(c10::ArrayRef<c10::IValue> arguments) const {
    // The target's dtype is given, so autocast passes in-place operators by.
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const Tensor& target = arguments.front().toTensor();
    Stack call(arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i) {
      call[variant_.positions[i]] =
          needs_snapshot(arguments, i) ? c10::IValue(snapshot(arguments[i].toTensor())) : arguments[i];
    }
    functional_op_.callBoxed(call);
    const Tensor& result = call.front().toTensor();
    check_target(name_of(0), target, result.sym_sizes());
    target.copy_(result);
  }

  const Declaration& functional_;
  InPlaceDeclaration variant_;
  c10::OperatorHandle functional_op_, writer_op_;
};

void write_and_bump_version(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const Tensor target = torch::jit::last(*stack, op.schema().arguments().size()).front().toTensor();
  {
    const at::AutoDispatchBelowADInplaceOrView below;
    op.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, stack);
  }
  target.unsafeGetTensorImpl()->bump_version();
}

}  // namespace

// Symbolic strides go unchecked. They only reach compute_and_copy, which reads everything before it writes.
void check_target_is_distinct(const char* name, const Tensor& wrapped) {
  const Tensor& target = unwrapped(wrapped);
  TORCH_CHECK(!has_concrete_strides(target) || target.is_non_overlapping_and_dense() ||
                  !overlaps_itself(footprint_at(0, target)),
              name, " is overwritten, but overlaps itself (shape ", target.sizes(), ", strides ",
              target.strides(), "); use ", name, ".clone()");
}

void check_target_is_apart(const char* name, const Tensor& target, const char* input_name,
                           const Tensor& input) {
  const Tensor &written = unwrapped(target), &read = unwrapped(input);
  TORCH_CHECK(!has_concrete_strides(written) || !has_concrete_strides(read) || !share_elements(written, read),
              name, " is overwritten, but overlaps ", input_name, " in memory; use ", input_name, ".clone()");
}

torch::CppFunction in_place_kernel(const Declaration& functional, InPlaceDeclaration variant) {
  return torch::CppFunction::makeFromBoxedFunctor(
      std::make_unique<InPlaceKernel>(functional, std::move(variant)));
}

torch::CppFunction version_bump_kernel() {
  return torch::CppFunction::makeFromBoxedFunction<&write_and_bump_version>();
}

TORCH_LIBRARY_FRAGMENT(glass, library) {
  Operator(library, "_snapshot(Tensor source) -> Tensor", snapshot_kernel)
      .operand("source", kScalar)
      .derivatives(snapshot_vjp, snapshot_jvp);
}

}  // namespace glass::binding
