#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "binding/matrices.h"

namespace glass::binding {

void* address_of(const Tensor& tensor) {
  // Asking for a mutable pointer would copy a copy-on-write tensor.
  if (!tensor.is_meta() || tensor.numel() == 0) return const_cast<void*>(tensor.const_data_ptr());
  constexpr uintptr_t kAlignment = 256;
  const auto storage = reinterpret_cast<uintptr_t>(tensor.storage().unsafeGetStorageImpl());
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(storage * kAlignment + tensor.storage_offset() * tensor.element_size());
}

void* mutable_address_of(const Tensor& tensor) {
  return tensor.is_meta() ? address_of(tensor) : tensor.mutable_data_ptr();
}

Matrices::Matrices(const Tensor& source, int core_rank) {
  if (!source.defined()) return;
  const c10::IntArrayRef sizes = source.sizes();
  const c10::IntArrayRef strides = source.strides();
  tensor = &source;
  element_bytes = static_cast<int>(source.element_size());
  batch_rank = static_cast<int>(sizes.size()) - core_rank;
  batch_sizes = sizes.data();
  batch_strides = strides.data();

  view = {address_of(source), 1, 1, 1, 1, {}};
  if (core_rank >= kVector) {
    const size_t row_dim = sizes.size() - core_rank;
    view.rows = sizes[row_dim];
    view.row_stride = strides[row_dim];
  }
  if (core_rank >= kMatrix) {
    view.cols = sizes.back();
    view.col_stride = strides.back();
  }
}

Matrices Matrices::to_write(const Tensor& target, int core_rank) {
  Matrices matrices(target, core_rank);
  matrices.view.data = mutable_address_of(target);
  return matrices;
}

std::optional<DType> to_dtype(at::ScalarType type) {
  switch (type) {
    case at::kFloat:
      return DType::Float32;
    case at::kDouble:
      return DType::Float64;
    case at::kHalf:
      return DType::Float16;
    case at::kBFloat16:
      return DType::BFloat16;
    default:
      return std::nullopt;
  }
}

DType Matrices::dtype() const {
  const std::optional<DType> dtype = to_dtype(tensor->scalar_type());
  TORCH_INTERNAL_ASSERT(dtype, "unchecked dtype ", tensor->scalar_type());
  return *dtype;
}

Matrices Matrices::transposed_if(bool transpose) const {
  Matrices result = *this;
  if (transpose) result.view = view.transposed();
  return result;
}

Tensor Matrices::distinct() const {
  c10::DimVector sizes, strides;
  for (int dim = 0; dim < batch_rank; ++dim) {
    sizes.push_back(batch_strides[dim] == 0 ? std::min<int64_t>(batch_sizes[dim], 1) : batch_sizes[dim]);
    strides.push_back(batch_strides[dim]);
  }
  sizes.append({view.rows, view.cols});
  strides.append({view.row_stride, view.col_stride});
  return tensor->as_strided(sizes, strides);
}

Tensor masked(const Tensor& matrices, Triangle part) {
  if (part == Triangle::Full) return matrices;
  const int64_t skip = is_strict(part) ? 1 : 0;
  const auto part_of = [&](const Tensor& whole) {
    return is_lower(part) ? whole.tril(-skip) : whole.triu(skip);
  };
  if (!matrices.key_set().has(c10::DispatchKey::Python)) return part_of(matrices);
  // For tril and triu, DTensor would gather the whole batch on every device.
  const SymIntArrayRef shape = matrices.sym_sizes().slice(matrices.dim() - kMatrix);
  return matrices.where(part_of(matrices.new_ones_symint(shape, at::kBool)), 0);
}

void mask_in_place(const Tensor& matrices, Triangle part) {
  const int64_t skip = is_strict(part) ? 1 : 0;
  if (is_lower(part)) matrices.tril_(-skip);
  if (is_upper(part)) matrices.triu_(skip);
}

}  // namespace glass::binding
