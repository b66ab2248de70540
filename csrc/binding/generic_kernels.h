// The boxed kernels that all operators share. They use PyTorch's internal interfaces, so that no operator
// has to. An operator's Declaration must outlive its kernels.
#pragma once

#include <torch/library.h>

#include "binding/declaration.h"

namespace glass::binding {

enum class Autocast : uint8_t { LowerPrecision, Float32 };

// How an in-place variant relates to its functional operator.
struct InPlaceDeclaration {
  std::string name;         // "glass::gemv_"
  std::string writer_name;  // the private operator that does the writing
  // For each argument of the variant, target first, its position in the functional operator.
  std::vector<size_t> positions;
  // By position in the functional operator.
  TensorSet may_overlap_target;
};

torch::CppFunction autograd_kernel(const Declaration& declaration);
torch::CppFunction vmap_kernel(const Declaration& declaration);
torch::CppFunction autocast_kernel(c10::DeviceType device, Autocast policy);
torch::CppFunction in_place_kernel(const Declaration& functional, InPlaceDeclaration variant);
torch::CppFunction version_bump_kernel();

// Does nothing unless the operator has a Scalar argument.
void define_with_tensor_scalars(torch::Library& library, const c10::FunctionSchema& schema,
                                const std::string& qualified_name);

inline bool holds_tensor(const c10::IValue& value) { return value.isTensor() && value.toTensor().defined(); }

}  // namespace glass::binding
