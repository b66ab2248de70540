// Small segments in a batch. A thread finds one row of one segment and computes it for several items, so the
// indices, which the whole batch shares, cost almost nothing.
#include "ops/segmented/cuda/segments.cuh"

namespace glass::gpu {
namespace {

// Up to kChunks chunks of a row, and zeros after them. Wider chunks than an element need a stride of 1.
template <class T, int kChunk, int kChunks>
struct Row {
  Pack<T, kChunk> chunks[kChunks] = {};

  GLASS_DEVICE void load(const T* first, int length, int64_t stride) {
    const int64_t step = kChunk == 1 ? stride : kChunk;
#pragma unroll
    for (int i = 0; i < kChunks; ++i, first += step) {
      if (i * kChunk < length) chunks[i] = Pack<T, kChunk>::load(first);
    }
  }

  GLASS_DEVICE Compute<T> operator[](int i) const { return widen(chunks[i / kChunk][i % kChunk]); }
};

// One element of a segment's result, and where its operands are in the item that comes next.
template <class T>
class ElementOfItems {
 public:
  GLASS_DEVICE ElementOfItems(const SegmentedGemvProblem& problem, Segment segment, int64_t row)
      : problem_(problem) {
    const Destination<T> destination(problem, segment);
    if (problem.A.view.cols > 0) {
      a_ = pointer_to<T>(problem, problem.A, segment);
      x_ = pointer_to<T>(problem, problem.x, segment);
      if (a_ != nullptr && x_ != nullptr) cols_ = static_cast<int>(problem.A.view.cols);
    }
    is_written_ = destination.out >= 0;
    has_y_ = destination.y != nullptr;
    has_s_ = destination.s != nullptr;
    a_ += row * problem.A.view.row_stride;
    y_ = destination.y + row * problem.y.view.row_stride;
    s_ = destination.s + row * problem.s.view.row_stride;
    s_scale_ =
        problem.s_scale.view.item<T>(problem.batch, segment.item) + segment.index * problem.s_scale.step;
    out_ = destination.out + row * problem.out.view.row_stride;
  }

  GLASS_DEVICE bool is_aligned(int bytes) const { return (misalignment(a_) | misalignment(x_)) % bytes == 0; }

  template <int kMaxCols, int kChunk>
  GLASS_DEVICE void compute(int items, const BatchedSegmentsPlan& plan, const ResultWriter<T>& write) {
    if (!is_written_) return;
    constexpr int kInFlight = kMaxBatchedColumns / kMaxCols;
    const auto alpha = static_cast<Compute<T>>(problem_.alpha), beta = static_cast<Compute<T>>(problem_.beta);
    Compute<T> total = 0;
#pragma unroll 1
    for (; items > 0; items -= kInFlight) {
      Row<T, kChunk, kMaxCols / kChunk> a[kInFlight], x[kInFlight];
      T y[kInFlight] = {}, s[kInFlight] = {}, s_scale[kInFlight] = {};
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        a[k].load(a_, k < items ? cols_ : 0, problem_.A.view.col_stride);
        x[k].load(x_, k < items ? cols_ : 0, problem_.x.view.row_stride);
        if (k < items && has_y_) y[k] = *y_;
        if (k < items && has_s_) s[k] = *s_, s_scale[k] = *s_scale_;
        a_ += plan.steps.A, x_ += plan.steps.x, y_ += plan.steps.y;
        s_ += plan.steps.s, s_scale_ += plan.steps.s_scale;
      }
#pragma unroll
      for (int k = 0; k < kInFlight; ++k, out_ += plan.steps.out) {
        if (k >= items) break;
        auto value = add_dot<kMaxCols>(
            Compute<T>(0), [&](int j) { return a[k][j]; }, [&](int j) { return x[k][j]; });
        value = alpha * value + beta * widen(y[k]) + widen(s_scale[k]) * widen(s[k]);
        if (plan.sums_items) {
          total += value;
        } else {
          write(out_, value);
        }
      }
    }
    if (plan.sums_items) write(out_, total);
  }

 private:
  const SegmentedGemvProblem& problem_;
  const T *a_ = nullptr, *x_ = nullptr, *y_, *s_, *s_scale_;
  int64_t out_;
  int cols_ = 0;
  bool is_written_, has_y_, has_s_;
};

// The launch bounds leave each thread enough registers for its loads in flight. Short rows have the most.
template <class T, int kMaxCols>
__global__ void __launch_bounds__(kStagedThreads, sizeof(T) == 8   ? 4
                                                  : kMaxCols == 4  ? 5
                                                  : sizeof(T) == 2 ? 7
                                                                   : 8)
    segmented_batched_kernel(const __grid_constant__ SegmentedGemvProblem problem,
                             const __grid_constant__ BatchedSegmentsPlan plan, const ResultWriter<T> write) {
  sync_dependent_launch();
  const uint32_t task = blockIdx.x * blockDim.x + threadIdx.x;
  if (task >= plan.tasks) return;
  const auto [item_and_index, row] = plan.rows.divide(task);
  const auto [first, index] = plan.segments.divide(item_and_index);
  const int items = plan.item_step.divide(problem.batch.count - 1 - first).quotient + 1;
  ElementOfItems<T> element(problem, {first, index}, row);

  // The chunk divides the usual row lengths of each instance: 4, then 6 and 8, then 12 and 16.
  constexpr int kChunk = kMaxCols == 8 || sizeof(T) == 8 ? 2 : 4;
  if (constexpr int kBytes = kChunk * sizeof(T); plan.access_bytes >= kBytes && element.is_aligned(kBytes)) {
    element.template compute<kMaxCols, kChunk>(items, plan, write);
  } else {
    element.template compute<kMaxCols, 1>(items, plan, write);
  }
}

}  // namespace

void launch_batched(const SegmentedGemvProblem& problem, CudaContext& context) {
  const BatchedSegmentsPlan plan = plan_batched_segments(problem, context.device);
  const int64_t cols = problem.A.view.cols;
  with_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    with_result_writer<T>(problem, context, [&](const ResultWriter<T>& write) {
      launch(cols <= 4   ? named<segmented_batched_kernel<T, 4>>()
             : cols <= 8 ? named<segmented_batched_kernel<T, 8>>()
                         : named<segmented_batched_kernel<T, kMaxBatchedColumns>>(),
             plan.launch, context, problem, plan, write);
    });
  });
}

}  // namespace glass::gpu
