// Turns operands with any number of broadcast batch dimensions into the Batch that a backend sees.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>

#include "core/view.h"

namespace glass {

inline constexpr int kMaxOperands = 7;

// The batch dimensions that a result is summed over. They are counted from the innermost, so that the set
// stays the same when vmap puts a new dimension in front.
class SummedDims {
 public:
  SummedDims() = default;
  explicit SummedDims(int64_t bits) : bits_(bits) {}

  int64_t bits() const { return bits_; }
  bool empty() const { return bits_ == 0; }
  bool contains(int64_t dim) const { return dim < kCapacity && (bits_ >> dim & 1) != 0; }
  void insert(int64_t dim);

 private:
  static constexpr int64_t kCapacity = 63;
  int64_t bits_ = 0;
};

// A view whose batch dimensions are still its tensor's own: outermost first, and not yet broadcast.
struct BatchedView {
  View view;
  int element_bytes = 0;
  int batch_rank = 0;
  const int64_t* batch_sizes = nullptr;
  const int64_t* batch_strides = nullptr;
};

// One dimension, and each operand's stride along it: 0 where that operand is broadcast.
struct Axis {
  int64_t size;
  bool summed;
  int64_t strides[kMaxOperands];
};

// The one axis that walks `outer` and, within it, `inner`, if every operand's strides allow that.
std::optional<Axis> merge_axes(const Axis& inner, const Axis& outer);

// The operands' common batch in as few axes as possible: innermost first, and summed ones before the rest.
class BatchAxes {
 public:
  // The operands' sizes must broadcast.
  explicit BatchAxes(std::initializer_list<const BatchedView*> operands, SummedDims summed = {});

  int rank() const { return rank_; }
  const Axis& operator[](int axis) const { return axes_[axis]; }
  const Axis* begin() const { return axes_; }
  const Axis* end() const { return axes_ + rank_; }
  int element_bytes(int operand) const { return element_bytes_[operand]; }

  int summed_rank() const;
  // Whether for_each_batch keeps all the terms of a result together.
  bool sums_in_one_launch() const;
  bool fits_one_launch() const;

  void erase(int axis);

 private:
  // Every axis has two items or more, so no batch that could be walked has more of them.
  static constexpr int kCapacity = 64;

  int rank_ = 0;
  int element_bytes_[kMaxOperands] = {};
  Axis axes_[kCapacity];
};

// Fills in `batch`, and the data and batch strides of `views`, and calls `body`: once if a launch can cover
// the batch, once for each piece if not, and never if it is empty. `views` are in the order of the operands.
void for_each_batch(const BatchAxes& axes, Batch& batch, std::initializer_list<View*> views,
                    const std::function<void()>& body);

}  // namespace glass
