// The gradients of both vectors, from one pass over the result's gradient. A warp takes a tile: `width` lanes
// along its rows, each with a pack, and the others below them.
#include "ops/product/cuda/gemv_direct.cuh"
#include "ops/product/cuda/ger_plan.h"

namespace glass::gpu {
namespace {

template <class T>
struct ScaledVectors {
  using Element = T;
  Batch batch;
  View view;
  Compute<T> alpha;

  GLASS_DEVICE void store(uint32_t item, int64_t row, Compute<T> sum) const {
    view.item<T>(batch, item)[row * view.row_stride] = convert<T>(alpha * sum);
  }
};

template <class T>
using Gradient = GemvSink<ScaledVectors<T>>;

template <class T>
__global__ void __launch_bounds__(kMaxThreads, 4)
    ger_gradients_kernel(const __grid_constant__ GerGradientsProblem problem, const GerGradientsPlan plan,
                         const __grid_constant__ Gradient<T> of_x, const __grid_constant__ Gradient<T> of_y) {
  sync_dependent_launch();
  constexpr int kPack = kPackSize<T>, kInFlight = 4;
  const auto [task, lane] = team_member(kWarpSize);
  if (task >= plan.tiles) return;
  const auto [item_and_band, strip] = plan.strips.divide(task);
  const auto [item, band] = plan.bands.divide(item_and_band);
  const View& G = problem.G;
  const int across = lane & (plan.width - 1), down = lane / plan.width, rows_at_once = kWarpSize / plan.width;
  const int64_t top = band * plan.band_rows, col = (strip * plan.width + across) * kPack;
  const auto rows = static_cast<int>(min(G.rows - top, int64_t{plan.band_rows}));
  const bool inside = col < G.cols;

  const T* corner = G.item<T>(problem.batch, item) + top * G.row_stride + col;
  const T* x = problem.x.item<T>(problem.batch, item) + top * problem.x.row_stride;
  const T* y_start = problem.y.item<T>(problem.batch, item) + col * problem.y.row_stride;
  const Pack<T> y = inside ? Pack<T>::gather(y_start, problem.y.row_stride) : Pack<T>{};
  Compute<T> down_columns[kPack] = {};
#pragma unroll 1
  for (int first = 0; first < rows; first += kInFlight * rows_at_once) {
    Pack<T> packs[kInFlight] = {};
    T weights[kInFlight] = {};
#pragma unroll
    for (int i = 0, row = first + down; i < kInFlight; ++i, row += rows_at_once) {
      if (row >= rows || !inside) break;
      packs[i] = Pack<T>::load(corner + row * G.row_stride);
      weights[i] = x[row * problem.x.row_stride];
    }
    Compute<T> along_rows[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
#pragma unroll
      for (int j = 0; j < kPack; ++j) {
        along_rows[i] += widen(packs[i][j]) * widen(y[j]);
        down_columns[j] += widen(packs[i][j]) * widen(weights[i]);
      }
    }
    sum_over_lanes(along_rows, 1, plan.width);
    if (const int row = first + across * rows_at_once + down; across < kInFlight && row < rows)
      of_x.put(item, top + row, strip, element_at(along_rows, across));
  }
  sum_over_lanes(down_columns, plan.width, kWarpSize);
#pragma unroll
  for (int j = 0; j < kPack; ++j) {
    if (inside && down == 0) of_y.put(item, col + j, band, down_columns[j]);
  }
}

template <class T>
void launch_gradients(const GerGradientsProblem& problem, CudaContext& context) {
  const GerGradientsPlan plan = plan_ger_gradients(problem, context.device);
  const auto in_splits = [&](const View& view, const WideDivisor& k_splits) {
    Gradient<T> gradient{
        {problem.batch, view, static_cast<Compute<T>>(problem.alpha)}, {}, WideDivisor(view.rows)};
    if (k_splits.value() > 1) gradient.hold_splits(problem.batch.count, k_splits.value(), context);
    return gradient;
  };
  const Gradient<T> of_x = in_splits(problem.of_x, plan.strips), of_y = in_splits(problem.of_y, plan.bands);
  launch(named<ger_gradients_kernel<T>>(), plan.launch, context, problem, plan, of_x, of_y);
  of_x.finish(context);
  of_y.finish(context);
}

}  // namespace
}  // namespace glass::gpu

void glass::run_on_cuda(const GerGradientsProblem& problem, CudaContext& context) {
  if (problem.dtype == DType::Float64) return gpu::launch_gradients<double>(problem, context);
  gpu::launch_gradients<float>(problem, context);
}
