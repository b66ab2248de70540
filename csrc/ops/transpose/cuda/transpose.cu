#include "core/gpu/launch.cuh"
#include "ops/transpose/cuda/plan.h"

namespace glass::gpu {
namespace {

// Starts copying one item whose tile was laid out by mirror_line_alignment.
template <class T>
GLASS_DEVICE SharedItems<T> stage_in_packs(const TransposeProblem& problem, const StagedTransposePlan& plan,
                                           uint32_t item) {
  const Transfer& transfer = plan.in.transfer;
  const T* const source = problem.in.item<T>(problem.batch, item);
  const SharedItems<T> tile = items_at<T>(plan.in.tile, misalignment(source));
  const int length = transfer.item_elements / transfer.lines;
  for (uint32_t task = threadIdx.x; task < transfer.lines * plan.packs_per_line.value();
       task += kMaxThreads) {
    const auto [line, pack] = plan.packs_per_line.divide(task);
    const T* const global = source + line * transfer.line_stride;
    T* const shared = tile.first.data + line * transfer.line_pitch;
    const int first =
        static_cast<int>(pack) * kPackSize<T> - static_cast<int>(misalignment(global) / sizeof(T));
    if (first >= 0 && first + kPackSize<T> <= length) {
      copy_async<kPackBytes>(shared + first, global + first);
      continue;
    }
    // Every load is issued before the first store waits for one.
    T loose[kPackSize<T>];
    const auto is_inside = [&](int i) { return first + i >= 0 && first + i < length; };
#pragma unroll
    for (int i = 0; i < kPackSize<T>; ++i) loose[i] = is_inside(i) ? global[first + i] : T{};
#pragma unroll
    for (int i = 0; i < kPackSize<T>; ++i) {
      if (is_inside(i)) shared[first + i] = loose[i];
    }
  }
  return tile;
}

// Writes narrow elements 4 bytes at a time. A team of eight threads writes one sector, and neighbouring teams
// take different rows, whose elements share words of shared memory.
template <class T>
GLASS_DEVICE void unstage_in_words(const SharedItems<T>& items, const TransposeProblem& problem,
                                   const StagedTransposePlan& plan, ItemRun run) {
  constexpr int kWord = 4 / sizeof(T), kSector = kSectorBytes / sizeof(T), kTeam = kSector / kWord;
  constexpr int kTeams = kMaxThreads / kTeam;
  const auto cols = static_cast<int>(problem.out.cols);
  const int teams_per_row = max(plan.block_rows.divide(kTeams).quotient, 1u);
  for (uint32_t team = threadIdx.x / kTeam; team < teams_per_row * plan.block_rows.value(); team += kTeams) {
    const auto [turn, block_row] = plan.block_rows.divide(team);
    const auto [item, row] = plan.result_rows.divide(block_row);
    if (static_cast<int>(item) >= run.count) continue;
    const SharedMatrix<T> matrix = items[item];
    T* const out = problem.out.item<T>(problem.batch, run.first + item) + row * problem.out.row_stride;
    const int indent = reinterpret_cast<uintptr_t>(out) % kSectorBytes / sizeof(T);
#pragma unroll 2
    for (int first = turn * kSector + threadIdx.x % kTeam * kWord - indent; first < cols;
         first += teams_per_row * kSector) {
      if (first < 0 || first + kWord > cols) {
        for (int col = max(first, 0); col < min(first + kWord, cols); ++col) out[col] = matrix(row, col);
        continue;
      }
      Pack<T, kWord> word;
#pragma unroll
      for (int i = 0; i < kWord; ++i) word[i] = matrix(row, first + i);
      word.store(out + first);
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    transpose_staged_kernel(const __grid_constant__ TransposeProblem problem,
                            const __grid_constant__ StagedTransposePlan plan) {
  sync_dependent_launch();
  constexpr bool kIsNarrow = sizeof(T) < 4;
  const ItemRun run = items_of_block(problem.batch.count, plan.items_per_block);
  const SharedItems<T> items = kIsNarrow && plan.reads_packs ? stage_in_packs<T>(problem, plan, run.first)
                                                             : stage<T>(plan.in, problem.batch, run);
  finish_staging();
  if constexpr (kIsNarrow) {
    if (plan.writes_words) return unstage_in_words(items, problem, plan, run);
  }
  unstage(items, plan.out, problem.batch, run);
}

// The part of a tile that lies inside the matrix. Lines of the operand become columns of the result.
template <class T>
struct TransposeTile {
  // Narrow elements move 4 bytes at a time where they can.
  static constexpr int kWord = sizeof(T) < 4 ? 4 / sizeof(T) : 1;
  static constexpr int kLines = transpose_tile(sizeof(T)).lines;
  static constexpr int kLength = transpose_tile(sizeof(T)).words * kWord;
  static constexpr int kPitch = kLength + kWord;

  static constexpr int kHalo = transpose_halo(sizeof(T));

  Range<int> lines;  // negative in the halo
  int length;
  // A line that is read in words starts as far into its first word as it does in the operand.
  uint32_t first_indent = 0, indent_step = 0;

  GLASS_DEVICE int indent(int line) const { return (first_indent + line * indent_step) % kWord; }

  // The lines that share a word of the result are stored far apart. Neighbouring words are then an odd pitch
  // apart, and so in different banks.
  GLASS_DEVICE T& operator()(int line, int element) const {
    const uint32_t held = line + kHalo;
    const int slot = held % kWord * ((kLines + kHalo) / kWord) + held / kWord;
    return reinterpret_cast<T*>(shared_memory())[slot * kPitch + element];
  }

  GLASS_DEVICE void load_words(const T* in, int64_t line_stride) {
    first_indent = reinterpret_cast<uintptr_t>(in) / sizeof(T);
    indent_step = line_stride;
    constexpr int kAcross = kLength / kWord, kDown = kMaxThreads / kAcross, kBytes = kWord * sizeof(T);
    const int element = threadIdx.x % kAcross * kWord;
    int line = lines.begin + static_cast<int>(threadIdx.x) / kAcross;
    // All of a thread's lines have one indent.
    if (const int first = element - indent(line); first < length) {
      const T* word = in + line * line_stride + first;
#pragma unroll 4
      for (; line < lines.end; line += kDown, word += kDown * line_stride)
        copy_async_and_fetch_around<kBytes>(&(*this)(line, element), word);
    }
    // An indent pushes the end of a line into its padding.
    for (line = lines.begin + static_cast<int>(threadIdx.x); kWord > 1 && line < lines.end;
         line += kMaxThreads) {
      if (const int first = kLength - indent(line); first < length)
        copy_async<kBytes>(&(*this)(line, kLength), in + line * line_stride + first);
    }
  }

  GLASS_DEVICE void load_elements(const T* in, int64_t line_stride, int64_t element_stride) const {
    constexpr int kDown = kMaxThreads / kLength, kInFlight = sizeof(T) <= 4 ? 16 : 64 / sizeof(T);
    const int element = threadIdx.x % kLength;
    int line = lines.begin + static_cast<int>(threadIdx.x) / kLength;
    if (element >= length) return;
    in += line * line_stride + element * element_stride;
#pragma unroll 1
    for (; line < lines.end; line += kInFlight * kDown) {
      T values[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i, in += kDown * line_stride)
        values[i] = line + i * kDown < lines.end ? *in : T{};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (line + i * kDown < lines.end) (*this)(line + i * kDown, element) = values[i];
      }
    }
  }

  // A whole tile without a halo or indents. A thread reads a square of elements as words, and turns it in
  // registers.
  GLASS_DEVICE void store_squares(T* out, int64_t row_stride) const {
    constexpr int kAcross = kLines / kWord, kDown = kMaxThreads / kAcross * kWord;
    const int line = threadIdx.x % kAcross * kWord, first = threadIdx.x / kAcross * kWord;
    out += first * row_stride + line;
#pragma unroll
    for (int element = 0; element < kLength; element += kDown, out += kDown * row_stride) {
      Pack<T, kWord> square[kWord];
#pragma unroll
      for (int i = 0; i < kWord; ++i) square[i] = Pack<T, kWord>::load(&(*this)(line + i, first + element));
#pragma unroll
      for (int j = 0; j < kWord; ++j) {
        Pack<T, kWord> word;
#pragma unroll
        for (int i = 0; i < kWord; ++i) word[i] = square[i][j];
        word.store(out + j * row_stride);
      }
    }
  }

  GLASS_DEVICE void store(T* out, int64_t row_stride) const {
    constexpr int kAcross = kLines / kWord, kDown = kMaxThreads / kAcross;
    // Rows this far apart have the same shift.
    constexpr int kPeriod = kHalo > kDown ? kHalo : kDown;
#pragma unroll 1
    for (int first = threadIdx.x / kAcross; first < kPeriod; first += kDown) {
      T* row = out + first * row_stride;
      const int shift = reinterpret_cast<uintptr_t>(row) % kSectorBytes / sizeof(T);
      const int line = static_cast<int>(threadIdx.x) % kAcross * kWord - shift;
      const T* sources[kWord];
      bool inside[kWord];
#pragma unroll
      for (int i = 0; i < kWord; ++i) {
        sources[i] = &(*this)(line + i, first + indent(line + i));
        inside[i] = lines.begin <= line + i && line + i < lines.end;
      }
      if (line + kWord <= lines.begin || line >= lines.end) continue;
      row += line;
#pragma unroll
      for (int element = 0; element < kLength; element += kPeriod, row += kPeriod * row_stride) {
        if (first + element >= length) break;
        Pack<T, kWord> word;
#pragma unroll
        for (int i = 0; i < kWord; ++i) word[i] = sources[i][element];
        if (inside[0] && inside[kWord - 1]) {
          word.store(row);
        } else {
#pragma unroll
          for (int i = 0; i < kWord; ++i) {
            if (inside[i]) row[i] = word[i];
          }
        }
      }
    }
  }
};

template <class T>
__global__ void __launch_bounds__(kMaxThreads, 4)
    transpose_tiled_kernel(const __grid_constant__ TransposeProblem problem, const TiledTransposePlan plan) {
  sync_dependent_launch();
  using Tile = TransposeTile<T>;
  // Neighbouring blocks write the same rows, so that a sector they share is complete before it leaves the
  // cache.
  const auto [item_and_down, across] = plan.tiles_across.divide(blockIdx.x);
  const auto [item, down] = plan.tiles_down.divide(item_and_down);
  const int64_t row = down * Tile::kLength, col = across * Tile::kLines;
  const View &in = problem.in, &out = problem.out;
  Tile tile{{col > 0 ? -plan.halo : 0, static_cast<int>(min(out.cols - col, int64_t{Tile::kLines}))},
            static_cast<int>(min(out.rows - row, int64_t{Tile::kLength}))};

  const T* source = in.item<T>(problem.batch, item) + row * in.row_stride + col * in.col_stride;
  const int64_t offset = source - static_cast<const T*>(in.data);
  const bool words_are_inside =
      offset + tile.lines.begin * in.col_stride >= Tile::kWord - 1 &&
      offset + (tile.lines.end - 1) * in.col_stride + tile.length + Tile::kWord - 1 <= plan.window_limit;
  if (plan.reads_words || words_are_inside) {
    tile.load_words(source, in.col_stride);
  } else {
    tile.load_elements(source, in.col_stride, in.row_stride);
  }
  finish_staging();
  T* target = out.item<T>(problem.batch, item) + row * out.row_stride + col;
  if (Tile::kWord > 1 && plan.reads_words && plan.halo == 0 && tile.lines.end == Tile::kLines &&
      tile.length == Tile::kLength) {
    tile.store_squares(target, out.row_stride);
  } else {
    tile.store(target, out.row_stride);
  }
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads)
    transpose_copy_kernel(const __grid_constant__ TransposeProblem problem, const CopyPlan plan) {
  sync_dependent_launch();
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
void launch_transpose(const TransposeProblem& problem, TransposeProblem::Kernel kernel,
                      CudaContext& context) {
  if (kernel == TransposeProblem::Kernel::Staged) {
    const StagedTransposePlan plan = plan_staged_transpose(problem, context.device);
    return launch(named<transpose_staged_kernel<T>>(), plan.launch, context, problem, plan);
  }
  if (kernel == TransposeProblem::Kernel::Tiled) {
    const TiledTransposePlan plan = plan_tiled_transpose(problem);
    return launch(named<transpose_tiled_kernel<T>>(), plan.launch, context, problem, plan);
  }
  const CopyPlan plan = plan_copy(problem);
  // With an odd length or address our kernel would copy narrow elements, so the driver's copy is faster.
  if (sizeof(T) < kPackBytes && plan.is_one_run)
    return copy_bytes(problem.out.data, problem.in.data, plan.elements * sizeof(T), context);
  launch(named<transpose_copy_kernel<T>>(), plan.launch, context, problem, plan);
}

}  // namespace
}  // namespace glass::gpu

void glass::run_on_cuda(const Step<TransposeProblem>& step, CudaContext& context) {
  switch (step.element_bytes) {
    case 1:
      return gpu::launch_transpose<Word<1>>(step, step.kernel, context);
    case 2:
      return gpu::launch_transpose<Word<2>>(step, step.kernel, context);
    case 4:
      return gpu::launch_transpose<Word<4>>(step, step.kernel, context);
    case 8:
      return gpu::launch_transpose<Word<8>>(step, step.kernel, context);
    default:
      return gpu::launch_transpose<Word<16>>(step, step.kernel, context);
  }
}
