// The LU kernels. One is compiled at run time for each task, order and stored type; layouts and the number of
// right-hand sides stay run-time values, so that a program needs few of them.
//
// A block stages a run of items, and a team takes each: one thread with the factors in its registers, or a
// tile of lanes that factors in registers and shares the factors in shared memory. A thread solves a whole
// column, unless kByRows says that the lanes share the rows of each.
#pragma once

#include "glass/detail/columns.cuh"
#include "glass/detail/det.cuh"
#include "glass/detail/gemv.cuh"
#include "glass/detail/widening.cuh"
#include "ops/lu/cuda/arguments.jit.cuh"

namespace glass::gpu {

template <class T, int kOrder>
struct alignas(kPackBytes) Factors {
  T elements[kOrder][odd_packs(kOrder, sizeof(T))];
  int pivots[round_up(kOrder, kVec4)];
  int sources[round_up(kOrder, kVec4)];  // the row of A that each row came from

  GLASS_DEVICE T& operator()(int i, int j) { return elements[i][j]; }
};

// The work on one item. A tile with no item goes through the motions, and touches no global memory.
template <LuTask kTask, class Stored, int kOrder, int kLanes, bool kByRows>
class LuItem {
 public:
  using T = Compute<Stored>;
  using Team = std::conditional_t<kLanes == 1, ThreadScope, ConvergedTileScope<kLanes>>;
  static_assert(sizeof(Factors<T, kOrder>) <= factors_bytes(kOrder, sizeof(T)));

  GLASS_DEVICE LuItem(const LuArguments& arguments, Factors<T, kOrder>& factors, uint32_t index, bool exists)
      : arguments_(arguments), LU_(factors), index_(index), exists_(exists) {}

  // `result` starts as B, if the task has one. It may be A's own memory.
  GLASS_DEVICE void run(const SharedMatrix<T>& A, const SharedMatrix<T>& result) {
    load_and_factor(A);
    if constexpr (factors_first(kTask)) {
      if (leads(arguments_.info))
        *of_item<int32_t>(arguments_.info) = poison_ == 0 ? first_zero_pivot(n, LU_) : 0;
    }
    if constexpr (kTask == LuTask::Factor) {
      write_factors(result);
      if (leads(arguments_.scalar)) write_determinant();
    } else if constexpr (kTask == LuTask::Sandwich) {
      multiply_columns(result, [&](int i, int j) { return LU_(i, j); });
      multiply_columns(result.transposed(), [&](int i, int j) { return -LU_(j, i); });
    } else if constexpr (kTask == LuTask::InvertCholesky) {
      invert_cholesky(result);
    } else {
      find_sources();
      if constexpr (reads_B(kTask)) {
        solve(result);
      } else {
        invert(result);
      }
    }
  }

 private:
  static constexpr StaticSize<kOrder> n{};
  static constexpr Team team{};
  static constexpr Diagonal kDiagonal = kTask == LuTask::SolveTransposed ? Diagonal::Lower : Diagonal::Upper;

  using Vector = RegisterVector<T, kOrder>;

  template <class Element>
  GLASS_DEVICE Element* of_item(const View& view) const {
    return view.item<Element>(arguments_.batch, index_);
  }

  GLASS_DEVICE bool leads(const View& view) const {
    return view.data != nullptr && exists_ && team.rank() == 0;
  }

  GLASS_DEVICE auto pivots() const {
    return [&factors = LU_](int k) -> int& { return factors.pivots[k]; };
  }

  // NaN if any lane passes NaN, and else 0.
  GLASS_DEVICE T poison_of_team(T own) const {
    if constexpr (kLanes > 1) own = max_over(team, own != 0) != 0 ? not_a_number<T>() : T(0);
    return arguments_.spreads_nan ? own : T(0);
  }

  GLASS_DEVICE void load_and_factor(const SharedMatrix<T>& A) {
    T poison = 0;
    const auto load = [&](int i, int j) {
      const T value = kTask == LuTask::InvertCholesky && j > i ? A(j, i) : A(i, j);
      poison += value * 0;
      return value;
    };
    if constexpr (kLanes == 1) {
      for_each_entry(team, n, n, [&](int j, int i) { LU_(i, j) = load(i, j); });
      if constexpr (factors_first(kTask)) factor_lu(n, LU_, pivots(), is_pivoting());
    } else {
      constexpr StaticSize<ceil_div(kOrder, kLanes)> own_rows;
      const auto row_at = [](int r) { return min(static_cast<int>(team.rank()) + r * kLanes, kOrder - 1); };
      T rows[uint32_t{own_rows}][kOrder];
      repeat(own_rows, [&](int r) { repeat(n, [&](int j) { rows[r][j] = load(row_at(r), j); }); });
      if constexpr (factors_first(kTask)) {
        factor_lu_in_lanes(team, rows, LU_, pivots(), is_pivoting());
      } else {
        repeat(own_rows, [&](int r) {
          if (team.rank() + r * kLanes < kOrder) repeat(n, [&](int j) { LU_(row_at(r), j) = rows[r][j]; });
        });
        team.sync();
      }
    }
    poison_ = poison_of_team(poison);
  }

  GLASS_DEVICE bool is_pivoting() const { return kTask != LuTask::Factor || arguments_.pivoting; }

  GLASS_DEVICE void write_factors(const SharedMatrix<T>& result) const {
    if (arguments_.out.data == nullptr) return;
    for_each_index(team, n, [&](int j) {
      repeat(n, [&](int i) { result(i, j) = LU_(i, j) + poison_; });
      if (exists_) of_item<int32_t>(arguments_.pivots)[j * arguments_.pivots.row_stride] = LU_.pivots[j] + 1;
    });
  }

  GLASS_DEVICE void write_determinant() const {
    ScaledProduct<T> product = determinant<T>(n, LU_, pivots());
    product.mantissa += poison_;
    const bool as_logarithm = arguments_.sign.data != nullptr;
    if (as_logarithm) *of_item<Stored>(arguments_.sign) = narrow_as<Stored>(product.sign(), arguments_.dtype);
    *of_item<Stored>(arguments_.scalar) =
        narrow_as<Stored>(as_logarithm ? product.log_magnitude() : product.value(), arguments_.dtype);
  }

  GLASS_DEVICE void find_sources() {
    if constexpr (reads_pivots(kTask)) {
      for_each_index(team, n, [&](int k) {
        const int pivot = exists_ ? of_item<int32_t>(arguments_.pivots)[k * arguments_.pivots.row_stride] : 1;
        const bool is_valid = pivot >= 1 && pivot <= kOrder;
        assert(is_valid && "glass_torch: pivot out of range");
        LU_.pivots[k] = is_valid ? pivot - 1 : k;
      });
      team.sync();
    }
    for_each_index(team, n, [&](int i) { LU_.sources[i] = source_row(n, pivots(), i); });
    team.sync();
  }

  // Calls `visit(c)` for this thread's columns.
  template <class Visit>
  GLASS_DEVICE static void for_each_column(int columns, Visit visit) {
#pragma unroll 1
    for (int c = team.rank(); c < columns; c += kLanes) {
      // Or the compiler would try to keep all of the shared factors in registers.
      if constexpr (kLanes > 1) asm volatile("" ::: "memory");
      visit(c);
    }
  }

  GLASS_DEVICE void solve(const SharedMatrix<T>& X) const {
    // Transposed, the exchanges come last.
    const auto read_from = [&](int i) { return kDiagonal == Diagonal::Upper ? LU_.sources[i] : i; };
    const auto written_to = [&](int i) { return kDiagonal == Diagonal::Upper ? i : LU_.sources[i]; };
    const int columns = arguments_.B.tile.cols;
    if constexpr (kByRows) {
      const int i = team.rank();
#pragma unroll 1
      for (int c = 0; c < columns; ++c) {
        const T b = i < kOrder ? X(read_from(i), c) : T(0);
        const T x = substitute_lu_in_lanes<kDiagonal>(team, n, LU_, b + poison_of_team(poison_ + b * 0));
        team.sync();
        if (i < kOrder) X(written_to(i), c) = x;
      }
    } else {
      for_each_column(columns, [&](int c) {
        Vector x;
        T poison = poison_;
        repeat(n, [&](int i) { poison += (x(i) = X(read_from(i), c)) * 0; });
        if (arguments_.spreads_nan) x(0) += poison;
        substitute_lu<kDiagonal>(n, LU_, x);
        repeat(n, [&](int i) { X(written_to(i), c) = x(i); });
      });
    }
  }

  GLASS_DEVICE void invert(const SharedMatrix<T>& X) const {
    const bool has_weight = arguments_.scalar.data != nullptr && exists_;
    const T weight =
        poison_ + (has_weight ? widen_as(*of_item<Stored>(arguments_.scalar), arguments_.dtype) : T(1));
    [[maybe_unused]] AdjugateScales<T> scales;
    if constexpr (kTask == LuTask::Adjugate) scales = adjugate_scales(n, LU_, pivots(), weight);
    for_each_column(kOrder, [&](int c) {
      if constexpr (kTask == LuTask::Adjugate && kOrder > kWarpSize / 2) {
        // In registers, this would take too long to compile.
        repeat(n, [&](int i) { X(i, c) = LU_.sources[i] == c; });
        const auto x = [&](int i) -> T& { return X(i, c); };
        scale_to_adjugate(kOrder, x, scales.factor, solve_for_adjugate(kOrder, LU_, x, scales.unit));
      } else {
        Vector x;
        repeat(n, [&](int i) { x(i) = LU_.sources[i] == c; });
        if constexpr (kTask == LuTask::Adjugate) {
          scale_to_adjugate(n, x, scales.factor, solve_for_adjugate(n, LU_, x, scales.unit));
        } else {
          substitute_lu<Diagonal::Upper>(n, LU_, x);
        }
        repeat(n, [&](int i) { X(i, c) = kTask == LuTask::Adjugate ? x(i) : weight * x(i); });
      }
    });
  }

  // The lower triangle is mirrored, so that the result is exactly symmetric.
  GLASS_DEVICE void invert_cholesky(const SharedMatrix<T>& X) const {
    for_each_column(kOrder, [&](int c) {
      Vector x;
      repeat(n, [&](int i) { x(i) = i == c; });
      x(0) += poison_;
      substitute_lu<Diagonal::Both>(n, LU_, x);
      repeat(n, [&](int i) {
        if (i >= c) X(i, c) = X(c, i) = x(i);
      });
    });
  }

  // X = M @ X.
  template <class Matrix>
  GLASS_DEVICE void multiply_columns(const SharedMatrix<T>& X, Matrix M) const {
    for_each_column(kOrder, [&](int c) {
      Vector x, product;
      repeat(n, [&](int i) { x(i) = X(i, c); });
      repeat(n, [&](int i) {
        product(i) = add_dot<kOrder>(
            T(0), [&](int j) { return M(i, j); }, x);
      });
      repeat(n, [&](int i) { X(i, c) = product(i); });
    });
  }

  const LuArguments& arguments_;
  Factors<T, kOrder>& LU_;
  uint32_t index_;
  bool exists_;
  // NaN if the matrix has an element that is not finite, and else 0. Adding it spoils a whole result.
  T poison_ = 0;
};

template <LuTask kTask, class Stored, int kOrder, int kLanes, bool kByRows>
GLASS_DEVICE void run_lu(const LuArguments& arguments) {
  using T = Compute<Stored>;
  using Item = LuItem<kTask, Stored, kOrder, kLanes, kByRows>;
  sync_dependent_launch();
  const Batch& batch = arguments.batch;
  const ItemRun run = items_of_block(batch.count, arguments.items_per_block);
  const SharedItems<T> A = stage_widened<Stored>(arguments.A, batch, run);
  SharedItems<T> results = arguments.transposes_result ? A.transposed() : A;
  if constexpr (reads_B(kTask)) results = stage_widened<Stored>(arguments.B, batch, run);
  finish_staging();

  if constexpr (kLanes == 1) {
#pragma unroll 1
    for (int item = threadIdx.x; item < run.count; item += blockDim.x) {
      Factors<T, kOrder> factors;
      Item(arguments, factors, run.first + item, true).run(A[item], results[item]);
    }
  } else {
    // A block has a tile for each of its items, and their factors come first in its shared memory.
    const int item = threadIdx.x / kLanes;
    auto* factors =
        reinterpret_cast<Factors<T, kOrder>*>(shared_memory() + item * factors_bytes(kOrder, sizeof(T)));
    Item(arguments, *factors, run.first + item, item < run.count).run(A[item], results[item]);
  }
  if (arguments.out.data != nullptr) unstage_narrowed<Stored>(results, arguments.out, batch, run);
}

}  // namespace glass::gpu
