#pragma once

#include <cstdint>

#include "glass/detail/config.cuh"

namespace glass {

enum class DType : uint8_t { Float32, Float64, Float16, BFloat16 };

GLASS_HOST_DEVICE constexpr int size_of(DType dtype) {
  return dtype == DType::Float64 ? 8 : dtype == DType::Float32 ? 4 : 2;
}

// The type that arithmetic on `dtype` is done in.
constexpr DType compute_dtype(DType dtype) { return dtype == DType::Float64 ? dtype : DType::Float32; }

// Carries a type into a generic lambda.
template <class T>
struct Tag {
  using type = T;
};

}  // namespace glass
