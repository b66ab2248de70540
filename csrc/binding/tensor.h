// The PyTorch vocabulary that all of the binding uses.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/SymBool.h>
#include <c10/util/DimVector.h>

#include <optional>

namespace glass::binding {

using at::Scalar;
using at::Tensor;
using c10::SymDimVector;
using c10::SymInt;
using c10::SymIntArrayRef;
using OptionalTensor = std::optional<Tensor>;

// Core ranks: how many trailing dimensions of an operand make one item. Those before them are its batch.
inline constexpr int kScalar = 0;
inline constexpr int kVector = 1;
inline constexpr int kMatrix = 2;
inline constexpr int kMatrixList = 3;

// Past the kernels' signatures, an absent operand is an undefined tensor.
inline const Tensor kAbsent;

inline const Tensor& or_undefined(const OptionalTensor& tensor) { return tensor ? *tensor : kAbsent; }

inline SymIntArrayRef batch_shape(SymIntArrayRef shape, int core_rank) {
  return shape.slice(0, shape.size() - core_rank);
}

// A size that depends on data is taken not to be 1, as PyTorch's own broadcasting takes it.
inline bool is_one(const SymInt& size) {
  if (const auto known = size.maybe_as_int()) return *known == 1;
  return TORCH_GUARD_OR_FALSE(size.sym_eq(1));
}

// One number for each item, so that it broadcasts against the item's matrices.
inline Tensor as_matrices(const Tensor& scalars) { return scalars.unsqueeze(-1).unsqueeze(-1); }

inline Tensor transposed_if(bool transpose, const Tensor& matrices) {
  return transpose ? matrices.mT() : matrices;
}

}  // namespace glass::binding
