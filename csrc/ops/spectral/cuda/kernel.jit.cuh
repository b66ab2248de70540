// The spectral kernels. One is compiled at run time for each task, shape and stored type, and for whether it
// writes the left factor. Layouts stay run-time values.
//
// A block stages a run of items, and a team takes each: one thread with all of the matrix in its registers,
// or a tile of lanes with a column in each.
#pragma once

#include "glass/detail/widening.cuh"
#include "ops/spectral/by_thread.jit.cuh"

namespace glass::gpu {

// One item's operands in shared memory.
template <class T>
struct SpectralItem {
  SharedMatrix<T> A, left, values, right;
};

// A column-major matrix in shared memory, whose columns are known to be aligned and so are read in packs.
template <class T, int kRows>
struct PackedColumns {
  struct alignas(kPackBytes) Line {
    T elements[odd_packs(kRows, sizeof(T))];
  };

  Line* lines;

  GLASS_DEVICE T& operator()(uint32_t i, uint32_t j) const { return lines[j].elements[i]; }
  GLASS_DEVICE T* after(int columns) const { return lines[columns].elements; }
};

template <class T, int kRows>
GLASS_DEVICE PackedColumns<T, kRows> packed_columns(T* data) {
  return {reinterpret_cast<typename PackedColumns<T, kRows>::Line*>(data)};
}

// Hides the pitches from the compiler. It would otherwise work out every element's offset once for the whole
// kernel, and keep them all in registers.
template <class T>
GLASS_DEVICE SharedMatrix<T> afresh(SharedMatrix<T> matrix) {
  asm volatile("" : "+r"(matrix.row_pitch), "+r"(matrix.col_pitch));
  return matrix;
}

// A is kRows x kCols, and the left factor has kLeftCols columns, or would if it were wanted.
template <SpectralTask kTask, class T, int kRows, int kCols, int kLeftCols, bool kHasLeft>
struct SpectralWork {
  static constexpr int kSteps = kRows < kCols ? kRows : kCols;

  GLASS_DEVICE static void by_thread(const SpectralItem<T>& item) {
    constexpr StaticSize<kRows> m;
    constexpr StaticSize<kCols> n;
    constexpr StaticSize<kLeftCols> columns;
    RegisterMatrix<T, kRows, (kCols > kLeftCols ? kCols : kLeftCols)> A;
    RegisterMatrix<T, kCols, kCols> V;
    RegisterVector<T, kCols> values, first, second;
    copy_matrix(m, n, afresh(item.A), A);
    const SharedMatrix<T> right = afresh(item.right);
    decompose<kTask>(m, n, StaticSize<kSteps>{}, columns, kHasLeft, A, values, right, V, first, second);
    if constexpr (kHasLeft) copy_matrix(m, columns, A, afresh(item.left));
    if constexpr (kTask == SpectralTask::Eigh || kTask == SpectralTask::Svd)
      repeat(n, [&](int j) { item.values(j, 0) = values(j); });
  }

  // `work` is laid out as spectral_work_elements counts it.
  template <class Lanes>
  GLASS_DEVICE static void by_lanes(const Lanes& lanes, const SpectralItem<T>& item, T* work) {
    constexpr StaticSize<kRows> m;
    constexpr StaticSize<kCols> n;
    const auto values = column_of(item.values, 0);
    const auto reflectors = packed_columns<T, kRows>(work);
    if constexpr (kTask == SpectralTask::Eigh) {
      diagonalise_in_lanes<T>(lanes, n, item.A, values, item.left, kHasLeft);
    } else if constexpr (kTask == SpectralTask::Qr) {
      decompose_qr_in_lanes<T>(lanes, m, n, kLeftCols, item.A, item.left, item.right, reflectors, kHasLeft);
    } else if constexpr (kTask == SpectralTask::Svd) {
      decompose_svd_in_lanes<T>(lanes, m, n, kLeftCols, item.A, item.left, values, item.right, reflectors,
                                kHasLeft);
    } else {
      // V is read by rows.
      const auto V_T = packed_columns<T, kCols>(reflectors.after(kCols));
      const auto V = [&](uint32_t i, uint32_t j) -> T& { return V_T(j, i); };
      const auto S = column_of(V_T, kCols);
      decompose_svd_in_lanes<T>(lanes, m, n, kCols, item.A, item.left, S, V, reflectors,
                                /*with_vectors=*/true);
      lanes.sync();
      form_polar_factors(lanes, m, n, item.left, S, V, item.right, RegisterVector<T, kCols>{});
    }
  }
};

template <SpectralTask kTask, class Stored, int kRows, int kCols, int kLeftCols, bool kHasLeft, int kLanes>
GLASS_DEVICE void run_spectral(const SpectralArguments& arguments) {
  using T = Compute<Stored>;
  using Work = SpectralWork<kTask, T, kRows, kCols, kLeftCols, kHasLeft>;
  sync_dependent_launch();
  const ItemRun run = items_of_block(arguments.batch.count, arguments.items_per_block);
  const SharedItems<T> A = stage_widened<Stored>(arguments.A, arguments.batch, run);
  const auto items_of = [&](int result) {
    if (result != arguments.in_place_of_A) return reserve<T>(arguments.results[result], run);
    return arguments.transposes_in_place ? A.transposed() : A;
  };
  const auto item_at = [&](int index) {
    const auto result_at = [&](int result) {
      const SharedMatrix<T> matrix = items_of(result)[index];
      // The compiler loses track of that in the choice between two tiles.
      __builtin_assume(__isShared(matrix.data));
      return matrix;
    };
    return SpectralItem<T>{A[index], result_at(SpectralArguments::kLeft),
                           result_at(SpectralArguments::kValues), result_at(SpectralArguments::kRight)};
  };
  finish_staging();

  if constexpr (kLanes == 1) {
#pragma unroll 1
    for (int index = threadIdx.x; index < run.count; index += blockDim.x) Work::by_thread(item_at(index));
  } else {
    // A block has a tile for each of its items, and their room to work comes first in its shared memory. A
    // tile with no item goes through the motions on zeros, so that it does not keep its warp iterating.
    constexpr ConvergedTileScope<kLanes> lanes;
    const int index = threadIdx.x / kLanes;
    const SpectralItem<T> item = item_at(index);
    if (index >= run.count) for_each_entry(lanes, kRows, kCols, [&](int i, int j) { item.A(i, j) = 0; });
    lanes.sync();
    constexpr int kWorkElements = spectral_work_elements(kTask, kRows, kCols, kHasLeft, sizeof(T));
    Work::by_lanes(lanes, item, reinterpret_cast<T*>(shared_memory()) + index * kWorkElements);
  }

#pragma unroll 1
  for (int result = 0; result < SpectralArguments::kResultCount; ++result) {
    const Transfer& transfer = arguments.results[result].transfer;
    if (transfer.data != nullptr) unstage_narrowed<Stored>(items_of(result), transfer, arguments.batch, run);
  }
}

}  // namespace glass::gpu
