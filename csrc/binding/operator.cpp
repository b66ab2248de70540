#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "binding/operator.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <deque>
#include <utility>

namespace glass::binding {
namespace {

using Key = c10::DispatchKey;

constexpr const char* kNamespace = "glass::";

// Never destroyed: autograd nodes, which point at their declaration, may outlive this library's statics.
Declaration& new_declaration() {
  static auto* declarations = new std::deque<Declaration>;
  return declarations->emplace_back();
}

}  // namespace

std::vector<std::string> Operator::argument_names(const char* schema) {
  return c10::fmap(torch::schema(schema).arguments(), [](const c10::Argument& each) { return each.name(); });
}

Declaration& Operator::define(torch::Library& library, const char* schema, std::vector<at::Tag> tags) {
  tags.push_back(at::Tag::pt2_compliant_tag);
  library.def(schema, std::as_const(tags));

  const c10::FunctionSchema parsed = torch::schema(schema);
  Declaration& declaration = new_declaration();
  declaration.name = kNamespace + parsed.name();
  for (const c10::Argument& argument : parsed.arguments()) {
    if (argument.type()->isSubtypeOf(*c10::OptionalType::ofTensor())) {
      TORCH_INTERNAL_ASSERT(declaration.tensors.size() == declaration.argument_names.size(),
                            "tensors must come first in ", schema);
      declaration.tensors.emplace_back();
    }
    declaration.argument_names.push_back(argument.name());
  }
  for (const c10::Argument& result : parsed.returns()) declaration.result_names.push_back(result.name());
  define_with_tensor_scalars(library, parsed, declaration.name);
  return declaration;
}

void Operator::implement(const std::string& name, Key key, torch::CppFunction kernel) {
  library_.impl(name.c_str(), torch::dispatch(key, std::move(kernel)));
}

Operator& Operator::operand(std::string_view name, int core_rank, Names gradient_reads) {
  TensorDeclaration& tensor = declaration_.tensors.at(declaration_.position(name));
  tensor.core_rank = core_rank;
  const std::vector<std::string>& results = declaration_.result_names;
  for (const std::string_view read : gradient_reads) {
    const auto result = read == kResult ? results.begin() : std::find(results.begin(), results.end(), read);
    if (result != results.end()) {
      tensor.gradient_reads_results.set(result - results.begin());
    } else {
      tensor.gradient_reads.set(declaration_.position(read));
    }
  }
  return *this;
}

Operator& Operator::index_lists(Names names, JoinSamples join_samples) {
  declaration_.join_samples = join_samples;
  for (const std::string_view name : names) {
    const size_t position = declaration_.position(name);
    declaration_.tensors.at(position).is_index_list = true;
    for (TensorDeclaration& tensor : declaration_.tensors) tensor.gradient_reads.set(position);
  }
  return *this;
}

Operator& Operator::derivatives(Vjp vjp, Jvp jvp) {
  declaration_.vjp = [vjp](const Call& call, const Results& grads, Derivatives& gradients) {
    vjp(call, grads.front(), gradients);
  };
  declaration_.jvp = [jvp](const Call& call, const Derivatives& tangents) {
    return Results{jvp(call, tangents)};
  };
  return implement_derivatives();
}

Operator& Operator::derivatives(VjpOfSeveral vjp, JvpOfSeveral jvp) {
  declaration_.vjp = vjp;
  declaration_.jvp = jvp;
  return implement_derivatives();
}

Operator& Operator::implement_derivatives() {
  implement(declaration_.name, Key::Autograd, autograd_kernel(declaration_));
  implement(declaration_.name, Key::FuncTorchBatched, vmap_kernel(declaration_));
  return *this;
}

Operator& Operator::recomputes_in_16_bits() {
  declaration_.recomputes_in_16_bits = true;
  return *this;
}

Operator& Operator::autocast(Autocast policy) {
  implement(declaration_.name, Key::AutocastCPU, autocast_kernel(c10::kCPU, policy));
  implement(declaration_.name, Key::AutocastCUDA, autocast_kernel(c10::kCUDA, policy));
  return *this;
}

// PyTorch cannot functionalize a custom operator that returns its argument, nor differentiate one that
// returns nothing. So the public variant is a composite over the functional operator and a private writer.
std::string Operator::define_in_place(const char* schema, Names may_overlap_target) {
  const c10::FunctionSchema parsed = torch::schema(schema);
  InPlaceDeclaration variant;
  variant.name = kNamespace + parsed.name();
  variant.writer_name = kNamespace + ("_" + parsed.name());
  for (const c10::Argument& argument : parsed.arguments()) {
    variant.positions.push_back(declaration_.position(argument.name()));
  }
  for (const std::string_view name : may_overlap_target) {
    variant.may_overlap_target.set(declaration_.position(name));
  }

  const std::string_view text = schema;
  const std::string writer_schema = c10::str("_", text.substr(0, text.rfind("->")), "-> ()");
  library_.def(writer_schema.c_str(), {at::Tag::pt2_compliant_tag});
  implement(variant.writer_name, Key::ADInplaceOrView, version_bump_kernel());

  library_.def(schema, {at::Tag::pt2_compliant_tag});
  for (const Key key : kDecomposingKeys) {
    implement(variant.name, key, in_place_kernel(declaration_, variant));
  }
  return variant.writer_name;
}

Dispatched::Dispatched(const char* name)
    : handle_(
          std::make_shared<c10::OperatorHandle>(c10::Dispatcher::singleton().findSchemaOrThrow(name, ""))) {}

Results Dispatched::call(std::vector<c10::IValue> stack) const {
  for (c10::IValue& argument : stack) {
    if (argument.isTensor() && !holds_tensor(argument)) argument = c10::IValue();
  }
  handle_->callBoxed(stack);
  Results results;
  for (c10::IValue& result : stack) results.push_back(std::move(result).toTensor());
  return results;
}

}  // namespace glass::binding
