#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "binding/checks.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_permuted.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <typeinfo>
#include <vector>

#include "binding/launch.h"
#include "binding/matrices.h"

namespace glass::binding {
namespace {

// An operator that calls another reports the error as its own.
std::string with_name(const std::string& operator_name, std::string_view message) {
  if (message.rfind("glass::", 0) == 0) message.remove_prefix(message.find(' ') + 1);
  return operator_name + ": " + std::string(message);
}

std::string dtype_name(const Tensor& tensor) {
  return "torch." + std::string(c10::getDtypeNames(tensor.scalar_type()).first);
}

void check_dense(const char* name, const Tensor& tensor) {
  TORCH_CHECK(tensor.layout() == at::kStrided, name, " has layout ", tensor.layout(),
              ", but must be dense (strided); use ", name, ".to_dense()");
  // A backend would take the null pointer for an operand that is absent.
  TORCH_CHECK(tensor.is_meta() || tensor.unsafeGetTensorImpl()->storage_initialized(), name, " has shape ",
              tensor.sym_sizes(), ", but its storage has been freed; resize and fill that first");
}

void check_device(const char* name, c10::Device device) {
  if (device.is_cpu() || device.is_meta() || uses_cuda_backend(device)) return;
  TORCH_CHECK(!device.is_cuda(), name, " is on ", device,
              ", but glass_torch was built without CUDA (glass_torch.build_info() says why). Install the "
              "CUDA toolkit that matches torch.version.cuda, and build again with GLASS_REQUIRE_CUDA=1");
  TORCH_CHECK(false, name, " is on ", device, ", but must be on the CPU or a CUDA device");
}

std::string describe_low_rank(const char* name, const Tensor& tensor, int core_rank,
                              const std::string& cure) {
  const bool is_vector_for_matrix = core_rank == kMatrix && tensor.dim() == 1;
  return c10::str(name, " has shape ", tensor.sym_sizes(), ", but must have at least ", core_rank,
                  core_rank == 1 ? " dimension" : " dimensions",
                  cure.empty() && is_vector_for_matrix ? "; unsqueeze(-1) makes a vector a column" : cure);
}

void check_same_device(const char* name, const Tensor& tensor, const Operands::Operand& first) {
  TORCH_CHECK(tensor.device() == first.tensor.device(), name, " is on ", tensor.device(), ", but ",
              first.name, " is on ", first.tensor.device(), "; all tensors must be on one device, so use ",
              name, ".to(", first.name, ".device)");
}

std::string describe_size(const Operands::Operand& operand, int64_t dim, const SymInt& size) {
  if (dim == -1) return operand.core_rank == kVector ? c10::str("length ", size) : c10::str(size, " columns");
  return c10::str(size, " rows");
}

// For messages, which must add no guard to a compiled graph.
bool has_size(const Tensor& tensor, int64_t dim, const SymInt& size) {
  return tensor.dim() >= -dim && TORCH_STATICALLY_KNOWN_TRUE(tensor.sym_size(dim).sym_eq(size));
}

bool is_square(const Tensor& tensor) {
  return tensor.dim() >= 2 && has_size(tensor, -2, tensor.sym_size(-1));
}

}  // namespace

void rethrow_naming(const std::string& operator_name) {
  try {
    throw;
  } catch (const c10::IndexError& error) {
    C10_THROW_ERROR(IndexError, with_name(operator_name, error.what_without_backtrace()));
  } catch (const c10::LinAlgError& error) {
    C10_THROW_ERROR(LinAlgError, with_name(operator_name, error.what_without_backtrace()));
  } catch (const c10::Error& error) {
    // The other kinds, such as running out of memory, have Python types that callers catch.
    if (typeid(error) != typeid(c10::Error)) throw;
    C10_THROW_ERROR(Error, with_name(operator_name, error.what_without_backtrace()));
  } catch (const std::out_of_range& error) {
    C10_THROW_ERROR(IndexError, with_name(operator_name, error.what()));
  } catch (const std::logic_error& error) {
    C10_THROW_ERROR(Error, with_name(operator_name, error.what()));
  } catch (const std::runtime_error& error) {
    C10_THROW_ERROR(Error, with_name(operator_name, error.what()));
  }
}

void check_tensor(const char* name, const Tensor& tensor, int core_rank) {
  check_dense(name, tensor);
  check_device(name, tensor.device());
  TORCH_CHECK(tensor.dim() >= core_rank, describe_low_rank(name, tensor, core_rank, /*cure=*/""));
}

void check_target(const char* name, const Tensor& target, SymIntArrayRef result_shape) {
  const SymIntArrayRef shape = target.sym_sizes();
  const auto is_equal = [](const SymInt& a, const SymInt& b) {
    return a.sym_eq(b).expect_true(__FILE__, __LINE__);
  };
  TORCH_CHECK(std::equal(shape.begin(), shape.end(), result_shape.begin(), result_shape.end(), is_equal),
              name, " has shape ", shape, ", but is overwritten and so must have the result's shape ",
              result_shape);
}

double real_number(const char* name, const Scalar& value) {
  TORCH_CHECK(!value.isComplex(), name, " is complex, but must be a real number");
  return value.isSymbolic() ? std::numeric_limits<double>::quiet_NaN() : value.toDouble();
}

Operands::Operands(std::initializer_list<Operand> operands) {
  for (const Operand& operand : operands) {
    if (operand.tensor.defined()) present_.push_back(operand);
  }
  for (const auto& [name, tensor, core_rank, cure, holds_int32] : present_) {
    const Operand& first = present_.front();
    check_dense(name, tensor);
    check_device(name, tensor.device());
    TORCH_CHECK(tensor.dim() >= core_rank,
                describe_low_rank(name, tensor, core_rank,
                                  cure != nullptr ? cure : swap_cure(/*needs_square=*/false)));
    check_same_device(name, tensor, first);
    if (holds_int32) {
      TORCH_CHECK(tensor.scalar_type() == at::kInt, name, " has dtype ", dtype_name(tensor),
                  ", but must be int32; use ", name, ".int()");
      continue;
    }
    TORCH_CHECK(to_dtype(tensor.scalar_type()), name, " has dtype ", dtype_name(tensor),
                ", but must be float32, float64, float16 or bfloat16",
                tensor.is_complex() ? "; only transpose takes complex numbers"
                                    : c10::str("; use ", name, ".float()"));
    TORCH_CHECK(tensor.scalar_type() == first.tensor.scalar_type(), name, " has dtype ", dtype_name(tensor),
                ", but ", first.name, " has dtype ", dtype_name(first.tensor),
                "; all operands must have one dtype, so use ", name, ".to(", first.name, ".dtype)");
  }
}

const Operands::Operand* Operands::find(std::string_view name) const {
  const auto is_named = [&](const Operand& operand) { return operand.name == name; };
  const Operand* found = std::find_if(present_.begin(), present_.end(), is_named);
  return found == present_.end() ? nullptr : found;
}

void Operands::check_size(std::string_view name, int64_t dim, const SymInt& size, const char* measure,
                          const char* source) const {
  const Operand* operand = find(name);
  if (operand == nullptr) return;
  const auto describe_source = [&] {
    const Operand* other = find(source);
    return other == nullptr ? "" : c10::str(" (", source, " has shape ", other->tensor.sym_sizes(), ")");
  };
  TORCH_SYM_CHECK(operand->tensor.sym_size(dim).sym_eq(size), name, " has shape ",
                  operand->tensor.sym_sizes(), ", but must have ", describe_size(*operand, dim, size),
                  " to match the ", measure, " of ", source, describe_source(), size_cure(*operand, size));
}

SymInt Operands::check_square(std::string_view name) const {
  const Tensor& tensor = find(name)->tensor;
  TORCH_SYM_CHECK(tensor.sym_size(-2).sym_eq(tensor.sym_size(-1)), name, " has shape ", tensor.sym_sizes(),
                  ", but its matrices must be square", swap_cure(/*needs_square=*/true));
  return tensor.sym_size(-1);
}

SymInt Operands::check_gemv_sizes(bool transpose) const {
  const Tensor& A = find("A")->tensor;
  check_size(transpose ? "y" : "x", -1, A.sym_size(-1), "columns", "A");
  check_size(transpose ? "x" : "y", -1, A.sym_size(-2), "rows", "A");
  return A.sym_size(transpose ? -1 : -2);
}

void Operands::check_index_list(const char* name, const Tensor& list) const {
  check_dense(name, list);
  check_same_device(name, list, present_.front());
  TORCH_CHECK(list.scalar_type() == at::kInt || list.scalar_type() == at::kLong, name, " has dtype ",
              dtype_name(list), ", but must be int32 or int64; use ", name,
              list.scalar_type() == at::kBool ? ".nonzero().flatten()" : ".long()");
  TORCH_CHECK(list.dim() == 1, name, " has shape ", list.sym_sizes(),
              ", but must be 1-D: one entry for each segment, shared by the whole batch");
}

std::string Operands::describe_batches() const {
  std::string text;
  for (const auto& [name, tensor, core_rank, cure, holds_int32] : present_) {
    text += c10::str(text.empty() ? "" : ", ", name, " has shape ", tensor.sym_sizes(), " with batch ",
                     batch_shape(tensor.sym_sizes(), core_rank));
  }
  return text;
}

std::string Operands::swap_cure(bool needs_square) const {
  const Operand& first = present_.front();
  for (const Operand& other : present_) {
    if (other.holds_int32) continue;
    const bool outranks_it = other.core_rank < first.core_rank && other.tensor.dim() > first.tensor.dim();
    if (outranks_it || (needs_square && is_square(other.tensor))) {
      return c10::str("; are ", first.name, " and ", other.name, " swapped?");
    }
  }
  return "";
}

std::string Operands::size_cure(const Operand& operand, const SymInt& size) const {
  if (operand.shape_cure != nullptr) return operand.shape_cure;
  const Tensor& tensor = operand.tensor;
  const bool holds_vectors = operand.core_rank == kVector || operand.core_rank < present_.front().core_rank;
  if (holds_vectors && tensor.dim() > operand.core_rank && has_size(tensor, -1, 1)) {
    return c10::str("; a vector has no column dimension, so use ", operand.name, ".squeeze(-1)");
  }
  if (std::string cure = swap_cure(/*needs_square=*/false); !cure.empty()) return cure;
  const Tensor& matrix = present_.front().tensor;
  if (operand.core_rank == kMatrix && tensor.dim() + 1 == matrix.dim() && has_size(tensor, -1, size)) {
    return c10::str("; if it holds vectors, use ", operand.name, ".unsqueeze(-1)");
  }
  const SymInt length = tensor.sym_size(-1);
  if (operand.core_rank == kVector && present_.front().core_rank == kMatrix &&
      (has_size(matrix, -1, length) || has_size(matrix, -2, length))) {
    return c10::str("; that length would suit the transpose of ", present_.front().name);
  }
  return "";
}

SymDimVector Operands::result_shape(SymIntArrayRef core, SummedDims summed) const {
  int64_t rank = 0;
  for (const Operand& operand : present_) rank = std::max(rank, operand.tensor.dim() - operand.core_rank);

  SymDimVector shape(rank, SymInt(1));
  for (const Operand& operand : present_) {
    const SymIntArrayRef batch = batch_shape(operand.tensor.sym_sizes(), operand.core_rank);
    SymInt* common = shape.end() - batch.size();
    for (const SymInt& size : batch) {
      if (is_one(*common)) {
        *common = size;
      } else if (!is_one(size)) {
        TORCH_SYM_CHECK(size.sym_eq(*common), "the batch dimensions must broadcast, but ",
                        describe_batches());
      }
      ++common;
    }
  }
  for (int64_t dim = 0; dim < rank; ++dim) {
    if (summed.contains(dim)) shape[rank - 1 - dim] = 1;
  }
  shape.append(core.begin(), core.end());
  return shape;
}

Tensor new_integers(SymIntArrayRef shape, const Tensor& like) {
  return at::empty_symint(shape, like.options().dtype(at::kInt));
}

Tensor new_result(SymIntArrayRef shape, const Tensor& like, ResultOrder order) {
  if (order == ResultOrder::RowMajor) return at::empty_symint(shape, like.options());
  std::vector<int64_t> outermost_first(shape.size());
  std::iota(outermost_first.begin(), outermost_first.end(), 0);
  std::reverse(outermost_first.end() - kMatrix, outermost_first.end());
  return at::empty_permuted_symint(shape, outermost_first, like.options());
}

}  // namespace glass::binding
