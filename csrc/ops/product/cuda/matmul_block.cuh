// One thread's block of a product of two staged matrices.
#pragma once

#include "core/gpu/launch.cuh"
#include "glass/detail/register_tile.cuh"
#include "ops/product/cuda/matmul_plan.h"

namespace glass::gpu {

// Rows or columns of a result: first, first + step, ...
struct Lines {
  int first, step;
  GLASS_DEVICE int operator[](int i) const { return first + i * step; }
};

template <class T, int kRows>
struct ProductBlock {
  static constexpr int kThreads = 1;

  Lines rows, cols;
  Compute<T> sums[kRows][kVec4] = {};

  // A block's lines are adjacent where vec4s run across them. Otherwise they are interleaved with the other
  // blocks', so that neighbouring threads are one padded pitch apart.
  GLASS_DEVICE ProductBlock(const Factors& factors, uint32_t index) {
    const auto [down, across] = factors.blocks_across.divide(index);
    const auto lines = [](Access access, int block, int size, int extent) {
      return access == Access::ColumnVec4 ? Lines{block * size, 1} : Lines{block, ceil_div(extent, size)};
    };
    rows = lines(factors.a_access, down, kRows, factors.A.tile.rows);
    cols = lines(factors.b_access, across, kVec4, factors.B.tile.cols);
  }

  // Adds A[i] @ B[i] for i = first, first + step, ... below `end`.
  GLASS_DEVICE void add_terms(const Factors& factors, const SharedItems<T>& A, const SharedItems<T>& B,
                              int first, int end, int step) {
    const auto add = [&](auto a_access, auto b_access) {
#pragma unroll 1
      for (int i = first; i < end; i += step) {
        add_product(sums,
                    RowReader<T, kRows, a_access.value>(A[i], rows.first, rows.step, factors.A.tile.rows - 1),
                    RowReader<T, kVec4, b_access.value>(B[i].transposed(), cols.first, cols.step,
                                                        factors.B.tile.cols - 1),
                    factors.A.tile.cols);
      }
    };
    with_access(factors.a_access, [&](auto a_access) {
      if constexpr (a_access.value == Access::Elements) {
        add(a_access, a_access);
      } else if (factors.b_access == Access::RowVec4) {
        add(a_access, AccessTag<Access::RowVec4>{});
      } else {
        add(a_access, AccessTag<Access::ColumnVec4>{});
      }
    });
  }

  // The same for terms of one column each, which together are one product.
  GLASS_DEVICE void add_outer_products(const Factors& factors, const SharedItems<T>& A,
                                       const SharedItems<T>& B, int first, int end, int step) {
    const auto as_columns = [&](const SharedItems<T>& vectors) {
      return SharedMatrix<T>{vectors[first].data, vectors.first.row_pitch, step * vectors.item_pitch};
    };
    const auto add = [&](auto access) {
      add_product(
          sums,
          RowReader<T, kRows, access.value>(as_columns(A), rows.first, rows.step, factors.A.tile.rows - 1),
          RowReader<T, kVec4, access.value>(as_columns(B.transposed()), cols.first, cols.step,
                                            factors.B.tile.cols - 1),
          ceil_div(end - first, step));
    };
    // A vector can be read in vec4s only down its column.
    if (factors.a_access == Access::Elements) return add(AccessTag<Access::Elements>{});
    add(AccessTag<Access::ColumnVec4>{});
  }

  // Calls `visit(row, col, sum)` for the elements that lie inside the result.
  template <class Visit>
  GLASS_DEVICE void for_each_element(const Factors& factors, Visit visit) const {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (rows[i] >= factors.A.tile.rows) break;
#pragma unroll
      for (int j = 0; j < kVec4; ++j) {
        if (cols[j] < factors.B.tile.cols) visit(rows[i], cols[j], sums[i][j]);
      }
    }
  }
};

}  // namespace glass::gpu
