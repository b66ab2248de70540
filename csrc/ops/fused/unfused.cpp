// A value is a tensor whose first dimension is the batch, or 1. A sequence has its steps before that.
#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>

#include "binding/operator.h"
#include "binding/rules.h"
#include "fusion/terms.h"
#include "ops/fused/fused.h"

namespace glass::binding {
namespace {

using fusion::Shape;

// Arguments that are left off take their defaults.
Tensors call_by_name(const std::string& name, const char* overload, std::vector<c10::IValue> stack) {
  const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), overload);
  op.schema().checkAndNormalizeInputs(stack);
  op.callBoxed(stack);
  return c10::fmap(stack, [](const c10::IValue& result) { return result.toTensor(); });
}

template <class... Arguments>
Tensors ours(const std::string& name, const Arguments&... arguments) {
  return call_by_name("glass::" + name, "", {c10::IValue(arguments)...});
}

Tensor with_batch(const Tensor& x, int64_t batch, int dim = 0) {
  Shape shape = x.sizes().vec();
  shape[dim] = batch;
  return x.expand(shape);
}

// The window of a contiguous tensor, and the dimensions along which that is still to be flipped.
std::pair<Tensor, Shape> unflipped(const Tensor& x, const fusion::Window& window) {
  Shape strides{fusion::product(x.sizes().slice(1).vec())}, flips;
  for (const int64_t stride : window.strides) {
    if (stride < 0) flips.push_back(static_cast<int64_t>(strides.size()));
    strides.push_back(std::abs(stride));
  }
  return {
      x.as_strided(fusion::joined({x.size(0)}, window.shape), strides, x.storage_offset() + window.lowest()),
      flips};
}

Tensor flip(const Tensor& x, const Shape& dims) { return dims.empty() ? x : x.flip(dims); }

Tensor nan_if_failed(const Tensors& result_and_info) {
  const Tensor& result = result_and_info[0];
  return result.masked_fill(as_matrices(result_and_info[1].ne(0)), NAN);
}

Tensors run_routine(const fusion::Node& node, const Tensors& x) {
  const std::string name(node.primitive->name);
  const bool flag = !node.attributes.empty() && node.attributes[0][0] != 0;
  if (name == "detach" || name == "with_derivative") return {x[0]};
  if (name == "sum") return {x[0].sum(-1)};
  if (name == "max") return {x[0].amax(-1)};
  if (name == "solve_lower") return ours("trsm", x[0], x[1], false, false, flag);
  if (name == "cholesky") {
    const Tensors found = ours("cholesky_ex", x[0]);
    return {nan_if_failed(found), found[1]};
  }
  if (name == "lu") {
    const Tensors found = ours("lu_factor_ex", x[0], flag);
    return {found[0], found[1].sub(1), found[2]};
  }
  if (name == "exchange") {
    const int64_t n = x[1].size(-2);
    const Tensor pivots = x[0].nan_to_num().clamp(0, n - 1).to(at::kInt).add(1);
    return ours("lu_solve", identity_like(x[1], n, x[1].scalar_type()), pivots, x[1], true, flag);
  }
  // With one more dimension, B cannot be taken for vectors.
  if (name == "solve")
    return {nan_if_failed(ours("solve_ex", transposed_if(flag, x[0]), x[1].unsqueeze(0))).squeeze(0)};
  if (name == "slogdet") {
    const Tensors found = ours("slogdet", x[0]);
    return {found[1], found[0]};
  }
  if (name == "cofactors") return ours("_det_gradient", x[0], c10::IValue(), false);
  if (name == "svd" || name == "full_svd") {
    const Tensors found = ours("svd", x[0], name == "full_svd");
    return {found[0], found[1], found[2].mT()};
  }
  if (name == "qr" || name == "full_qr") return ours("_qr", x[0], name == "full_qr");
  if (name == "solve_skew") return ours("_solve_skew", x[0], x[1]);
  TORCH_CHECK(name != "lu_det" && name != "lu_cofactors", name, " cannot run unfused");
  return call_by_name("glass::" + name, "", {x.begin(), x.end()});
}

Tensor run_pointwise(const fusion::Node& node, const Tensors& x) {
  if (node.is("where")) return x[1].where(x[0].ne(0), x[2]);
  const bool has_one_form =
      x.size() == 1 || node.is("atan2") || node.is("hypot") || node.is("maximum") || node.is("minimum");
  const char* overload = has_one_form ? "" : node.is("pow") ? "Tensor_Tensor" : "Tensor";
  return call_by_name(fusion::concat("aten::", node.primitive->name), overload, {x.begin(), x.end()})[0];
}

class Interpreter {
 public:
  Interpreter(const fusion::Program& program, at::TensorList operands, const OpenSizes& sizes)
      : batch_(sizes.batch.expect_int()),
        steps_(sizes.known_steps()),
        options_(operands[0].options().dtype(dtype_of(program.computed_in))) {
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto [tensor, axes] = with_axes(operands[i].to(options_), program.inputs[i]);
      values_[program.inputs[i].value] = tensor.movedim(axes, first_axes(axes));
    }
    for (const fusion::NodeRef& node : program.nodes()) {
      if (!node->in_loop && !node->is("input")) run(node);
    }
  }

  Tensor result(const fusion::Operand& output) const {
    const int batch_dim = output.steps_axis >= 0;
    Tensor tensor = with_batch(values_.at(output.value), batch_, batch_dim);
    if (!output.has_batch()) tensor = tensor.sum(batch_dim);
    const Shape axes = open_axes(output);
    return tensor.movedim(first_axes(axes), axes)
        .to(dtype_of(output.stored))
        .clone(at::MemoryFormat::Contiguous);
  }

 private:
  static Shape open_axes(const fusion::Operand& operand) {
    Shape axes;
    for (const int axis : {operand.steps_axis, operand.batch_axis}) {
      if (axis >= 0) axes.push_back(axis);
    }
    return axes;
  }

  static Shape first_axes(const Shape& axes) {
    return axes.size() == 2 ? Shape{0, 1} : Shape(axes.size(), 0);
  }

  static std::pair<Tensor, Shape> with_axes(const Tensor& tensor, const fusion::Operand& input) {
    if (input.has_batch()) return {tensor, open_axes(input)};
    return {tensor.unsqueeze(-1), fusion::joined(open_axes(input), {-1})};
  }

  void run(const fusion::NodeRef& node) {
    if (node->is("scan")) return run_scan(node);
    const Tensors results =
        computed(*node, c10::fmap(node->operands, [&](const fusion::Value& x) { return values_.at(x); }));
    for (const fusion::Value& value : fusion::results_of(node))
      values_[value] = results[value.index].to(options_);
  }

  Tensors computed(const fusion::Node& node, const Tensors& x) const {
    const Shape shape = fusion::joined({1}, node.results[0].shape);
    if (node.is("constant")) return {at::tensor(node.numbers, at::kDouble).view(shape)};
    if (node.is("length")) return {at::tensor(fusion::checked_length(node.attributes[0]).given(steps_))};
    if (node.is("band"))
      return {at::ones(shape, options_).tril_(-node.attributes[0][2]).triu_(-node.attributes[0][3])};
    if (node.is("view")) return {std::apply(flip, unflipped(x[0].contiguous(), fusion::window_of(node)))};
    if (node.is("embed")) {
      const Tensor whole = with_batch(x[0], x[0].size(0) == 1 ? x[1].size(0) : x[0].size(0))
                               .clone(at::MemoryFormat::Contiguous);
      const auto [window, flips] = unflipped(whole, fusion::window_of(node));
      window.copy_(flip(x[1], flips));
      return {whole};
    }
    if (node.is("take")) {
      const Tensor padded = at::cat({x[0].slice(-1, 0, 1).clone().zero_(), x[0]}, -1);
      return {padded.index_select(-1, at::tensor(node.attributes[0]).add_(1).to(options_.device()))};
    }
    return node.primitive->form == fusion::Form::Pointwise ? Tensors{run_pointwise(node, x)}
                                                           : run_routine(node, x);
  }

  void run_scan(const fusion::NodeRef& node) {
    const fusion::Scan scan = fusion::Scan::of(*node);
    const fusion::Nodes body = scan.body();
    const int64_t length = std::max<int64_t>(scan.length.given(steps_), 0);
    Tensors carries = c10::fmap(
        scan.carries, [&](const fusion::Value& carry) { return values_.at(carry.node->operands[0]); });
    const Tensors ys = c10::fmap(scan.ys, [&](const fusion::Value& y) {
      return at::empty(fusion::joined({length, batch_}, y.shape()), options_);
    });
    for (int64_t done = 0; done < length; ++done) {
      const int64_t t = scan.direction == fusion::Scan::kBackwards ? length - 1 - done : done;
      for (size_t i = 0; i < carries.size(); ++i) values_[scan.carries[i]] = carries[i];
      for (const fusion::NodeRef& inner : body) {
        if (inner->is("step")) {
          values_[{inner}] = read_step(*inner, t);
        } else if (inner->in_loop && !inner->is("carry")) {
          run(inner);
        }
      }
      for (size_t i = 0; i < carries.size(); ++i) carries[i] = values_.at(scan.nexts[i]);
      for (size_t i = 0; i < ys.size(); ++i) ys[i].select(0, t).copy_(values_.at(scan.ys[i]));
    }
    carries.insert(carries.end(), ys.begin(), ys.end());
    for (const fusion::Value& value : fusion::results_of(node)) values_[value] = carries[value.index];
  }

  Tensor read_step(const fusion::Node& step, int64_t t) const {
    const fusion::Shift shift = fusion::Shift::of(step);
    const Tensor& sequence = values_.at(step.operands[0]);
    const int64_t position = shift.first.given(steps_) + (shift.backwards ? -t : t);
    if (0 <= position && position < sequence.size(0)) return sequence.select(0, position);
    return sequence.new_zeros(sequence.sizes().slice(1));
  }

  int64_t batch_;
  Shape steps_;
  at::TensorOptions options_;
  std::map<fusion::Value, Tensor> values_;
};

}  // namespace

Tensors run_unfused(const fusion::Program& program, at::TensorList operands, const OpenSizes& sizes) {
  const Interpreter interpreter(program, operands, sizes);
  return c10::fmap(program.outputs,
                   [&](const fusion::Operand& output) { return interpreter.result(output); });
}

}  // namespace glass::binding
