// Argument checks and shape rules. They read symbolic sizes only, and so serve real and fake tensors alike.
// Their messages leave out the operator, whose name is put in front by rethrow_naming.
#pragma once

#include <string>
#include <string_view>

#include "binding/dry_run.h"
#include "binding/tensor.h"
#include "core/collapse.h"

namespace glass::binding {

// Throws the exception in flight again, as a PyTorch error that begins with this operator's name.
[[noreturn]] void rethrow_naming(const std::string& operator_name);

// PyTorch lets None through for a required tensor, as an undefined one.
template <class Argument>
void check_given([[maybe_unused]] const char* name, [[maybe_unused]] const Argument& argument) {
  if constexpr (std::is_same_v<Argument, Tensor>) {
    TORCH_CHECK(argument.defined(), name, " is None, but must be a tensor");
  }
}

// A dense tensor of at least `core_rank` dimensions, on a device that this build serves.
void check_tensor(const char* name, const Tensor& tensor, int core_rank);

// An in-place target is neither broadcast nor resized.
void check_target(const char* name, const Tensor& target, SymIntArrayRef result_shape);

// A symbolic value comes only with fake tensors, on which nothing is computed, so it is not looked at.
double real_number(const char* name, const Scalar& value);

// The operands of a call that have batch dimensions, on one device. The floating ones have one dtype.
// Undefined ones are passed over.
class Operands {
 public:
  struct Operand {
    const char* name;
    const Tensor& tensor;
    int core_rank;
    const char* shape_cure = nullptr;  // ends the message for a wrong shape, in place of a guess
    bool holds_int32 = false;
  };

  Operands(std::initializer_list<Operand> operands);

  // `dim` counts from the end. The message says "to match the `measure` of `source`", with that
  // operand's shape if there is one.
  void check_size(std::string_view name, int64_t dim, const SymInt& size, const char* measure,
                  const char* source) const;
  // Returns the order of the matrix.
  SymInt check_square(std::string_view name) const;
  // Checks x and y against op(A), and returns the length of op(A) @ x.
  SymInt check_gemv_sizes(bool transpose) const;
  void check_index_list(const char* name, const Tensor& list) const;

  // The broadcast batch, with 1 for each summed dimension, followed by `core`.
  SymDimVector result_shape(SymIntArrayRef core, SummedDims summed = {}) const;

 private:
  const Operand* find(std::string_view name) const;
  std::string describe_batches() const;
  // What may be behind a wrong shape, to end a message with. Empty if nothing suggests itself.
  std::string swap_cure(bool needs_square) const;
  std::string size_cure(const Operand& operand, const SymInt& size) const;

  c10::SmallVector<Operand, 5> present_;
};

// Ours are row-major. The operators that stand in for PyTorch's solves and factors keep its column-major
// order.
enum class ResultOrder : uint8_t { RowMajor, ColumnMajor };

// Those operators also keep PyTorch's treatment of inf and NaN.
enum class Style : uint8_t { Ours, Torch };

constexpr ResultOrder order_of(Style style) {
  return style == Style::Ours ? ResultOrder::RowMajor : ResultOrder::ColumnMajor;
}

// An uninitialised dense tensor with the dtype and device of `like`.
Tensor new_result(SymIntArrayRef shape, const Tensor& like, ResultOrder order = ResultOrder::RowMajor);

// The same in int32.
Tensor new_integers(SymIntArrayRef shape, const Tensor& like);

inline bool only_traces_shape(const Tensor& tensor) {
  return tensor.is_meta() && dry_run_on(tensor.device()) == nullptr;
}

// False for a result that has no elements to compute.
inline bool has_elements(const Tensor& result) { return !only_traces_shape(result) && result.numel() > 0; }

// The kernels of an operator and of its in-place variant. `arguments` has result_shape(), which makes the
// checks, and compute(result), which sees real tensors only.
template <class Arguments>
Tensor compute_new(const Arguments& arguments, const Tensor& like,
                   ResultOrder order = ResultOrder::RowMajor) {
  Tensor result = new_result(arguments.result_shape(), like, order);
  if (has_elements(result)) arguments.compute(result);
  return result;
}

template <class Arguments>
void compute_into(const Arguments& arguments, const char* name, const Tensor& target) {
  check_target(name, target, arguments.result_shape());
  if (has_elements(target)) arguments.compute(target);
}

}  // namespace glass::binding
