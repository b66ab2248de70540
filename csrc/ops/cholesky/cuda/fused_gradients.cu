#include "ops/cholesky/cuda/plan.h"
#include "ops/triangular/cuda/substitution.cuh"

namespace glass::gpu {
namespace {

// Up to this order, barriers and finding a column would cost more than the arithmetic.
constexpr int kMaxGradientOrderByThread = 4;

// Overwrites G with the gradient, as gradients_by_columns does.
template <int kOrder, class T>
GLASS_DEVICE void gradient_by_thread(const SharedMatrix<T>& L, const SharedMatrix<T>& G) {
  T l[kOrder][kOrder], x[kOrder][kOrder] = {};
#pragma unroll
  for (int k = 0; k < kOrder; ++k) {
#pragma unroll
    for (int i = 0; i <= k; ++i) {
      l[k][i] = L(k, i);
#pragma unroll
      for (int j = 0; j <= i; ++j) x[j][i] = x[i][j] += l[k][i] * G(k, j) / 2;
    }
  }
  // L.T is upper, and so is solved as a lower triangle read backwards. Its rows are divided by their diagonal
  // elements first, which takes one division for each row in place of one for each element of x.
  constexpr int kLast = kOrder - 1;
  const auto solve = [&](auto element) {
    const auto row_scale = [&](int i) { return 1 / l[kLast - i][kLast - i]; };
    const auto X = [&](int i, int j) -> T& { return element(kLast - i, j); };
    constexpr StaticSize<kOrder> n;
    for_each_entry(ThreadScope{}, n, n, [&](int i, int j) { X(i, j) *= row_scale(i); });
    substitute_columns(
        ThreadScope{}, n, n, [&](int i, int j) { return l[kLast - j][kLast - i] * row_scale(i); }, X,
        /*unit=*/true);
  };
  solve([&](int i, int j) -> T& { return x[i][j]; });
  solve([&](int i, int j) -> T& { return x[j][i]; });
#pragma unroll
  for (int i = 0; i < kOrder * kOrder; ++i) G(i / kOrder, i % kOrder) = x[i / kOrder][i % kOrder];
}

// Calls `finish(row, sum)` for column `col` of L.T @ G, from the diagonal down. The column of G is held in
// registers.
template <int kOrder, class T, class Finish>
GLASS_DEVICE void product_column_in_registers(const SharedMatrix<T>& L, const SharedMatrix<T>& G, int col,
                                              Finish finish) {
  T column[kOrder];
#pragma unroll
  for (int row = 0; row < kOrder; ++row) column[row] = row >= col ? G(row, col) : T(0);
#pragma unroll
  for (int row = 0; row < kOrder; ++row) {
    T sum = 0;
#pragma unroll
    for (int k = row; k < kOrder; ++k) sum += L(k, row) * column[k];
    if (row >= col) finish(row, sum);
  }
}

// The same for any order, four rows at a time. Their sums take the rows of L below them, and then the 4 x 4
// triangle on its diagonal. A row of G is not read again once it is finished, so `finish` may overwrite it.
template <Access kAccess, class T, class Finish>
GLASS_DEVICE void product_column_by_vec4(const SharedMatrix<T>& L, const SharedMatrix<T>& G, int n, int col,
                                         Finish finish) {
  // Every column starts from row 0, so that the threads of an item read the same elements of L together.
#pragma unroll 1
  for (int top = 0; top < n; top += kVec4) {
    const int below = top + kVec4;
    if (below <= col) continue;
    T sums[kVec4][1] = {}, diagonal[kVec4][kVec4];
    add_product(sums, RowReader<T, kVec4, kAccess>({&L(below, 0), L.col_pitch, L.row_pitch}, top, 1, n - 1),
                RowReader<T, 1, Access::Elements>({&G(below, col), 0, G.row_pitch}, 0, 0, 0), n - below);
    read_block<kAccess>(L.transposed(), n, top, top, diagonal);
#pragma unroll
    for (int k = 0; k < kVec4; ++k) {
      const T g = col <= top + k && top + k < n ? G(top + k, col) : T(0);
#pragma unroll
      for (int i = 0; i <= k; ++i) sums[i][0] += diagonal[i][k] * g;
    }
#pragma unroll
    for (int i = 0; i < kVec4; ++i) {
      if (col <= top + i && top + i < n) finish(top + i, sums[i][0]);
    }
  }
}

// Together, the calls for all columns overwrite G with the symmetric matrix whose lower triangle is that of
// L.T @ G / 2. This one writes column `col` of that triangle, and its mirror image in row `col`.
template <class T>
GLASS_DEVICE void mirror_half_product(const SharedMatrix<T>& L, Access access, const SharedMatrix<T>& G,
                                      int n, int col) {
  const auto finish = [&](int row, T sum) { G(col, row) = G(row, col) = sum / 2; };
  if (n <= kMaxTinyOrder) {
    return with_static_size<kMaxTinyOrder, kMaxGradientOrderByThread + 1>(
        n, [&](auto size) { product_column_in_registers<size>(L, G, col, finish); });
  }
  with_access(access_to_transpose(access),
              [&](auto tag) { product_column_by_vec4<tag.value>(L, G, n, col, finish); });
}

template <class T>
GLASS_DEVICE void gradients_by_columns(const SharedItems<T>& L, const SharedItems<T>& X, int count,
                                       const StagedSolvePlan& plan) {
  const int n = plan.A.tile.rows;
#pragma unroll 1
  for (uint32_t task = threadIdx.x; task < count * plan.cols.value(); task += blockDim.x) {
    const auto [item, col] = plan.cols.divide(task);
    mirror_half_product(L[item], plan.access, X[item], n, col);
  }
  SharedItems<T> side = X;
#pragma unroll 1
  for (int pass = 0; pass < 2; ++pass, side = side.transposed()) {
    __syncthreads();
    solve_staged<false>(L.transposed(), access_to_transpose(plan.access), Triangle::Upper, side, count, plan);
  }
}

template <class Stored>
__global__ void __launch_bounds__(kMaxThreads, sizeof(Stored) == 8 ? 2 : 3)
    cholesky_gradient_kernel(const __grid_constant__ Batch batch,
                             const __grid_constant__ StagedSolvePlan plan) {
  using T = Compute<Stored>;
  sync_dependent_launch();
  const ItemRun run = items_of_block(batch.count, plan.items_per_block);
  const SharedItems<T> L = stage_widened<Stored>(plan.A, batch, run);
  const SharedItems<T> X = stage_widened<Stored>(plan.X, batch, run);
  finish_staging();
  const int n = plan.A.tile.rows;
  if (n <= kMaxGradientOrderByThread) {
    with_static_size<kMaxGradientOrderByThread>(n, [&](auto size) {
#pragma unroll 1
      for (int item = threadIdx.x; item < run.count; item += blockDim.x)
        gradient_by_thread<size>(L[item], X[item]);
    });
  } else {
    gradients_by_columns(L, X, run.count, plan);
  }
  unstage_narrowed<Stored>(X, plan.out, batch, run);
}

// One column of the result: -(P @ (Q.T @ l) + Q @ (P.T @ l)), for that column l of the factor.
template <class T>
struct FactorColumn {
  SharedMatrix<T> L, P, Q, out;
  int n, sides, col;

  template <int kRows>
  GLASS_DEVICE void compute_in_registers() const {
    T l[kRows], sums[kRows] = {};
#pragma unroll
    for (int row = 0; row < kRows; ++row) l[row] = row >= col && row < n ? L(row, col) : T(0);
#pragma unroll 1
    for (int side = 0; side < sides; ++side) {
      const RowReader<T, 1, Access::Elements> p_of(P.transposed(), side, 0, side),
          q_of(Q.transposed(), side, 0, side);
      T p[kRows], q[kRows], p_times_l = 0, q_times_l = 0;
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const bool inside = row <= kRows - kVec4 || row < n;
        p[row] = inside ? p_of.read(0, row) : T(0);
        q[row] = inside ? q_of.read(0, row) : T(0);
        p_times_l += p[row] * l[row];
        q_times_l += q[row] * l[row];
      }
#pragma unroll
      for (int row = 0; row < kRows; ++row) sums[row] = sums[row] - p[row] * q_times_l - q[row] * p_times_l;
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (row < n) out(row, col) = row >= col ? sums[row] : T(0);
    }
  }

  GLASS_DEVICE void compute_in_shared_memory() const {
#pragma unroll 1
    for (int row = 0; row < col; ++row) out(row, col) = 0;
#pragma unroll 1
    for (int side = 0; side < sides; ++side) {
      T p_times_l = 0, q_times_l = 0;
#pragma unroll 4
      for (int row = n - 1; row >= col; --row) {
        p_times_l += P(row, side) * L(row, col);
        q_times_l += Q(row, side) * L(row, col);
      }
#pragma unroll 4
      for (int row = n - 1; row >= col; --row)
        out(row, col) =
            (side == 0 ? T(0) : out(row, col)) - P(row, side) * q_times_l - Q(row, side) * p_times_l;
    }
  }
};

template <class Stored, bool kSolves>
__global__ void __launch_bounds__(kMaxThreads, (sizeof(Stored) == 8 ? 1 : 2) * (kSolves ? 2 : 1))
    factor_gradient_kernel(const __grid_constant__ Batch batch,
                           const __grid_constant__ FactorGradientPlan plan) {
  using T = Compute<Stored>;
  sync_dependent_launch();
  const ItemRun run = items_of_block(batch.count, plan.items_per_block);
  const SharedItems<T> Ls = stage_widened<Stored>(plan.L, batch, run);
  const SharedItems<T> Ps = stage_widened<Stored>(plan.P, batch, run);
  const SharedItems<T> Qs = stage_widened<Stored>(plan.Q, batch, run);
  const SharedItems<T> results = reserve<T>(plan.out, run);
  finish_staging();
  const int n = plan.order.value();
  if constexpr (kSolves) {
#pragma unroll 1
    for (uint32_t task = threadIdx.x; task < run.count * plan.sides.value(); task += blockDim.x) {
      const auto [item, side] = plan.sides.divide(task);
      SharedMatrix<T> L = Ls[item];
#pragma unroll 1
      for (int pass = 0; pass < 2; ++pass, L = L.transposed())
        SharedSystem<T>(L, Ps[item], side, n, /*upper=*/pass == 1, /*unit_diagonal=*/false)
            .solve_in_elements();
    }
    unstage_narrowed<Stored>(Ps, plan.solved, batch, run);
  }
#pragma unroll 1
  for (uint32_t task = threadIdx.x; task < run.count * plan.order.value(); task += blockDim.x) {
    const auto [item, col] = plan.order.divide(task);
    const FactorColumn<T> column{Ls[item],
                                 Ps[item],
                                 Qs[item],
                                 results[item],
                                 n,
                                 static_cast<int>(plan.sides.value()),
                                 static_cast<int>(col)};
    if (!kSolves && n > kMaxRegisterGradientOrder) {
      column.compute_in_shared_memory();
    } else {
      with_static_size<(kSolves ? kMaxSolvingGradientOrder : kMaxRegisterGradientOrder) / kVec4>(
          ceil_div(n, kVec4), [&](auto vec4s) { column.template compute_in_registers<vec4s * kVec4>(); });
    }
  }
  unstage_narrowed<Stored>(results, plan.out.transfer, batch, run);
}

}  // namespace
}  // namespace glass::gpu

void glass::run_on_cuda(const CholeskyGradientProblem& problem, CudaContext& context) {
  const gpu::StagedSolvePlan plan = gpu::plan_cholesky_gradient(problem, context.device);
  gpu::with_stored_type(problem.dtype, [&](auto tag) {
    gpu::launch(gpu::named<gpu::cholesky_gradient_kernel<typename decltype(tag)::type>>(), plan.launch,
                context, problem.batch, plan);
  });
}

void glass::run_on_cuda(const FactorGradientProblem& problem, CudaContext& context) {
  const gpu::FactorGradientPlan plan = gpu::plan_factor_gradient(problem, context.device);
  gpu::with_stored_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    gpu::launch(problem.solved.data ? gpu::named<gpu::factor_gradient_kernel<T, true>>()
                                    : gpu::named<gpu::factor_gradient_kernel<T, false>>(),
                plan.launch, context, problem.batch, plan);
  });
}
