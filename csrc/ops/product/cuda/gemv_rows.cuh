// Row-major gemv from global memory: a team of threads walks a few rows together.
#pragma once

#include "glass/detail/gemv_staged.cuh"
#include "ops/product/cuda/gemv_direct.cuh"

namespace glass::gpu {

// One thread's share of the sums of up to kRowsPerTeam rows.
template <class T, bool kTriangular>
struct RowSums {
  const GemvShape& shape;
  const T* rows[kRowsPerTeam];
  const T* x;
  int64_t first_row;
  Compute<T> sums[kRowsPerTeam];

  GLASS_DEVICE void add_packs(int64_t begin, int64_t end, int step) {
    const bool x_in_packs = shape.x_stride == 1 && misalignment(x) == 0;
#pragma unroll 2
    for (int64_t col = begin; col < end; col += step) {
      Pack<T> a[kRowsPerTeam];
#pragma unroll
      for (int r = 0; r < kRowsPerTeam; ++r) a[r] = Pack<T>::load(rows[r] + col);
      const auto xs =
          x_in_packs ? Pack<T>::load(x + col) : Pack<T>::gather(x + col * shape.x_stride, shape.x_stride);
#pragma unroll
      for (int r = 0; r < kRowsPerTeam; ++r) {
        if constexpr (kTriangular) {
          add_products_in(columns_in(shape.part, first_row + r, shape.cols), col, a[r], xs, sums[r]);
        } else {
          add_products(a[r], xs, sums[r]);
        }
      }
    }
  }

  GLASS_DEVICE void add_elements(int64_t begin, int64_t end, int step) {
    constexpr int kInFlight = 4;
    const int64_t a_step = step * shape.col_stride, x_step = step * shape.x_stride;
    int64_t a_offset = begin * shape.col_stride, x_offset = begin * shape.x_stride;
#pragma unroll 1
    for (int64_t col = begin; col < end; col += kInFlight * step) {
      const int left = static_cast<int>(min(end - col, int64_t{INT32_MAX}));
      T a[kInFlight][kRowsPerTeam] = {}, weights[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i, a_offset += a_step, x_offset += x_step) {
        if (i * step >= left) continue;
        weights[i] = x[x_offset];
#pragma unroll
        for (int r = 0; r < kRowsPerTeam; ++r) a[i][r] = rows[r][a_offset];
      }
      const Diagonals kept = diagonals_from(kTriangular ? shape.part : Triangle::Full, first_row, col);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
#pragma unroll
        for (int r = 0; r < kRowsPerTeam; ++r) {
          if (kept.contains(r, i * step)) sums[r] += widen(a[i][r]) * widen(weights[i]);
        }
      }
    }
  }
};

template <class Source, bool kTriangular>
__global__ void __launch_bounds__(kMaxThreads, kTriangular || sizeof(typename Source::Element) == 8 ? 3 : 4)
    gemv_rows_kernel(const __grid_constant__ GemvSink<Source> sink, const __grid_constant__ GemvShape shape,
                     const RowsPlan plan) {
  sync_dependent_launch();
  using T = typename Source::Element;
  constexpr int kPack = kPackSize<T>;
  const auto [task, rank] = team_member(plan.team);
  const auto [item_and_group, k_split] = plan.split.k_splits.divide(task);
  const auto [item, group] = plan.row_groups.divide(item_and_group);
  // The longest rows go first, so that the launch ends on short ones.
  const bool from_bottom = kTriangular && is_lower(shape.part);
  const int64_t first_row = kRowsPerTeam * (from_bottom ? plan.row_groups.value() - 1 - group : group);
  const int row_count =
      task < plan.tasks ? static_cast<int>(min(shape.rows - first_row, int64_t{kRowsPerTeam})) : 0;
  const auto [A, x] = row_count > 0 ? sink.source.operands(item) : GemvOperands<T>{};

  RowSums<T, kTriangular> own{shape, {}, x, first_row, {}};
  if (A != nullptr) {
    // Rows past the end repeat the last one, which costs less than a test in the loop.
#pragma unroll
    for (int r = 0; r < kRowsPerTeam; ++r)
      own.rows[r] = A + (first_row + min(r, row_count - 1)) * shape.row_stride;
    Range<int64_t> columns = columns_of_split(plan.split, k_split, shape.cols);
    if (kTriangular) columns = clip_to(shape.part, columns, first_row, first_row + kRowsPerTeam - 1);
    if (plan.in_packs && misalignment(A) == 0 && columns.begin < columns.end) {
      const int64_t end = min((columns.end + kPack - 1) & -kPack, shape.cols & -kPack);
      own.add_packs((columns.begin & -kPack) + rank * kPack, end, plan.team * kPack);
      columns.begin = max(columns.begin, end);
    }
    own.add_elements(columns.begin + rank, columns.end, plan.team);
  }

  sum_over_team(own.sums, plan.team);
  for (int row = rank; row < row_count; row += plan.team)
    sink.put(item, first_row + row, k_split, element_at(own.sums, row));
}

template <bool kTriangular, class Source>
void launch_gemv_rows(const Source& source, const GemvShape& shape, bool overwrites_x, CudaContext& context) {
  using T = typename Source::Element;
  RowsPlan plan = plan_rows(shape, sizeof(T), context.device);
  plan.launch.shared_bytes = plan.team > kWarpSize ? team_sum_bytes<Compute<T>>(kRowsPerTeam) : 0;
  launch_direct(named<gemv_rows_kernel<Source, kTriangular>>(), source, shape, plan, overwrites_x, context);
}

}  // namespace glass::gpu
