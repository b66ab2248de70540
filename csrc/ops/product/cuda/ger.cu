#include "core/gpu/diagonals.cuh"
#include "core/gpu/launch.cuh"
#include "ops/product/cuda/ger_plan.h"

namespace glass::gpu {
namespace {

// One element of the result. `a` is ignored where the problem has no A.
template <class T>
struct Update {
  Compute<T> alpha, beta;
  bool has_addend;

  GLASS_DEVICE explicit Update(const GerProblem& problem)
      : alpha(problem.alpha), beta(problem.beta), has_addend(problem.A.data != nullptr) {}

  GLASS_DEVICE Compute<T> product(T x, T y) const { return alpha * widen(x) * widen(y); }

  GLASS_DEVICE T operator()(T a, T x, T y, bool kept) const {
    Compute<T> value = product(x, y);
    if (has_addend) value += beta * widen(a);
    return convert<T>(kept ? value : Compute<T>(0));
  }
};

template <class T>
__global__ void __launch_bounds__(kMaxThreads) ger_staged_kernel(const __grid_constant__ GerProblem problem,
                                                                 const __grid_constant__ StagedGerPlan plan) {
  sync_dependent_launch();
  const Update<T> update(problem);
  const ItemRun run = items_of_block(problem.batch.count, plan.items_per_block);
  const SharedItems<T> x = stage<T>(plan.x, problem.batch, run);
  const SharedItems<T> y = stage<T>(plan.y, problem.batch, run);
  const SharedItems<T> result = reserve<T>(plan.result, run);
  if (update.has_addend) start_copying(plan.result.transfer, problem.batch, run, result.first.data);
  finish_staging();

  const int cols = plan.result.tile.cols;
  const int step = plan.threads_per_row.value();
  for (uint32_t task = threadIdx.x; task < run.count * plan.rows.value() * step; task += blockDim.x) {
    const auto [item_and_first, row] = plan.rows.divide(task);
    const auto [item, first] = plan.threads_per_row.divide(item_and_first);
    const Range<int> kept = columns_in<int>(problem.keep, row, cols);
    const T left = x[item].data[row];
    const T* right = y[item].data;
    T* element = &result[item](row, first);
    const int pitch = step * result.first.col_pitch;
    if (problem.keep == Triangle::Full && !update.has_addend) {
#pragma unroll 2
      for (int col = first; col < cols; col += step, element += pitch)
        *element = convert<T>(update.product(left, right[col]));
    } else {
#pragma unroll 2
      for (int col = first; col < cols; col += step, element += pitch) {
        *element =
            update(update.has_addend ? *element : T{}, left, right[col], kept.begin <= col && col < kept.end);
      }
    }
  }
  unstage(result, plan.out, problem.batch, run);
}

template <class T, int kPack, int kRows>
__global__ void __launch_bounds__(kMaxThreads)
    ger_direct_kernel(const __grid_constant__ GerProblem problem, const DirectGerPlan plan) {
  sync_dependent_launch();
  using Elements = Pack<T, kPack>;
  const int64_t task = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (task >= plan.tasks) return;
  const auto [item_and_group, pack] = plan.packs_per_row.divide(task);
  const auto [item, group] = plan.row_groups.divide(item_and_group);
  const auto [band, in_band] = plan.row_step.divide(group);
  const auto step = static_cast<int>(plan.row_step.value());
  const int64_t row = band * step * kRows + in_band, col = pack * kPack;
  const int rows = static_cast<int>(min(problem.out.rows - row, int64_t{kRows} * step));
  const auto corner = [&, item = item](const View& view, int64_t i, int64_t j) {
    return view.item<T>(problem.batch, item) + i * view.row_stride + j * view.col_stride;
  };

  // Every load comes before the first store, which may be to A.
  const Update<T> update(problem);
  Elements values[kRows] = {};
  if (kPack == 1 && plan.a_in_packs) {
#pragma unroll
    for (int top = 0; top + kPackSize<T> <= kRows && top < rows; top += kPackSize<T>) {
      const auto column = Pack<T>::load(corner(problem.A, row, col) + top);
#pragma unroll
      for (int r = 0; r < kPackSize<T>; ++r) values[top + r][0] = column[r];
    }
  } else if (update.has_addend) {
    const T* A = corner(problem.A, row, col);
#pragma unroll
    for (int r = 0; r < kRows; ++r, A += step * problem.A.row_stride) {
      if (r * step < rows) values[r] = Elements::load(A);
    }
  }
  const T* x = corner(problem.x, row, 0);
  const T* y = corner(problem.y, col, 0);
  const Elements right = plan.y_in_packs ? Elements::load(y) : Elements::gather(y, problem.y.row_stride);
  T left[kRows] = {};
#pragma unroll
  for (int r = 0; r < kRows; ++r, x += step * problem.x.row_stride) {
    if (r * step < rows) left[r] = *x;
  }

  const Diagonals kept = diagonals_from(problem.keep, row, col);
  T* out = corner(problem.out, row, col);
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) values[r][i] = update(values[r][i], left[r], right[i], true);
    if (problem.keep != Triangle::Full) {
#pragma unroll
      for (int i = 0; i < kPack; ++i) values[r][i] = kept.contains(r * step, i) ? values[r][i] : T{};
    }
    if (r * step < rows) values[r].store(out);
    out += step * problem.out.row_stride;
  }
}

// The operands of kCount adjacent elements of a dense result.
template <class T, int kCount>
struct DenseRun {
  Pack<T, kCount> addend = {};
  T left[kCount], right[kCount];

  GLASS_DEVICE void load(const GerProblem& problem, const DenseGerPlan& plan, int64_t first) {
    if (problem.A.data != nullptr)
      addend = Pack<T, kCount>::load(static_cast<const T*>(problem.A.data) + first);
    const auto [line, first_col] = plan.cols.divide(first);
    const auto [item, first_row] = plan.rows.divide(line);
    const int64_t x_step = problem.x.batch_strides.of[0], y_step = problem.y.batch_strides.of[0];
    const T* x = static_cast<const T*>(problem.x.data) + item * x_step;
    const T* y = static_cast<const T*>(problem.y.data) + item * y_step;
    auto row = static_cast<int>(first_row), col = static_cast<int>(first_col);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      left[i] = x[row], right[i] = y[col];
      if (++col == static_cast<int>(problem.out.cols)) col = 0, ++row;
      if (row == static_cast<int>(problem.out.rows)) row = 0, x += x_step, y += y_step;
    }
  }

  GLASS_DEVICE void store_result(const GerProblem& problem, int64_t first) const {
    const Update<T> update(problem);
    Pack<T, kCount> result;
#pragma unroll
    for (int i = 0; i < kCount; ++i) result[i] = update(addend[i], left[i], right[i], true);
    result.store(static_cast<T*>(problem.out.data) + first);
  }
};

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    ger_dense_kernel(const __grid_constant__ GerProblem problem, const __grid_constant__ DenseGerPlan plan) {
  sync_dependent_launch();
  constexpr int kPack = kPackSize<T>, kPacks = dense_ger_packs(sizeof(T));
  const int step = blockDim.x * kPack;
  const int64_t first = int64_t{blockIdx.x} * step * kPacks + threadIdx.x * kPack;
  const int64_t in_packs = plan.elements / kPack * kPack;

  // Every load comes before the first store, so that the thread waits for the memory only once.
  DenseRun<T, kPack> runs[kPacks];
#pragma unroll
  for (int i = 0; i < kPacks; ++i) {
    if (first + i * step < in_packs) runs[i].load(problem, plan, first + i * step);
  }
#pragma unroll
  for (int i = 0; i < kPacks; ++i) {
    if (first + i * step < in_packs) runs[i].store_result(problem, first + i * step);
  }

  if (const int64_t leftover = in_packs + threadIdx.x; blockIdx.x == 0 && leftover < plan.elements) {
    DenseRun<T, 1> run;
    run.load(problem, plan, leftover);
    run.store_result(problem, leftover);
  }
}

template <class T>
void launch_packs(const GerProblem& problem, CudaContext& context) {
  constexpr int kPack = kPackSize<T>;
  const DirectGerPlan plan = plan_direct_ger(problem, kPack);
  launch(plan.rows_per_thread == kGerRowsInPacks
             ? named<ger_direct_kernel<T, kPack, kGerRowsInPacks>>()
             : named<ger_direct_kernel<T, kPack, ger_rows_with_addend(sizeof(T))>>(),
         plan.launch, context, problem, plan);
}

}  // namespace

void launch_ger(const GerProblem& problem, ProductKernel kernel, CudaContext& context) {
  with_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    if (kernel == ProductKernel::GerPacks) return launch_packs<T>(problem, context);
    if (kernel == ProductKernel::GerElements) {
      const DirectGerPlan plan = plan_direct_ger(problem, 1);
      return launch(named<ger_direct_kernel<T, 1, kGerRowsInElements>>(), plan.launch, context, problem,
                    plan);
    }
    if (kernel == ProductKernel::GerDense) {
      const DenseGerPlan plan = plan_dense_ger(problem);
      return launch(named<ger_dense_kernel<T>>(), plan.launch, context, problem, plan);
    }
    const StagedGerPlan plan = plan_staged_ger(problem, context.device);
    launch(named<ger_staged_kernel<T>>(), plan.launch, context, problem, plan);
  });
}

}  // namespace glass::gpu
