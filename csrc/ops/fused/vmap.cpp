// A kernel has one batch dimension, so a mapped dimension is joined to it.
#include <ATen/functorch/PlumbingHelper.h>

#include "binding/checks.h"
#include "ops/fused/fused.h"

namespace glass::binding {

Tensors fused_vmap(at::TensorList operands, std::string_view text) try {
  namespace functorch = at::functorch;
  const c10::impl::ExcludeDispatchKeyGuard below_vmap(c10::DispatchKey::FuncTorchBatched);
  const auto layer = functorch::maybeCurrentDynamicLayer();
  TORCH_CHECK(layer.has_value(), "a tensor has escaped from the vmap that made it");
  const int64_t level = layer->layerId();
  const Fused& fused = Fused::of(text);
  Mask mapped;
  for (const Tensor& operand : operands) mapped.push_back(functorch::isBatchedAtLevel(operand, level));
  if (std::count(mapped.begin(), mapped.end(), true) == 0) return fused(operands);

  const SymInt samples = layer->batchSize(), batch = OpenSizes(fused.program, operands).batch;
  const Fused& joined = fused.for_vmap(mapped);
  Tensors inputs;
  for (size_t i = 0; i < operands.size(); ++i) {
    const int axis = joined.program.inputs[i].batch_axis;
    auto [input, mapped_dim] = functorch::unwrapTensorAtLevel(operands[i], level);
    if (axis >= 0) {
      input = mapped_dim ? input.movedim(*mapped_dim, axis) : input.unsqueeze(axis);
      if (!fused.program.inputs[i].has_batch()) input = input.unsqueeze(axis + 1);
      SymDimVector shape(input.sym_sizes());
      shape[axis] = samples;
      shape[axis + 1] = batch;
      input = input.expand_symint(shape).flatten(axis, axis + 1);
    }
    inputs.push_back(input);
  }
  Tensors results = joined(inputs);
  for (size_t i = 0; i < results.size(); ++i) {
    const fusion::Operand& output = fused.program.outputs[i];
    const int axis = joined.program.outputs[i].batch_axis;
    Tensor result = results[i].unflatten_symint(axis, {samples, batch});
    if (!output.has_batch()) result = result.sum(axis + 1).to(dtype_of(output.stored));
    results[i] = functorch::makeBatched(result, std::optional<int64_t>(axis), level);
  }
  return results;
} catch (...) {
  rethrow_naming("glass::fused");
}

}  // namespace glass::binding
