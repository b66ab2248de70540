#include "core/collapse.h"

#include <algorithm>
#include <stdexcept>

namespace glass {
namespace {

int64_t saturating_product(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

int64_t item_count(const BatchAxes& axes, int rank) {
  int64_t count = 1;
  for (int axis = 0; axis < rank; ++axis) count = saturating_product(count, axes[axis].size);
  return count;
}

bool fit_one_launch(const BatchAxes& axes, int rank) {
  return rank <= kMaxBatchRank && item_count(axes, rank) <= kMaxBatchCount;
}

// `dim` counts from the innermost batch dimension.
Axis broadcast_axis(std::initializer_list<const BatchedView*> operands, int dim, bool summed) {
  Axis axis{1, summed, {}};
  int64_t* stride = axis.strides;
  for (const BatchedView* operand : operands) {
    const int own_dim = operand->batch_rank - 1 - dim;
    if (own_dim >= 0 && operand->batch_sizes[own_dim] != 1) {
      axis.size = operand->batch_sizes[own_dim];
      *stride = operand->batch_strides[own_dim];
    }
    ++stride;
  }
  return axis;
}

class BatchWalk {
 public:
  BatchWalk(const BatchAxes& axes, Batch& batch, std::initializer_list<View*> views,
            const std::function<void()>& body)
      : axes_(axes), batch_(batch), views_(views), body_(body) {}

  // Visits the innermost `rank` axes, from where the views now point.
  void visit(int rank) const {
    if (fit_one_launch(axes_, rank)) return run(rank, rank == 0 ? 1 : axes_[rank - 1].size);

    const Axis& outer = axes_[rank - 1];
    const bool in_pieces = rank <= kMaxBatchRank && fit_one_launch(axes_, rank - 1);
    const int64_t step = in_pieces ? kMaxBatchCount / item_count(axes_, rank - 1) : 1;
    for (int64_t start = 0; start < outer.size; start += step) {
      advance(outer, start);
      if (in_pieces) {
        run(rank, std::min(step, outer.size - start));
      } else {
        visit(rank - 1);
      }
      advance(outer, -start);
    }
  }

 private:
  void advance(const Axis& axis, int64_t items) const {
    int operand = 0;
    for (View* view : views_) {
      const int64_t bytes = items * axis.strides[operand] * axes_.element_bytes(operand);
      if (view->data != nullptr) view->data = static_cast<char*>(view->data) + bytes;
      ++operand;
    }
  }

  void run(int rank, int64_t outer_size) const {
    batch_ = Batch{};
    batch_.rank = std::max(rank, 1);
    for (int dim = 0; dim < rank; ++dim) {
      const Axis& axis = axes_[dim];
      batch_.sizes[dim] = Divisor(dim + 1 == rank ? outer_size : axis.size);
      batch_.count *= batch_.sizes[dim].value();
      if (axis.summed) batch_.terms = batch_.count;
      const int64_t* stride = axis.strides;
      for (View* view : views_) view->batch_strides.of[dim] = *stride++;
    }
    body_();
  }

  const BatchAxes& axes_;
  Batch& batch_;
  std::initializer_list<View*> views_;
  const std::function<void()>& body_;
};

}  // namespace

void SummedDims::insert(int64_t dim) {
  if (dim >= kCapacity) {
    throw std::length_error("glass_torch sums a gradient over at most 63 batch dimensions; flatten some");
  }
  bits_ |= int64_t{1} << dim;
}

std::optional<Axis> merge_axes(const Axis& inner, const Axis& outer) {
  if (inner.size == 1) return outer;
  if (outer.size == 1) return inner;
  Axis merged = inner;
  if (inner.summed != outer.summed || __builtin_mul_overflow(inner.size, outer.size, &merged.size)) return {};
  for (int operand = 0; operand < kMaxOperands; ++operand) {
    if (outer.strides[operand] != inner.size * inner.strides[operand]) return {};
  }
  return merged;
}

BatchAxes::BatchAxes(std::initializer_list<const BatchedView*> operands, SummedDims summed) {
  int batch_rank = 0;
  int* bytes = element_bytes_;
  for (const BatchedView* operand : operands) {
    batch_rank = std::max(batch_rank, operand->batch_rank);
    *bytes++ = operand->element_bytes;
  }
  for (const bool take_summed : {true, false}) {
    for (int dim = 0; dim < batch_rank; ++dim) {
      if (summed.contains(dim) != take_summed) continue;
      const Axis axis = broadcast_axis(operands, dim, take_summed);
      if (axis.size == 1) continue;
      if (const auto merged = rank_ > 0 ? merge_axes(axes_[rank_ - 1], axis) : std::nullopt) {
        axes_[rank_ - 1] = *merged;
      } else {
        if (rank_ == kCapacity) throw std::length_error("too many batch dimensions");
        axes_[rank_++] = axis;
      }
    }
  }
}

int BatchAxes::summed_rank() const {
  return static_cast<int>(std::count_if(begin(), end(), [](const Axis& axis) { return axis.summed; }));
}

bool BatchAxes::sums_in_one_launch() const { return fit_one_launch(*this, summed_rank()); }

bool BatchAxes::fits_one_launch() const { return fit_one_launch(*this, rank_); }

void BatchAxes::erase(int axis) {
  std::copy(axes_ + axis + 1, axes_ + rank_, axes_ + axis);
  --rank_;
}

void for_each_batch(const BatchAxes& axes, Batch& batch, std::initializer_list<View*> views,
                    const std::function<void()>& body) {
  if (item_count(axes, axes.rank()) > 0) BatchWalk(axes, batch, views, body).visit(axes.rank());
}

}  // namespace glass
