#include "core/gpu/staging.cuh"
#include "transpose/plan.h"

namespace glass::gpu {
namespace {

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    transpose_staged_kernel(const __grid_constant__ Batch batch,
                            const __grid_constant__ StagedTransposePlan plan) {
  const ItemRun run = items_of_block(batch.count, plan.items_per_block);
  const SharedItems<T> items = stage<T>(plan.in, batch, run);
  finish_staging();
  unstage(items, plan.out, batch, run);
}

// The part of a tile that lies inside the matrix. Lines of the operand become columns of the result.
template <class T>
struct TransposeTile {
  // Narrow elements move 4 bytes at a time where they can.
  static constexpr int kWord = sizeof(T) < 4 ? 4 / sizeof(T) : 1;
  static constexpr int kLines = transpose_tile(sizeof(T)).lines;
  static constexpr int kLength = transpose_tile(sizeof(T)).words * kWord;
  static constexpr int kPitch = kLength + kWord;

  int lines, length;

  // Lines that share a word of the result lie far apart, which leaves neighbouring words an odd pitch apart.
  GLASS_DEVICE T& operator()(int line, int element) const {
    const int slot = line % kWord * (kLines / kWord) + line / kWord;
    return reinterpret_cast<T*>(shared_memory())[slot * kPitch + element];
  }

  template <int kStep>
  GLASS_DEVICE void load(const T* in, int64_t line_stride, int64_t element_stride) const {
    constexpr int kAcross = kLength / kStep, kDown = kMaxThreads / kAcross;
    const int element = threadIdx.x % kAcross * kStep;
    int line = threadIdx.x / kAcross;
    if (element >= length) return;
    in += line * line_stride + element * element_stride;
    if constexpr (kStep == kWord) {
#pragma unroll 4
      for (; line < lines; line += kDown, in += kDown * line_stride)
        copy_async<kStep * sizeof(T)>(&(*this)(line, element), in);
    } else {
      constexpr int kInFlight = 8 * sizeof(T);
#pragma unroll 1
      for (; line < lines; line += kInFlight * kDown) {
        T values[kInFlight];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i, in += kDown * line_stride)
          values[i] = line + i * kDown < lines ? *in : T{};
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) (*this)(line + i * kDown, element) = values[i];
      }
    }
  }

  template <int kStep>
  GLASS_DEVICE void store(T* out, int64_t row_stride) const {
    constexpr int kAcross = kLines / kStep, kDown = kMaxThreads / kAcross;
    const int line = threadIdx.x % kAcross * kStep;
    if (line >= lines) return;
#pragma unroll 8
    for (int element = threadIdx.x / kAcross; element < length; element += kDown) {
      Pack<T, kStep> word;
#pragma unroll
      for (int i = 0; i < kStep; ++i) word[i] = (*this)(line + i, element);
      word.store(out + element * row_stride + line);
    }
  }
};

template <class T>
__global__ void __launch_bounds__(kMaxThreads, 4)
    transpose_tiled_kernel(const __grid_constant__ TransposeProblem problem, const TiledTransposePlan plan) {
  using Tile = TransposeTile<T>;
  // Neighbouring blocks write the same rows, so that a sector they share is complete before it leaves the
  // cache.
  const auto [item_and_down, across] = plan.tiles_across.divide(blockIdx.x);
  const auto [item, down] = plan.tiles_down.divide(item_and_down);
  const int64_t row = down * Tile::kLength, col = across * Tile::kLines;
  const View &in = problem.in, &out = problem.out;
  const Tile tile{static_cast<int>(min(out.cols - col, int64_t{Tile::kLines})),
                  static_cast<int>(min(out.rows - row, int64_t{Tile::kLength}))};

  const T* source = in.item<T>(problem.batch, item) + row * in.row_stride + col * in.col_stride;
  if (plan.reads_words) {
    tile.template load<Tile::kWord>(source, in.col_stride, in.row_stride);
  } else {
    tile.template load<1>(source, in.col_stride, in.row_stride);
  }
  finish_staging();
  T* target = out.item<T>(problem.batch, item) + row * out.row_stride + col;
  if (plan.writes_words) {
    tile.template store<Tile::kWord>(target, out.row_stride);
  } else {
    tile.template store<1>(target, out.row_stride);
  }
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    transpose_copy_kernel(const __grid_constant__ TransposeProblem problem, const CopyPlan plan) {
  const int64_t first = int64_t{blockIdx.x} * kCopiesPerThread * blockDim.x + threadIdx.x;
  T values[kCopiesPerThread];
  T* targets[kCopiesPerThread] = {};
#pragma unroll
  for (int i = 0; i < kCopiesPerThread; ++i) {
    const int64_t index = first + i * blockDim.x;
    if (index >= plan.elements) break;
    const auto [item_and_row, col] = plan.cols.divide(index);
    const auto [item, row] = plan.rows.divide(item_and_row);
    values[i] =
        problem.in.item<T>(problem.batch, item)[row * problem.in.row_stride + col * problem.in.col_stride];
    targets[i] = problem.out.item<T>(problem.batch, item) + row * problem.out.row_stride + col;
  }
#pragma unroll
  for (int i = 0; i < kCopiesPerThread; ++i) {
    if (targets[i] != nullptr) *targets[i] = values[i];
  }
}

template <class T>
void launch_staged(const TransposeProblem& problem, CudaContext& context) {
  const StagedTransposePlan plan = plan_staged_transpose(problem, context.device);
  launch(transpose_staged_kernel<T>, plan.launch, context, problem.batch, plan);
}

template <class T>
void launch_transpose(TransposeKernel kernel, const TransposeProblem& problem, CudaContext& context) {
  switch (kernel) {
    case TransposeKernel::Staged:
      return launch_staged<T>(problem, context);
    case TransposeKernel::StagedSlices:
      return for_each_slice(problem,
                            [&](const TransposeProblem& slices) { launch_staged<T>(slices, context); });
    case TransposeKernel::Tiled: {
      const TiledTransposePlan plan = plan_tiled_transpose(problem);
      return launch(transpose_tiled_kernel<T>, plan.launch, context, problem, plan);
    }
    case TransposeKernel::Copy: {
      const CopyPlan plan = plan_copy(problem);
      return launch(transpose_copy_kernel<T>, plan.launch, context, problem, plan);
    }
  }
}

void launch_transpose(TransposeKernel kernel, const TransposeProblem& problem, CudaContext& context) {
  switch (problem.element_bytes) {
    case 1:
      return launch_transpose<Word<1>>(kernel, problem, context);
    case 2:
      return launch_transpose<Word<2>>(kernel, problem, context);
    case 4:
      return launch_transpose<Word<4>>(kernel, problem, context);
    case 8:
      return launch_transpose<Word<8>>(kernel, problem, context);
    default:
      return launch_transpose<Word<16>>(kernel, problem, context);
  }
}

}  // namespace
}  // namespace glass::gpu

void glass::run_on_cuda(const TransposeProblem& problem, CudaContext& context) {
  const gpu::TransposeKernel kernel = gpu::choose_transpose_kernel(problem);
  gpu::launch_transpose(kernel, kernel == gpu::TransposeKernel::Copy ? gpu::widened_copy(problem) : problem,
                        context);
}
