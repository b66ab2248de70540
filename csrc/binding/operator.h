// Defines an operator, and calls one through the dispatcher.
#pragma once

#include <torch/library.h>

#include <memory>

#include "binding/checks.h"
#include "binding/generic_kernels.h"

namespace glass::binding {

// Among the things that a gradient reads, this stands for the first result. Others go by their own names.
inline constexpr std::string_view kResult = "result";

// Registers an operator with the dispatcher, one aspect for each method. Tensors come first in the schema,
// and each is declared with operand() or index_lists().
class Operator {
 public:
  using Names = std::initializer_list<std::string_view>;

  // `kernel` checks, allocates and computes. It serves every device, Meta included.
  template <class Function>
  Operator(torch::Library& library, const char* schema, Function* kernel, std::vector<at::Tag> tags = {})
      : library_(library), declaration_(define(library, schema, std::move(tags))) {
    implement(declaration_.name, c10::DispatchKey::CompositeExplicitAutograd,
              guarded(declaration_.name, schema, kernel));
  }

  // An operator that `kernel` writes with others, from which it gets its derivatives and transforms.
  template <class Function>
  static void composite(torch::Library& library, const char* schema, Function* kernel) {
    const std::string name = "glass::" + torch::schema(schema).name();
    library.def(schema, {at::Tag::pt2_compliant_tag});
    for (const c10::DispatchKey key : kDecomposingKeys)
      library.impl(name.c_str(), torch::dispatch(key, guarded(name, schema, kernel)));
  }

  // A tensor with batch dimensions; one of integers, such as pivots, has no gradient. Backward keeps only the
  // arguments and results that the wanted gradients read.
  Operator& operand(std::string_view name, int core_rank, Names gradient_reads = {});
  // 1-D integer tensors that the whole batch shares.
  Operator& index_lists(Names names, JoinSamples join_samples);
  Operator& derivatives(Vjp vjp, Jvp jvp);
  Operator& derivatives(VjpOfSeveral vjp, JvpOfSeveral jvp);
  // For rules that need more precision than 16-bit results have. They are then given the first operand and no
  // results.
  Operator& recomputes_in_16_bits();
  Operator& autocast(Autocast policy);

  // An in-place variant that overwrites its first argument, and has the same argument names. `kernel` returns
  // nothing.
  template <class Function>
  Operator& in_place(const char* schema, Function* kernel, Names may_overlap_target = {}) {
    const std::string writer = define_in_place(schema, may_overlap_target);
    implement(writer, c10::DispatchKey::CompositeExplicitAutograd, guarded(writer, schema, kernel));
    return *this;
  }

 private:
  // vmap and functionalize have fallbacks that would get a call before it is decomposed.
  static constexpr c10::DispatchKey kDecomposingKeys[] = {c10::DispatchKey::CompositeImplicitAutograd,
                                                          c10::DispatchKey::FuncTorchBatchedDecomposition,
                                                          c10::DispatchKey::Functionalize};

  // The kernel is given every tensor that it requires, and its errors begin with the operator's name.
  template <class Result, class... Arguments>
  static torch::CppFunction guarded(const std::string& name, const char* schema,
                                    Result (*kernel)(Arguments...)) {
    return torch::CppFunction(
        [name, names = argument_names(schema), kernel](Arguments... arguments) -> Result {
          try {
            auto argument_name = names.begin();
            (check_given(argument_name++->c_str(), arguments), ...);
            return kernel(std::forward<Arguments>(arguments)...);
          } catch (...) {
            rethrow_naming(name);
          }
        });
  }

  static std::vector<std::string> argument_names(const char* schema);
  static Declaration& define(torch::Library& library, const char* schema, std::vector<at::Tag> tags);
  Operator& implement_derivatives();
  // Returns the name of the private operator that is still to be implemented.
  std::string define_in_place(const char* schema, Names may_overlap_target);
  void implement(const std::string& name, c10::DispatchKey key, torch::CppFunction kernel);

  torch::Library& library_;
  Declaration& declaration_;
};

// An operator as a function. An undefined tensor is passed as None.
class Dispatched {
 public:
  explicit Dispatched(const char* name);

  template <class... Arguments>
  Tensor operator()(const Arguments&... arguments) const {
    return std::move(results(arguments...).front());
  }

  template <class... Arguments>
  Results results(const Arguments&... arguments) const {
    return call({c10::IValue(arguments)...});
  }

 private:
  Results call(std::vector<c10::IValue> stack) const;

  std::shared_ptr<const c10::OperatorHandle> handle_;
};

}  // namespace glass::binding
