// The views, dtypes and index arithmetic that plans, backends and kernels share with the device library.
#pragma once

#include "glass/detail/dtype.cuh"
#include "glass/detail/view.cuh"

namespace glass {

// The device library keeps them in `detail` only because its users must not rely on them.
using namespace detail;

// Carries a type into a generic lambda.
template <class T>
struct Tag {
  using type = T;
};

}  // namespace glass
