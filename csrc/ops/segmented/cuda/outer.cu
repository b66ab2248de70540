// The outer products of segments, which are the gradient of their matrices.
#include "ops/segmented/cuda/segments.cuh"

namespace glass::gpu {
namespace {

template <class T>
struct Product {
  const T *x, *y;  // x is null if the product counts as 0
  int64_t out;
};
static_assert(sizeof(Product<float>) == kProductBytes);

// A thread's share of its block's products: every `step`-th of them from `first`, or that one run.
template <class T>
struct Share {
  const Product<T>* products;
  int count, first, step;
};

// kCount elements that follow each other along the rows of each product.
template <class T, int kCount>
struct AdjacentElements {
  GLASS_DEVICE static void compute(const SegmentedGerProblem& problem, const OuterPlan& plan, int64_t patch,
                                   const Share<T>& share, const ResultWriter<T>& write) {
    const View& out = problem.out.view;
    auto [row, col] = plan.across.divide(patch * kCount);
    const int64_t in_result = row * out.row_stride + col * out.col_stride;
    int64_t in_x[kCount], in_y[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      in_x[i] = row * problem.x.view.row_stride;
      in_y[i] = col * problem.y.view.row_stride;
      if (++col == out.cols) col = 0, ++row;
    }

    // Each product reads only a few bytes, so several are loaded together and share the wait for memory.
    constexpr int kInFlight = kCount == 1 ? 4 : 2;
#pragma unroll 1
    for (int first = share.first; first < share.count; first += kInFlight * share.step) {
      T x[kInFlight][kCount] = {}, y[kInFlight][kCount] = {};
      int64_t targets[kInFlight];
#pragma unroll
      for (int k = 0, index = first; k < kInFlight; ++k, index += share.step) {
        const Product<T> product =
            index < share.count ? share.products[index] : Product<T>{nullptr, nullptr, -1};
        targets[k] = product.out;
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          if (product.x != nullptr) x[k][i] = product.x[in_x[i]], y[k][i] = product.y[in_y[i]];
        }
      }
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        Compute<T> values[kCount];
#pragma unroll
        for (int i = 0; i < kCount; ++i)
          values[i] = widen(x[k][i]) * widen(y[k][i]) * static_cast<Compute<T>>(problem.alpha);
        if (targets[k] < 0) continue;
        if constexpr (kCount == 1) {
          write(targets[k] + in_result, values[0]);
        } else {
          write(targets[k] + in_result, values);
        }
      }
    }
  }
};

// 4 x 4 elements, summed over a run of products for as long as those have one destination.
template <class T>
class BlockOfElements {
 public:
  GLASS_DEVICE static void compute(const SegmentedGerProblem& problem, const OuterPlan& plan, int64_t patch,
                                   const Share<T>& share, const ResultWriter<T>& write) {
    const Product<T>* products = share.products;
    const int first = share.first * plan.run_length, end = min(first + plan.run_length, share.count);
    for (int i = first; i < end;) {
      BlockOfElements block(problem, plan, patch);
      const int64_t out = products[i].out;
      do {
        if (products[i].x != nullptr) block.add(products[i]);
      } while (++i < end && products[i].out == out);
      if (out >= 0) block.flush(write, out);
    }
  }

 private:
  GLASS_DEVICE BlockOfElements(const SegmentedGerProblem& problem, const OuterPlan& plan, int64_t patch)
      : problem_(problem) {
    const auto [down, across] = plan.across.divide(patch);
    top_ = down * kVec4;
    left_ = across * kVec4;
    rows_ = static_cast<int>(min(problem.out.view.rows - top_, int64_t{kVec4}));
    cols_ = static_cast<int>(min(problem.out.view.cols - left_, int64_t{kVec4}));
  }

  GLASS_DEVICE void add(const Product<T>& product) {
    const Pack<T, kVec4> x = read(product.x, problem_.x.view.row_stride, top_, rows_);
    const Pack<T, kVec4> y = read(product.y, problem_.y.view.row_stride, left_, cols_);
#pragma unroll
    for (int i = 0; i < kVec4; ++i) {
#pragma unroll
      for (int j = 0; j < kVec4; ++j) sums_[i][j] += widen(x[i]) * widen(y[j]);
    }
  }

  GLASS_DEVICE void flush(const ResultWriter<T>& write, int64_t out) {
    const View& view = problem_.out.view;
#pragma unroll
    for (int i = 0; i < kVec4; ++i) {
      if (i >= rows_) break;
      const int64_t offset = out + (top_ + i) * view.row_stride + left_ * view.col_stride;
#pragma unroll
      for (Compute<T>& sum : sums_[i]) sum *= static_cast<Compute<T>>(problem_.alpha);
      if (cols_ == kVec4 && view.col_stride == 1) {
        write(offset, sums_[i]);
      } else {
#pragma unroll
        for (int j = 0; j < kVec4; ++j) {
          if (j < cols_) write(offset + j * view.col_stride, sums_[i][j]);
        }
      }
    }
  }

  GLASS_DEVICE static Pack<T, kVec4> read(const T* vector, int64_t stride, int64_t first, int count) {
    vector += first * stride;
    if (count == kVec4 && stride == 1 && misalignment(vector) % Pack<T, kVec4>::kWordBytes == 0)
      return Pack<T, kVec4>::load(vector);
    Pack<T, kVec4> vec4{};
#pragma unroll
    for (int i = 0; i < kVec4; ++i) {
      if (i < count) vec4[i] = vector[i * stride];
    }
    return vec4;
  }

  const SegmentedGerProblem& problem_;
  int64_t top_, left_;
  int rows_, cols_;
  Compute<T> sums_[kVec4][kVec4] = {};
};

// For each matrix of an uninitialised result, one of the segments that cover exactly it, or -1.
struct FirstWriters {
  int32_t* of_matrix = nullptr;
  int32_t* any_other = nullptr;  // one of the segments that own no matrix, or -1
  WideDivisor offsets_per_matrix;

  // Null for a segment that is skipped or straddles two matrices.
  GLASS_DEVICE int32_t* entry_for(const SegmentedView& out, int64_t segment) const {
    const int64_t index = out.index[segment];
    if (index < 0 || index >= out.limit) return nullptr;
    const auto [matrix, into_matrix] = offsets_per_matrix.divide(index);
    return into_matrix == 0 ? of_matrix + matrix : nullptr;
  }
};

__global__ void __launch_bounds__(kMaxThreads)
    choose_first_writers_kernel(const SegmentedView out, const int64_t segments,
                                const FirstWriters first_writers) {
  sync_dependent_launch();
  const int64_t segment = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (segment >= segments) return;
  // Any of the segments that cover a matrix will do.
  auto other = static_cast<int32_t>(segment);
  if (int32_t* first_writer = first_writers.entry_for(out, segment)) other = atomicExch(first_writer, other);
  if (other >= 0) *first_writers.any_other = other;
}

template <class T>
GLASS_DEVICE Product<T> find_product(const SegmentedGerProblem& problem, const OuterPlan& plan,
                                     const FirstWriters& first_writers, int64_t index) {
  const auto [result_and_position, term] = plan.terms.divide(index);
  const auto [result, position] = plan.segments.divide(result_and_position);
  Segment segment{static_cast<uint32_t>(result * problem.batch.terms + term),
                  problem.order ? problem.order[position] : position};
  int64_t out;
  if (plan.pass == Pass::FirstWriters) {
    const View& view = problem.out.view;
    out = problem.batch.offset(segment.item, view.batch_strides) + position * view.rows * view.cols;
    segment.index = first_writers.of_matrix[position];
    if (segment.index < 0) return {nullptr, nullptr, out};
  } else {
    const int32_t* first_writer =
        plan.pass == Pass::Others ? first_writers.entry_for(problem.out, position) : nullptr;
    if (first_writer != nullptr && *first_writer == position) return {nullptr, nullptr, -1};
    out = locate(problem, problem.out, segment);
  }
  const T* x = pointer_to<T>(problem, problem.x, segment);
  const T* y = pointer_to<T>(problem, problem.y, segment);
  return {y != nullptr ? x : nullptr, y, out};
}

template <class T, class Elements>
__global__ void __launch_bounds__(kMaxThreads)
    segmented_outer_kernel(const __grid_constant__ SegmentedGerProblem problem,
                           const __grid_constant__ OuterPlan plan, const FirstWriters first_writers,
                           const ResultWriter<T> write) {
  sync_dependent_launch();
  if (plan.pass == Pass::Others && *first_writers.any_other < 0) return;
  const auto [group, part] = plan.blocks_per_run.divide(blockIdx.x);
  const int64_t first = group * plan.products_per_block;
  const auto count = static_cast<int>(min(plan.products - first, int64_t{plan.products_per_block}));
  auto* products = reinterpret_cast<Product<T>*>(shared_memory());
  bool any = false;
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    const Product<T> product = find_product<T>(problem, plan, first_writers, first + i);
    products[i] = product;
    any |= product.out >= 0;
  }
  if (!__syncthreads_or(any)) return;

  const auto [team, own] = plan.patches_per_block.divide(threadIdx.x);
  const int64_t patch = part * plan.patches_per_block.value() + own;
  if (static_cast<int>(team) < plan.teams && patch < plan.patches)
    Elements::compute(problem, plan, patch, {products, count, static_cast<int>(team), plan.teams}, write);
}

template <class T>
void launch_pass(const SegmentedGerProblem& problem, Pass pass, const FirstWriters& first_writers,
                 const ResultWriter<T>& write, CudaContext& context) {
  const OuterPlan plan = plan_outer(problem, pass, context.device);
  launch(plan.patch == Patch::Block  ? named<segmented_outer_kernel<T, BlockOfElements<T>>>()
         : plan.patch == Patch::Vec4 ? named<segmented_outer_kernel<T, AdjacentElements<T, kVec4>>>()
                                     : named<segmented_outer_kernel<T, AdjacentElements<T, 1>>>(),
         plan.launch, context, problem, plan, first_writers, write);
}

FirstWriters choose_first_writers(const SegmentedGerProblem& problem, CudaContext& context) {
  const View& out = problem.out.view;
  const size_t bytes = (problem.unset_matrices + 1) * sizeof(int32_t);
  auto* entries = static_cast<int32_t*>(context.workspace(bytes));
  const FirstWriters first_writers{
      entries, entries + problem.unset_matrices,
      WideDivisor(problem.addressing == Addressing::Rows ? 1 : out.rows * out.cols)};
  fill_bytes(first_writers.of_matrix, 0xff, bytes, context);
  const LaunchSize size{ceil_div<int64_t>(problem.segments, kMaxThreads), kMaxThreads, 0};
  launch(named<choose_first_writers_kernel>(), size, context, problem.out, problem.segments, first_writers);
  return first_writers;
}

void launch_outer(const SegmentedGerProblem& problem, SegmentedKernel kernel, CudaContext& context) {
  with_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    const auto add = [&](Pass pass, const FirstWriters& first_writers) {
      with_result_writer<T>(problem, context, [&](const ResultWriter<T>& write) {
        launch_pass(problem, pass, first_writers, write, context);
      });
    };
    if (kernel == SegmentedKernel::Outer) return add(Pass::All, {});
    const FirstWriters first_writers = choose_first_writers(problem, context);
    launch_pass(problem, Pass::FirstWriters, first_writers,
                ResultWriter<T>{problem.out.view.data, /*accumulate=*/false, {}, 0}, context);
    add(Pass::Others, first_writers);
  });
}

}  // namespace
}  // namespace glass::gpu

void glass::run_on_cuda(const Step<SegmentedGerProblem>& step, CudaContext& context) {
  if (step.kernel == SegmentedKernel::Deterministic) return gpu::launch_deterministic(step, context);
  gpu::launch_outer(step, step.kernel, context);
}
