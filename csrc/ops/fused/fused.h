// A program that has been parsed, and all that has been made from it. Each is kept for the life of the
// process, because autograd nodes and captured graphs may use it at any time.
#pragma once

#include <mutex>

#include "binding/tensor.h"
#include "fusion/derivatives.h"
#include "fusion/select.h"
#include "fusion/split.h"

namespace glass::binding {

using Tensors = std::vector<Tensor>;
using fusion::Mask;

// Values that are each made once, by the first thread to ask.
template <class Key, class Value>
class Memo {
 public:
  template <class Make>
  const Value& get(const Key& key, Make make) const {
    const std::lock_guard<std::mutex> lock(mutex_);
    auto found = values_.find(key);
    if (found == values_.end()) found = values_.emplace(key, make()).first;
    return found->second;
  }

 private:
  mutable std::mutex mutex_;
  mutable std::map<Key, Value> values_;
};

class Compiled;

class Fused {
 public:
  static const Fused& of(std::string_view text);
  static const Fused& of(const fusion::Program& program);

  // Calls the operator, through the dispatcher.
  Tensors operator()(at::TensorList operands) const;

  struct Derivative {
    const Fused& fused;
    std::vector<int> of;
  };
  struct Reverse {
    fusion::ReverseMode mode;
    const Fused& forward;
    // By the inputs that are wanted and the cotangents that are given.
    std::unique_ptr<Memo<std::pair<Mask, Mask>, Derivative>> backwards;

    const Derivative& backward(const Mask& wanted, const Mask& given) const;
  };
  // The work that all items share, the inputs that it takes, and the rest, which also takes its outputs.
  struct Hoisted {
    const Fused& shared;
    std::vector<int> inputs;
    const Fused& rest;
  };

  const Derivative& forward_mode(const Mask& has_tangent) const;
  const Reverse& reverse_mode(const Mask& wanted) const;
  const std::optional<Hoisted>& hoisted() const;
  // With a batch for the `mapped` inputs, and for every output, in front if it had none.
  const Fused& for_vmap(const Mask& mapped) const;
  const Compiled& compiled(c10::Device device) const;

  const std::string text;
  const fusion::Program program;

 private:
  explicit Fused(std::string_view text);

  Memo<Mask, Derivative> forward_modes_;
  Memo<Mask, Reverse> reverse_modes_;
  Memo<bool, std::optional<Hoisted>> hoisted_;
  Memo<Mask, const Fused*> mapped_;
  Memo<std::array<int, 4>, std::shared_ptr<const Compiled>> compiled_;
};

// The sizes that a program leaves open.
struct OpenSizes {
  // Checks the operands against the program's inputs.
  OpenSizes(const fusion::Program& program, at::TensorList operands);

  SymDimVector shape_of(const fusion::Operand& operand) const;
  fusion::Shape known_steps() const;

  SymInt batch = 1;
  std::array<SymInt, fusion::kMostSymbols> steps;
};

at::ScalarType dtype_of(fusion::Stored stored);

// The operator's kernels.
Tensors run_fused(at::TensorList operands, std::string_view text);
Tensors fused_autograd(c10::DispatchKeySet keys, at::TensorList operands, std::string_view text);
Tensors fused_vmap(at::TensorList operands, std::string_view text);

Tensors redispatch_fused(c10::DispatchKeySet keys, at::TensorList operands, std::string_view text);
// Runs a program one node at a time, on the operators.
Tensors run_unfused(const fusion::Program& program, at::TensorList operands, const OpenSizes& sizes);

}  // namespace glass::binding
