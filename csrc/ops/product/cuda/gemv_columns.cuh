// Column-major gemv from global memory: a team takes a strip of rows, and its threads take turns at the
// columns.
#pragma once

#include "ops/product/cuda/gemv_direct.cuh"

namespace glass::gpu {

// Adds `columns` of this thread's rows, which start at `first_row` and are `row_step` apart, to `sums`.
template <bool kTriangular, int kInFlight, class T, class LoadColumn>
GLASS_DEVICE void add_columns(const GemvShape& shape, const T* x, Range<int64_t> columns, int step,
                              int64_t first_row, int row_step, LoadColumn load_column,
                              Compute<T> (&sums)[kPackSize<T>]) {
  const auto add = [&](int64_t col, const Pack<T>& a, T weight) {
    const Diagonals kept = diagonals_from(kTriangular ? shape.part : Triangle::Full, first_row, col);
#pragma unroll
    for (int i = 0; i < kPackSize<T>; ++i) {
      if (kept.contains(i * row_step, 0)) sums[i] += widen(a[i]) * widen(weight);
    }
  };
  int64_t col = columns.begin;
  const auto add_round = [&](auto is_inside) {
    Pack<T> a[kInFlight];
    T weights[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (is_inside(i)) a[i] = load_column(col + i * step), weights[i] = x[(col + i * step) * shape.x_stride];
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (is_inside(i)) add(col + i * step, a[i], weights[i]);
    }
  };
#pragma unroll 1
  for (; col + (kInFlight - 1) * step < columns.end; col += kInFlight * step)
    add_round([](int) { return true; });
  // The rest are loaded together too, so that they wait for memory once.
  if (col < columns.end) add_round([&](int i) { return i < kInFlight - 1 && col + i * step < columns.end; });
}

// Adds up the partial sums that a team has left in shared memory, one strip for each of its `plan.depth`
// slices, and calls `put(row, sum)` for the strip's first `row_count` rows. The whole block calls it.
template <int kPack, class Sum, class Put>
GLASS_DEVICE void add_k_slices(Sum* k_slices, const ColumnsPlan& plan, uint32_t rank, int row_count,
                               Put put) {
  const int strip_rows = static_cast<int>(plan.width.value()) * kPack;
  int depth = plan.depth;
  // If the slices are many, all threads shorten the sums first, because only a few have a row to finish.
  if (depth >= kWarpSize && depth % kPack == 0) {
    k_slices[rank] = sum_of_k_slices(k_slices + rank, kPack, plan.team.value());
    depth /= kPack;
    __syncthreads();
  }
  for (int row = rank; row < row_count; row += plan.team.value())
    put(row, sum_of_k_slices(k_slices + row, depth, strip_rows));
}

// A team of `width` x `depth` threads computes one strip of an item's rows, over one split-K range of its
// columns. Each thread sums a pack of rows over every `depth`-th column (sliced-K), and the team then adds up
// those sums in shared memory.
template <class Source, bool kTriangular>
__global__ void __launch_bounds__(kTriangular ? kMaxThreads : kMaxColumnsThreads, kTriangular ? 3 : 1)
    gemv_columns_kernel(const __grid_constant__ GemvSink<Source> sink,
                        const __grid_constant__ GemvShape shape, const ColumnsPlan plan) {
  sync_dependent_launch();
  using T = typename Source::Element;
  constexpr int kPack = kPackSize<T>;
  const auto [team, rank] = plan.team.divide(threadIdx.x);
  const auto [k_slice, lane] = plan.width.divide(rank);
  const int width = plan.width.value();
  const int64_t task = int64_t{blockIdx.x} * plan.teams_per_block + team;
  const auto [item_and_split, strip] = plan.strips.divide(task);
  const auto [item, k_split] = plan.split.k_splits.divide(item_and_split);
  const int strip_rows = width * kPack;
  const int64_t first_row = strip * strip_rows;
  const int row_count =
      task < plan.tasks ? static_cast<int>(min(shape.rows - first_row, int64_t{strip_rows})) : 0;
  const auto [A, x] = row_count > 0 ? sink.source.operands(item) : GemvOperands<T>{};

  // A thread's rows are adjacent if it can load them as one pack. Otherwise they are `width` apart, which
  // keeps single loads coalesced.
  const bool in_packs = plan.in_packs && misalignment(A) == 0;
  const int own_first = in_packs ? lane * kPack : lane;
  const int own_step = in_packs ? 1 : width;
  Compute<T> sums[kPack] = {};
  if (A != nullptr && own_first < row_count) {
    const int64_t row = first_row + own_first;
    Range<int64_t> columns = columns_of_split(plan.split, k_split, shape.cols);
    if (kTriangular)
      columns =
          clip_to(shape.part, columns, is_upper(shape.part) ? first_row : row, row + (kPack - 1) * own_step);
    columns.begin += k_slice;
    const T* top = A + row * shape.row_stride;
    if (in_packs && !kTriangular && shape.reads_once) {
      const auto load = [&](int64_t col) { return Pack<T>::stream(top + col * shape.col_stride); };
      add_columns<kTriangular, 4>(shape, x, columns, plan.depth, row, own_step, load, sums);
    } else if (in_packs) {
      const auto load = [&](int64_t col) { return Pack<T>::load(top + col * shape.col_stride); };
      add_columns<kTriangular, 4>(shape, x, columns, plan.depth, row, own_step, load, sums);
    } else {
      const auto load = [&](int64_t col) {
        Pack<T> pack{};
        const T* element = top + col * shape.col_stride;
#pragma unroll
        for (int i = 0; i < kPack; ++i, element += width * shape.row_stride) {
          if (own_first + i * width < row_count) pack[i] = *element;
        }
        return pack;
      };
      add_columns<kTriangular, 8 / kPack>(shape, x, columns, plan.depth, row, own_step, load, sums);
    }
  }

  auto* k_slices = reinterpret_cast<Compute<T>*>(shared_memory()) + team * plan.depth * strip_rows;
#pragma unroll
  for (int i = 0; i < kPack; ++i) k_slices[k_slice * strip_rows + own_first + i * own_step] = sums[i];
  __syncthreads();
  add_k_slices<kPack>(k_slices, plan, rank, row_count,
                      [&, item = item, k_split = k_split](int row, Compute<T> sum) {
                        sink.put(item, first_row + row, k_split, sum);
                      });
}

template <bool kTriangular, class Source>
void launch_gemv_columns(const Source& source, const GemvShape& shape, DType dtype, bool overwrites_x,
                         CudaContext& context) {
  launch_direct(named<gemv_columns_kernel<Source, kTriangular>>(), source, shape,
                plan_columns(shape, dtype, context.device), overwrites_x, context);
}

}  // namespace glass::gpu
