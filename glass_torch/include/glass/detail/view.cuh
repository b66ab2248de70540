// How kernels see tensors: batches of strided matrices, with every flag that can be a stride folded in.
#pragma once

#include "arithmetic.cuh"

namespace glass::detail {

// A launch covers at most this many batch dimensions and items; for_each_batch splits anything larger.
inline constexpr int kMaxBatchRank = 6;
inline constexpr int64_t kMaxBatchCount = kMaxInt32;
// A backend may add one dimension of its own.
inline constexpr int kBatchCapacity = kMaxBatchRank + 1;

// In elements, innermost dimension first; 0 where an operand is broadcast.
struct BatchStrides {
  int64_t of[kBatchCapacity] = {};
};

// The batch dimensions that all operands of a problem share, innermost first.
struct Batch {
  int rank = 1;
  uint32_t count = 1;
  // The innermost dimensions may be summed over: each run of `terms` consecutive items then makes one
  // result, whose strides along those dimensions are 0.
  uint32_t terms = 1;
  Divisor sizes[kBatchCapacity];

  GLASS_HOST_DEVICE int64_t offset(uint32_t item, const BatchStrides& strides) const {
    if (rank == 1) return item * strides.of[0];
    int64_t offset = 0;
    int dim = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (; dim + 1 < rank; ++dim) {
      const auto [outer, index] = sizes[dim].divide(item);
      offset += index * strides.of[dim];
      item = outer;
    }
    return offset + item * strides.of[dim];
  }

  // Whether item i is at i * stride for every i.
  GLASS_HOST_DEVICE bool has_uniform_stride(const BatchStrides& strides, int64_t stride) const {
    for (int dim = 0; dim < rank; ++dim) {
      if (sizes[dim].value() > 1 && strides.of[dim] != stride) return false;
      stride *= sizes[dim].value();
    }
    return true;
  }

  GLASS_HOST_DEVICE bool is_shared(const BatchStrides& strides) const {
    return has_uniform_stride(strides, 0);
  }
};

// A batch of matrices; a vector is a matrix of one column. Strides count elements and are never negative.
// An optional operand that is absent, or must not be read, has null `data`.
struct View {
  void* data = nullptr;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t row_stride = 0;
  int64_t col_stride = 0;
  BatchStrides batch_strides;

  GLASS_HOST_DEVICE View transposed() const {
    return {data, cols, rows, col_stride, row_stride, batch_strides};
  }

  // Whether memory is best walked along rows.
  GLASS_HOST_DEVICE bool is_row_major() const { return rows == 1 || (cols > 1 && col_stride <= row_stride); }

  template <class T>
  GLASS_HOST_DEVICE T* item(const Batch& batch, uint32_t index) const {
    return static_cast<T*>(data) + batch.offset(index, batch_strides);
  }
};

// A part of a matrix, as the band of diagonals `row - col` that it spans.
enum class Triangle : uint8_t { Full, Lower, Upper, StrictLower, StrictUpper };

GLASS_HOST_DEVICE constexpr bool is_upper(Triangle part) {
  return part == Triangle::Upper || part == Triangle::StrictUpper;
}

GLASS_HOST_DEVICE constexpr bool is_lower(Triangle part) {
  return part == Triangle::Lower || part == Triangle::StrictLower;
}

GLASS_HOST_DEVICE constexpr bool is_strict(Triangle part) {
  return part == Triangle::StrictLower || part == Triangle::StrictUpper;
}

// The elements that a triangular operand's flags say are read.
GLASS_HOST_DEVICE constexpr Triangle stored_triangle(bool upper, bool unitriangular) {
  if (unitriangular) return upper ? Triangle::StrictUpper : Triangle::StrictLower;
  return upper ? Triangle::Upper : Triangle::Lower;
}

GLASS_HOST_DEVICE constexpr Triangle transposed(Triangle part) {
  if (part == Triangle::Full) return part;
  if (is_strict(part)) return is_upper(part) ? Triangle::StrictLower : Triangle::StrictUpper;
  return is_upper(part) ? Triangle::Lower : Triangle::Upper;
}

template <class Index>
struct Range {
  Index begin, end;
};

// The columns of `row` that lie in `part`. For a row beyond the last column the range may be inverted.
template <class Index>
GLASS_HOST_DEVICE constexpr Range<Index> columns_in(Triangle part, Index row, Index cols) {
  const Index skip = is_strict(part) ? 1 : 0;
  const Index past_diagonal = row + 1 - skip;
  return {is_upper(part) ? row + skip : 0, is_lower(part) && past_diagonal < cols ? past_diagonal : cols};
}

template <class Index>
GLASS_HOST_DEVICE constexpr bool contains(Triangle part, Index row, Index col) {
  return row == col ? !is_strict(part) : row > col ? !is_upper(part) : !is_lower(part);
}

}  // namespace glass::detail
