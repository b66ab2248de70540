// Substitution for matrices too large to stage whole, in one launch.
//
// A block takes a panel of rows, and each of its warps 32 of them. A warp streams the tiles left of its
// diagonal, subtracting each one's product with the part of the solution that belongs to it, and then solves
// the diagonal tile. Parts of the solution from earlier panels arrive through global memory. Panels are
// handed out in order, by ticket, so that a block only ever waits for blocks that have started, however few
// the GPU runs at once.
#include "core/gpu/reduction.cuh"
#include "core/gpu/staging.cuh"
#include "triangular/substitution.cuh"

namespace glass::gpu {
namespace {

// Carries solved elements between blocks. It starts as all ones, a NaN that stands for "not yet", so that a
// value is its own flag and needs no fence.
template <class T>
struct Exchange {
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  static constexpr Bits kNotYet = ~Bits{0};

  uint32_t* last_ticket;
  volatile Bits* elements;

  static Exchange allocate(int64_t count, CudaContext& context) {
    const size_t bytes = (count + 1) * sizeof(Bits);
    void* memory = context.workspace(bytes);
    fill_bytes(memory, 0xff, bytes, context);
    return {reinterpret_cast<uint32_t*>(static_cast<Bits*>(memory) + count), static_cast<Bits*>(memory)};
  }

  GLASS_DEVICE uint32_t take_ticket() const { return atomicAdd(last_ticket, 1u) + 1; }

  GLASS_DEVICE void publish(int64_t index, T value) const {
    Bits bits;
    memcpy(&bits, &value, sizeof(bits));
    elements[index] = bits == kNotYet ? kNotYet >> 1 : bits;
  }

  GLASS_DEVICE T wait_for(int64_t index) const {
    Bits bits = elements[index];
    while (bits == kNotYet) bits = elements[index];
    T value;
    memcpy(&value, &bits, sizeof(value));
    return value;
  }
};

// One warp's queue of the tiles in its rows. Lanes load along whichever direction is dense, and read along
// rows.
template <class T>
class TileQueue {
 public:
  GLASS_DEVICE TileQueue(const View& A, const T* matrix, int block_row, int rows, Compute<T>* slots,
                         const StreamedSolvePlan& plan)
      : A_(A), plan_(plan), slots_(slots), block_row_(block_row), rows_(rows) {
    first_ = matrix + int64_t{block_row} * kWarpSize * A.row_stride +
             lane() * (plan.row_major ? A.col_stride : A.row_stride);
    for (int tile = 0; tile < plan.stages; ++tile) request(tile);
  }

  // Waits for `tile`, the oldest in the queue, and returns this lane's row of it.
  GLASS_DEVICE const Compute<T>* front(int tile) const {
    if (plan_.stages == 2) {
      __pipeline_wait_prior(1);
    } else {
      __pipeline_wait_prior(3);
    }
    __syncwarp();
    return slot(tile) + lane() * kStreamedPitch;
  }

  GLASS_DEVICE void pop(int tile) const {
    __syncwarp();
    request(tile + plan_.stages);
  }

 private:
  GLASS_DEVICE static int lane() { return threadIdx.x % kWarpSize; }
  GLASS_DEVICE Compute<T>* slot(int tile) const {
    return slots_ + (tile & (plan_.stages - 1)) * kStreamedTileElements;
  }

  GLASS_DEVICE void request(int tile) const {
    if (tile <= block_row_ && rows_ > 0) {
      const bool diagonal = tile == block_row_;
      const T* source = first_ + int64_t{tile} * kWarpSize * A_.col_stride;
      // Either way the lanes start together, and drop out one by one along the diagonal.
      if (plan_.row_major) {
        const int last = rows_ - 1;
        copy_line<-kStreamedPitch>(slot(tile) + last * kStreamedPitch + lane(), source + last * A_.row_stride,
                                   -A_.row_stride, diagonal ? rows_ - lane() : rows_);
      } else if (lane() < rows_) {
        copy_line<1>(slot(tile) + lane() * kStreamedPitch, source, A_.col_stride,
                     diagonal ? lane() + 1 : kWarpSize);
      }
    }
    __pipeline_commit();
  }

  template <int kPitch>
  GLASS_DEVICE static void copy_line(Compute<T>* target, const T* source, int64_t stride, int count) {
    constexpr int kInFlight = 16;
#pragma unroll 1
    for (int first = 0; first < kWarpSize; first += kInFlight, target += kInFlight * kPitch) {
      [[maybe_unused]] T values[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i, source += stride) {
        if constexpr (sizeof(T) >= 4) {
          if (i < count - first) copy_async<sizeof(T)>(target + i * kPitch, source);
        } else {
          values[i] = i < count - first ? *source : T{};
        }
      }
      if constexpr (sizeof(T) < 4) {
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          if (i < count - first) target[i * kPitch] = widen(values[i]);
        }
      }
    }
  }

  const View& A_;
  const StreamedSolvePlan& plan_;
  const T* first_;
  Compute<T>* slots_;
  int block_row_, rows_;
};

// The product of a lane's row of a tile with a vector of which each lane holds one element.
template <class T>
GLASS_DEVICE T row_times_lanes(const T* row, T element) {
  T sums[4] = {};
#pragma unroll
  for (int j = 0; j < kWarpSize; ++j) sums[j % 4] += row[j] * __shfl_sync(kAllLanes, element, j);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

template <class T>
__global__ void __launch_bounds__(kMaxThreads, 2)
    solve_streamed_kernel(const __grid_constant__ SolveProblem problem,
                          const __grid_constant__ StreamedSolvePlan plan,
                          const Exchange<Compute<T>> exchange) {
  using Value = Compute<T>;
  auto* ticket = reinterpret_cast<uint32_t*>(shared_memory());
  auto* solved = reinterpret_cast<Value*>(shared_memory() + kPackBytes);
  if (threadIdx.x == 0) *ticket = plan.panels > 1 ? exchange.take_ticket() : blockIdx.x;
  __syncthreads();
  const auto [panel, system] = plan.systems.divide(*ticket);
  const auto [item, col] = plan.cols.divide(system);

  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  const int64_t n = problem.A.rows;
  const auto first_tile_of_panel = static_cast<int>(panel * plan.warps);
  const int own_tile = first_tile_of_panel + warp;
  const int64_t row = int64_t{own_tile} * kWarpSize + lane;
  const auto rows = static_cast<int>(min(n - (row - lane), int64_t{kWarpSize}));
  const auto element_of = [&, item = item, col = col](const View& view) {
    return view.item<T>(problem.batch, item) + row * view.row_stride + col * view.col_stride;
  };
  Value* slots = solved + blockDim.x + warp * plan.stages * kStreamedTileElements;
  const TileQueue<T> tiles(problem.A, problem.A.item<T>(problem.batch, item), own_tile, rows, slots, plan);
  Value value = row < n ? widen(*element_of(problem.B)) : Value(0);

#pragma unroll 1
  for (int tile = 0; tile < first_tile_of_panel + plan.warps; ++tile) {
    const int solver = tile - first_tile_of_panel;
    const Value* entries = tile <= own_tile && rows > 0 ? tiles.front(tile) : nullptr;
    if (entries != nullptr && tile == own_tile) {
      value = substitute_in_warp(
          rows, [&](int j) { return entries[j]; }, value, is_strict(problem.part));
      solved[threadIdx.x] = value;
      if (panel + 1 < plan.panels) exchange.publish(system * n + row, value);
    }
    if (solver >= 0) __syncthreads();
    if (entries != nullptr && tile < own_tile) {
      value -= row_times_lanes(
          entries, solver >= 0 ? solved[solver * kWarpSize + lane]
                               : exchange.wait_for(system * n + int64_t{tile} * kWarpSize + lane));
      tiles.pop(tile);
    }
  }
  if (row < n) *element_of(problem.out) = convert<T>(value);
}

// Only here may strides be negative.
SolveProblem as_lower(SolveProblem problem) {
  if (!is_upper(problem.part)) return problem;
  const auto reverse = [&](View& view, int64_t& stride) {
    view.data = static_cast<char*>(view.data) + (problem.A.rows - 1) * stride * size_of(problem.dtype);
    stride = -stride;
  };
  for (View* view : {&problem.A, &problem.B, &problem.out}) reverse(*view, view->row_stride);
  reverse(problem.A, problem.A.col_stride);
  problem.part = transposed(problem.part);
  return problem;
}

}  // namespace

void launch_streamed_solve(const SolveProblem& problem, CudaContext& context) {
  const StreamedSolvePlan plan = plan_streamed_solve(problem, context.device);
  with_type(problem.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    Exchange<Compute<T>> exchange{};
    if (plan.panels > 1) exchange = exchange.allocate(plan.systems.value() * problem.A.rows, context);
    launch(solve_streamed_kernel<T>, plan.launch, context, as_lower(problem), plan, exchange);
  });
}

}  // namespace glass::gpu
