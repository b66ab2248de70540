// torch.ops.glass.fused, which carries its whole program in its arguments.
#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "binding/aten_call.h"
#include "binding/checks.h"
#include "ops/fused/compiled.h"

namespace glass::binding {
namespace {

const auto& fused_handle() {
  static const auto handle =
      c10::Dispatcher::singleton().findSchemaOrThrow("glass::fused", "").typed<decltype(run_fused)>();
  return handle;
}

}  // namespace

at::ScalarType dtype_of(fusion::Stored stored) {
  // In the order of Stored.
  constexpr at::ScalarType kDtypes[] = {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16,
                                        at::kBool,  at::kInt,    at::kLong};
  return kDtypes[static_cast<int>(stored)];
}

OpenSizes::OpenSizes(const fusion::Program& program, at::TensorList operands) {
  TORCH_CHECK(!operands.empty() && operands.size() == program.inputs.size(), "the program has ",
              program.inputs.size(), " inputs and needs at least one, but got ", operands.size(),
              " operands");
  // The first operand that has a size gives it.
  for (size_t i = operands.size(); i-- > 0;) {
    const fusion::Operand& input = program.inputs[i];
    const Tensor& operand = operands[i];
    TORCH_CHECK(operand.defined() && operand.layout() == at::kStrided && !operand.is_nested(), "operand ", i,
                " must be a dense tensor");
    TORCH_CHECK(operand.device() == operands[0].device(), "operand ", i, " is on ", operand.device(),
                ", but operand 0 is on ", operands[0].device());
    TORCH_CHECK(operand.scalar_type() == dtype_of(input.stored) && operand.dim() == input.rank(), "operand ",
                i, " is ", operand.scalar_type(), " with ", operand.dim(), " dimensions, but must be ",
                dtype_of(input.stored), " with ", input.rank());
    if (input.has_batch()) batch = operand.sym_size(input.batch_axis);
    if (const auto& length = input.value.type().steps; length && length->symbol >= 0)
      steps[length->symbol] = operand.sym_size(input.steps_axis) - length->offset;
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    const SymDimVector shape = shape_of(program.inputs[i]);
    for (int dim = 0; dim < operands[i].dim(); ++dim) {
      TORCH_CHECK(operands[i].sym_size(dim).sym_eq(shape[dim]).expect_true(__FILE__, __LINE__), "operand ", i,
                  " has shape ", operands[i].sym_sizes(), ", but must have ", SymIntArrayRef(shape));
    }
  }
}

SymDimVector OpenSizes::shape_of(const fusion::Operand& operand) const {
  const fusion::Length length = operand.value.type().steps.value_or(fusion::Length());
  SymDimVector shape;
  auto extent = operand.value.shape().begin();
  for (int axis = 0; axis < operand.rank(); ++axis) {
    shape.push_back(axis == operand.batch_axis   ? batch
                    : axis != operand.steps_axis ? SymInt(*extent++)
                    : length.symbol < 0          ? SymInt(length.offset)
                                                 : steps[length.symbol] + length.offset);
  }
  return shape;
}

fusion::Shape OpenSizes::known_steps() const {
  fusion::Shape known;
  for (const SymInt& count : steps) known.push_back(count.expect_int());
  return known;
}

Tensors Fused::operator()(at::TensorList operands) const { return fused_handle().call(operands, text); }

Tensors redispatch_fused(c10::DispatchKeySet keys, at::TensorList operands, std::string_view text) {
  return fused_handle().redispatch(keys, operands, text);
}

Tensors run_fused(at::TensorList operands, std::string_view text) try {
  const Fused& fused = Fused::of(text);
  const OpenSizes sizes(fused.program, operands);
  for (const Tensor& operand : operands) check_tensor("an operand", operand, kScalar);
  if (only_traces_shape(operands[0])) {
    Tensors results;
    for (const fusion::Operand& output : fused.program.outputs)
      results.push_back(operands[0].new_empty_symint(sizes.shape_of(output), dtype_of(output.stored)));
    return results;
  }
  const AtenCall aten_call;
  return fused.compiled(operands[0].device()).run(operands, sizes);
} catch (...) {
  rethrow_naming("glass::fused");
}

TORCH_LIBRARY_FRAGMENT(glass, library) {
  library.def("fused(Tensor[] operands, str program) -> Tensor[]", {at::Tag::pt2_compliant_tag});
  library.impl("fused", torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, TORCH_FN(run_fused)));
  library.impl("fused", torch::dispatch(c10::DispatchKey::Autograd, TORCH_FN(fused_autograd)));
  library.impl("fused", torch::dispatch(c10::DispatchKey::FuncTorchBatched, TORCH_FN(fused_vmap)));
}

}  // namespace glass::binding
