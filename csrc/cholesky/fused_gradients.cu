#include "cholesky/plan.h"
#include "triangular/substitution.cuh"

namespace glass::gpu {
namespace {

// Overwrites G with the symmetric matrix whose lower triangle is that of L.T @ G / 2; this call, one column
// of that triangle and its mirror image. Going down, each element is replaced after its last use.
template <class T>
GLASS_DEVICE void mirror_half_product(const SharedMatrix<T>& L, const SharedMatrix<T>& G, int n, int col) {
  const auto finish = [&](int row, T sum) { G(col, row) = G(row, col) = sum / 2; };
  if (n <= kMaxTinyOrder) {
    return with_static_size<kMaxTinyOrder>(n, [&](auto size) {
      T column[size];
#pragma unroll
      for (int row = 0; row < int{size}; ++row) column[row] = row >= col ? G(row, col) : T(0);
#pragma unroll
      for (int row = 0; row < int{size}; ++row) {
        T sum = 0;
#pragma unroll
        for (int k = row; k < int{size}; ++k) sum += L(k, row) * column[k];
        if (row >= col) finish(row, sum);
      }
    });
  }
  // All threads of an item count the same rows, so that they read the same elements of L together.
#pragma unroll 1
  for (int row = 0; row < n; ++row) {
    if (row < col) continue;
    T sum[1][1] = {};
    add_product(sum, RowReader<T, 1, Access::Elements>({&L(row, row), 0, L.row_pitch}, 0, 0, 0),
                RowReader<T, 1, Access::Elements>({&G(row, col), 0, G.row_pitch}, 0, 0, 0), n - row);
    finish(row, sum[0][0]);
  }
}

template <class Stored>
__global__ void __launch_bounds__(kMaxThreads, sizeof(Stored) == 8 ? 2 : 3)
    cholesky_gradient_kernel(const __grid_constant__ Batch batch,
                             const __grid_constant__ StagedSolvePlan plan) {
  using T = Compute<Stored>;
  follow_previous_kernel();
  const ItemRun run = items_of_block(batch.count, plan.items_per_block);
  const SharedItems<T> L = stage_widened<Stored>(plan.A, batch, run);
  const SharedItems<T> X = stage_widened<Stored>(plan.X, batch, run);
  finish_staging();
#pragma unroll 1
  for (uint32_t task = threadIdx.x; task < run.count * plan.cols.value(); task += blockDim.x) {
    const auto [item, col] = plan.cols.divide(task);
    mirror_half_product(L[item], X[item], plan.A.tile.rows, col);
  }
  SharedItems<T> side = X;
#pragma unroll 1
  for (int pass = 0; pass < 2; ++pass, side = side.transposed()) {
    __syncthreads();
    solve_staged<false>(L.transposed(), access_to_transpose(plan.access), Triangle::Upper, side, run.count,
                        plan);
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
        const bool inside = row <= kRows - kQuad || row < n;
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

template <class Stored>
__global__ void __launch_bounds__(kMaxThreads, sizeof(Stored) == 8 ? 1 : 2)
    factor_gradient_kernel(const __grid_constant__ Batch batch,
                           const __grid_constant__ FactorGradientPlan plan) {
  using T = Compute<Stored>;
  follow_previous_kernel();
  const ItemRun run = items_of_block(batch.count, plan.items_per_block);
  const SharedItems<T> Ls = stage_widened<Stored>(plan.L, batch, run);
  const SharedItems<T> Ps = stage_widened<Stored>(plan.P, batch, run);
  const SharedItems<T> Qs = stage_widened<Stored>(plan.Q, batch, run);
  const SharedItems<T> results = reserve<T>(plan.out, run);
  finish_staging();
  const int n = plan.order.value();
#pragma unroll 1
  for (uint32_t task = threadIdx.x; task < run.count * plan.order.value(); task += blockDim.x) {
    const auto [item, col] = plan.order.divide(task);
    const FactorColumn<T> column{
        Ls[item], Ps[item], Qs[item], results[item], n, plan.P.tile.cols, static_cast<int>(col)};
    if (n > kMaxRegisterGradientOrder) {
      column.compute_in_shared_memory();
    } else {
      with_static_size<kMaxRegisterGradientOrder / kQuad>(
          ceil_div(n, kQuad), [&](auto quads) { column.template compute_in_registers<quads * kQuad>(); });
    }
  }
  unstage_narrowed<Stored>(results, plan.out.transfer, batch, run);
}

}  // namespace
}  // namespace glass::gpu

void glass::run_on_cuda(const CholeskyGradientProblem& problem, CudaContext& context) {
  const gpu::StagedSolvePlan plan = gpu::plan_cholesky_gradient(problem, context.device);
  gpu::with_stored_type(problem.dtype, [&](auto tag) {
    gpu::launch(gpu::cholesky_gradient_kernel<typename decltype(tag)::type>, plan.launch, context,
                problem.batch, plan);
  });
}

void glass::run_on_cuda(const FactorGradientProblem& problem, CudaContext& context) {
  const gpu::FactorGradientPlan plan = gpu::plan_factor_gradient(problem, context.device);
  gpu::with_stored_type(problem.dtype, [&](auto tag) {
    gpu::launch(gpu::factor_gradient_kernel<typename decltype(tag)::type>, plan.launch, context,
                problem.batch, plan);
  });
}
