// What an operator tells the generic kernels about itself, and what they show to its derivative rules.
#pragma once

#include <ATen/core/ivalue.h>

#include <bitset>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "binding/tensor.h"

namespace glass::binding {

class Call;
class Derivatives;
struct Samples;

// An operator's results, or their gradients or tangents, in the order of its schema.
using Results = c10::SmallVector<Tensor, 3>;

// Rules are written with operators that have rules themselves, and so differentiate to any order. A gradient
// may be left with the result's batch and in float32, for autograd to sum and round, and a tangent with a
// smaller batch. An undefined tensor is zero, and stands for an integer result too. A jvp of several steps is
// given its 16-bit tensors in float32, so that it rounds once.
using VjpOfSeveral = void (*)(const Call& call, const Results& grads, Derivatives& gradients);
using JvpOfSeveral = Results (*)(const Call& call, const Derivatives& tangents);

// The rules of an operator whose first result is the only differentiable one. `grad` is defined.
using Vjp = void (*)(const Call& call, const Tensor& grad, Derivatives& gradients);
using Jvp = Tensor (*)(const Call& call, const Derivatives& tangents);

// Rewrites a call that vmap maps over index lists as one call with every sample's segments. Returns the
// result's dimension, from the end, along which the samples' results then lie end to end.
using JoinSamples = int64_t (*)(Samples& samples);

// Some of an operator's tensor arguments, or of its results, by position.
using TensorSet = std::bitset<16>;

struct TensorDeclaration {
  bool is_index_list = false;
  int core_rank = 0;
  TensorSet gradient_reads, gradient_reads_results;
};

struct Declaration {
  std::string name;  // "glass::gemv"
  std::vector<std::string> argument_names, result_names;
  std::vector<TensorDeclaration> tensors;  // these are the first arguments
  std::function<std::remove_pointer_t<VjpOfSeveral>> vjp;
  std::function<std::remove_pointer_t<JvpOfSeveral>> jvp;
  JoinSamples join_samples = nullptr;
  bool recomputes_in_16_bits = false;

  size_t position(std::string_view argument) const;
};

// A call of an operator, by argument name. A vjp has only the tensors that the wanted gradients read.
class Call {
 public:
  // Whether the schema has this argument, and it is not None.
  bool has(std::string_view name) const;
  // Undefined for None.
  const Tensor& tensor(std::string_view name) const;
  SymIntArrayRef shape(std::string_view name) const { return shapes[declaration->position(name)].value(); }
  bool flag(std::string_view name) const { return argument(name).toBool(); }
  int64_t integer(std::string_view name) const { return argument(name).toInt(); }
  std::string_view text(std::string_view name) const { return argument(name).toStringView(); }
  const Tensor& result(size_t position = 0) const { return results[position]; }
  // It may be symbolic. A rule passes it on, because looking at its value would pin it in a graph.
  Scalar number(std::string_view name) const { return argument(name).toScalar(); }

  const Declaration* declaration = nullptr;
  c10::SmallVector<c10::IValue, 8> arguments;
  c10::SmallVector<std::optional<SymDimVector>, 3> shapes;
  Results results;

 private:
  const c10::IValue& argument(std::string_view name) const { return arguments[declaration->position(name)]; }
};

// A call under vmap. A mapped tensor has the samples along its first dimension.
struct Samples {
  Call call;
  TensorSet mapped;
  SymInt count;
  SymDimVector result_shape;  // of one sample

  bool is_mapped(std::string_view name) const { return mapped[call.declaration->position(name)]; }
  c10::IValue& operator[](std::string_view name) { return call.arguments[call.declaration->position(name)]; }
};

// The gradient or tangent of each tensor argument, by name.
class Derivatives {
 public:
  explicit Derivatives(const Declaration& declaration, TensorSet wanted = {})
      : tensors(declaration.tensors.size()), declaration_(declaration), wanted_(wanted) {}

  bool wants(std::string_view name) const { return wanted_[declaration_.position(name)]; }
  Tensor& operator[](std::string_view name) { return tensors[declaration_.position(name)]; }
  const Tensor& operator[](std::string_view name) const { return tensors[declaration_.position(name)]; }

  std::vector<Tensor> tensors;

 private:
  const Declaration& declaration_;
  TensorSet wanted_;
};

inline size_t Declaration::position(std::string_view argument) const {
  const auto found = std::find(argument_names.begin(), argument_names.end(), argument);
  TORCH_INTERNAL_ASSERT(found != argument_names.end(), name, " has no argument ", argument);
  return found - argument_names.begin();
}

inline bool Call::has(std::string_view name) const {
  const std::vector<std::string>& names = declaration->argument_names;
  const size_t position = std::find(names.begin(), names.end(), name) - names.begin();
  if (position < shapes.size()) return shapes[position].has_value();
  return position < arguments.size() && !arguments[position].isNone();
}

inline const Tensor& Call::tensor(std::string_view name) const {
  const c10::IValue& value = argument(name);
  if (value.isTensor()) return value.toTensor();
  TORCH_INTERNAL_ASSERT(!has(name), "a gradient of ", declaration->name, " does not declare that it reads ",
                        name);
  return kAbsent;
}

}  // namespace glass::binding
