// Real tensors as the backends' views. Going through Tensor::mT or unsqueeze would cost a dispatch each.
#pragma once

#include "binding/tensor.h"
#include "core/collapse.h"
#include "core/view.h"

namespace glass::binding {

// Empty for a dtype that the backends do not compute in.
std::optional<DType> to_dtype(at::ScalarType type);

// The address of a tensor's first element, for reading. In a dry run each storage has a made-up, aligned one.
void* address_of(const Tensor& tensor);
void* mutable_address_of(const Tensor& tensor);

// A tensor seen as a batch of matrices. It borrows the tensor, and is absent if that is undefined.
struct Matrices : BatchedView {
  const Tensor* tensor = nullptr;

  Matrices() = default;
  // A vector is one column, and a scalar one element.
  Matrices(const Tensor& source, int core_rank);
  Matrices(Tensor&&, int) = delete;
  static Matrices to_write(const Tensor& target, int core_rank);

  bool is_present() const { return tensor != nullptr; }
  DType dtype() const;
  c10::Device device() const { return tensor->device(); }

  Matrices transposed_if(bool transpose) const;
  // The same matrices as a tensor for ATen. A batch dimension of stride 0 is narrowed to size 1, so that
  // copying the tensor never materialises a broadcast.
  Tensor distinct() const;
};

// The dtype that arithmetic on this tensor is done in.
inline at::ScalarType compute_type(const Tensor& tensor) {
  return tensor.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
}

// A copy with zeros outside `part`, whatever was there.
Tensor masked(const Tensor& matrices, Triangle part);
void mask_in_place(const Tensor& matrices, Triangle part);

}  // namespace glass::binding
