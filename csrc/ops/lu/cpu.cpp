// Each SIMD lane holds one item, and the device library's bodies for a thread work on all of them at once.
#include <stdexcept>
#include <string>

#include "core/cpu/lanes.h"
#include "glass/detail/columns.cuh"
#include "glass/detail/det.cuh"
#include "ops/lu/problem.h"

namespace glass::cpu {
namespace {

// What a group of items keeps beside its matrices, with a column for each of these.
constexpr int64_t kPivots = 0, kShrinkage = 1, kScalars = 2, kColumnCount = 3;
// The rows of the last.
enum Scalar { kPoison, kWeight, kUnit, kMantissa, kExponent };
constexpr int64_t kStateRows = kMaxLuOrder;

// NaN in the lanes that have an element which is not finite, and 0 in the others.
template <class L>
GLASS_INLINE L poison_of(const Matrix<L>& matrix) {
  L poison(0);
  for_each_entry(ThreadScope{}, matrix.cols, matrix.rows,
                 [&](int64_t j, int64_t i) { poison = poison + matrix(i, j) * L(0); });
  return poison;
}

template <class L>
GLASS_INLINE void factor(const LuProblem& problem, const Matrix<L>& A, const Matrix<L>& state) {
  const int64_t n = A.rows;
  if (problem.task == LuTask::InvertCholesky) {
    for (int64_t i = 0; i < n; ++i) repeat(i, [&](int64_t j) { A(j, i) = A(i, j); });
  }
  const L poison = state(kPoison, kScalars) = problem.spreads_nan ? poison_of(A) : L(0);
  if (factors_first(problem.task)) factor_lu(n, A, column_of(state, kPivots), problem.pivoting);
  if (problem.task == LuTask::Factor)
    for_each_entry(ThreadScope{}, n, n, [&](int64_t j, int64_t i) { A(i, j) = A(i, j) + poison; });
}

template <class L>
GLASS_INLINE void solve(const LuProblem& problem, const Matrix<L>& LU, const Matrix<L>& state,
                        const Matrix<L>& X) {
  const int64_t n = LU.rows;
  const LuTask task = problem.task;
  // Pivots that are given may name an earlier row.
  const auto exchange = [&](int64_t k) {
    exchange_rows(k, state(k, kPivots), reads_pivots(task) ? 0 : k + 1, n, X.cols, X);
  };
  if (!reads_B(task)) set_identity(n, X);
  if (task != LuTask::SolveTransposed && task != LuTask::InvertCholesky) repeat(n, exchange);

  for (int64_t c = 0; c < X.cols; ++c) {
    const auto x = column_of(X, c);
    if (problem.spreads_nan) x(0) = x(0) + state(kPoison, kScalars) + poison_of(X.column_block(c, 1));
    if (task == LuTask::Adjugate) {
      state(c, kShrinkage) = solve_for_adjugate(n, LU, x, state(kUnit, kScalars));
    } else if (task == LuTask::SolveTransposed) {
      substitute_lu<Diagonal::Lower>(n, LU, x);
    } else if (task == LuTask::InvertCholesky) {
      substitute_lu<Diagonal::Both>(n, LU, x);
      repeat(c, [&](int64_t i) { x(i) = X(c, i); });
    } else {
      substitute_lu<Diagonal::Upper>(n, LU, x);
      if (problem.scalar.data != nullptr)
        repeat(n, [&](int64_t i) { x(i) = x(i) * state(kWeight, kScalars); });
    }
  }
  if (task == LuTask::SolveTransposed) repeat(n, [&](int64_t step) { exchange(n - 1 - step); });
}

// The parts that take one item at a time: its integers, and its scalars.
template <class T>
struct Item {
  using C = Compute<T>;

  const LuProblem& problem;
  uint32_t index;
  Matrix<C> LU, state, X;

  int32_t& pivot(int64_t k) const {
    return problem.pivots.item<int32_t>(problem.batch, index)[k * problem.pivots.row_stride];
  }

  void read_pivots() const {
    for (int64_t k = 0; k < LU.rows; ++k) {
      if (pivot(k) < 1 || pivot(k) > LU.rows) {
        throw std::out_of_range("pivots holds " + std::to_string(pivot(k)) + ", but each must be from 1 to " +
                                std::to_string(LU.rows));
      }
      state(k, kPivots) = static_cast<C>(pivot(k) - 1);
    }
  }

  void read_weight() const {
    const C weight = problem.scalar.data != nullptr ? load(problem.scalar.item<T>(problem.batch, index)) : 1;
    state(kWeight, kScalars) = weight;
    if (problem.task != LuTask::Adjugate) return;
    const AdjugateScales<C> scales =
        adjugate_scales(LU.rows, LU, column_of(state, kPivots), weight + state(kPoison, kScalars));
    state(kUnit, kScalars) = scales.unit;
    state(kMantissa, kScalars) = scales.factor.mantissa;
    state(kExponent, kScalars) = static_cast<C>(scales.factor.exponent);
  }

  void scale_adjugate() const {
    const ScaledProduct<C> factor{state(kMantissa, kScalars), static_cast<int>(state(kExponent, kScalars))};
    for (int64_t c = 0; c < X.cols; ++c)
      scale_to_adjugate(X.rows, column_of(X, c), factor, state(c, kShrinkage));
  }

  void write_info() const {
    *problem.info.item<int32_t>(problem.batch, index) =
        state(kPoison, kScalars) == 0 ? first_zero_pivot(LU.rows, LU) : 0;
  }

  void write_pivots() const {
    for (int64_t k = 0; k < LU.rows; ++k) pivot(k) = static_cast<int32_t>(state(k, kPivots)) + 1;
  }

  void write_determinant() const {
    const ScaledProduct<C> product = determinant<C>(LU.rows, LU, column_of(state, kPivots));
    const bool as_logarithm = problem.sign.data != nullptr;
    if (as_logarithm) store(problem.sign.item<T>(problem.batch, index), product.sign());
    store(problem.scalar.item<T>(problem.batch, index),
          as_logarithm ? product.log_magnitude() : product.value());
  }
};

// These are apart from the stored type, so that they are compiled once for each type of arithmetic.
template <class C>
void factor_group(const LuProblem& problem, const Interleaved<C>& A, const Interleaved<C>& state) {
  with_lanes([&](auto... lanes) { factor(problem, lanes...); }, A, state);
}

template <class C>
void solve_group(const LuProblem& problem, const Interleaved<C>& LU, const Interleaved<C>& state,
                 const Interleaved<C>& X) {
  with_lanes([&](auto... lanes) { solve(problem, lanes...); }, LU, state, X);
}

template <class T>
void run_items_between(const LuProblem& problem, int64_t begin, int64_t end) {
  using C = Compute<T>;
  constexpr int kLanes = kLaneCount<T>;
  const Batch& batch = problem.batch;
  const bool only_factors = problem.task == LuTask::Factor;
  Group<T> A(problem.A), X(only_factors ? View{} : problem.out);
  // Factors that are stored across the lines that they were loaded along are stored from a second group.
  const bool turns =
      only_factors && problem.out.data != nullptr && problem.out.is_row_major() != problem.A.is_row_major();
  Group<T> turned(turns ? problem.out : View{});
  const Scratch<C> scratch(kStateRows * kColumnCount * kLanes);
  const Interleaved<C> state{{scratch.data(), kStateRows, kColumnCount, kLanes, kStateRows * kLanes}};

  for (int64_t first = begin; first < end; first += kLanes) {
    // Spare lanes repeat the last item, as they do in a group.
    const auto for_each_item = [&](void (Item<T>::*action)() const) {
      for (int lane = 0; lane < kLanes; ++lane) {
        const auto index = static_cast<uint32_t>(std::min(first + lane, end - 1));
        (Item<T>{problem, index, A.matrices().lane(lane), state.lane(lane), X.matrices().lane(lane)}.*
         action)();
      }
    };
    A.load(problem.A, batch, first);
    factor_group(problem, A.matrices(), state);
    if (problem.info.data != nullptr) for_each_item(&Item<T>::write_info);
    if (only_factors) {
      if (problem.scalar.data != nullptr) for_each_item(&Item<T>::write_determinant);
      if (problem.out.data == nullptr) continue;
      for_each_item(&Item<T>::write_pivots);
      if (turns) {
        const Matrix<C>&from = A.matrices().first_lane, &to = turned.matrices().first_lane;
        for_each_entry(ThreadScope{}, from.rows, from.cols,
                       [&](int64_t i, int64_t j) { std::copy_n(&from(i, j), kLanes, &to(i, j)); });
      }
      (turns ? turned : A).store(problem.out, batch, first);
    } else {
      if (reads_pivots(problem.task)) for_each_item(&Item<T>::read_pivots);
      if (problem.task == LuTask::Adjugate || problem.scalar.data != nullptr)
        for_each_item(&Item<T>::read_weight);
      X.load(problem.B, batch, first);
      solve_group(problem, A.matrices(), state, X.matrices());
      if (problem.task == LuTask::Adjugate) for_each_item(&Item<T>::scale_adjugate);
      X.store(problem.out, batch, first);
    }
  }
}

}  // namespace
}  // namespace glass::cpu

void glass::run_on_cpu(const LuProblem& problem) {
  cpu::with_element_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    const int64_t n = problem.A.rows;
    cpu::run_groups<T>(problem.batch, n * n * (n + problem.out.cols) / 4 + n,
                       [&](int64_t begin, int64_t end) { cpu::run_items_between<T>(problem, begin, end); });
  });
}
