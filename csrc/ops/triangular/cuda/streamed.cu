// Substitution for matrices too large to stage whole, in one launch.
//
// A block takes a panel of rows, and each of its warps 32 of them. A warp streams the tiles left of its
// diagonal, subtracting each one's product with the part of the solution that belongs to it, and then solves
// the diagonal tile. Parts of the solution from earlier panels arrive through global memory. Panels are
// handed out in order, by ticket, so that a block only ever waits for blocks that have started, however few
// the GPU runs at once.
#include <limits>

#include "core/gpu/launch.cuh"
#include "core/gpu/reduction.cuh"
#include "ops/triangular/cuda/plan.h"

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

  // Asking early hides the trip to memory whenever the element is already there.
  GLASS_DEVICE Bits ask_for(int64_t index) const { return elements[index]; }

  GLASS_DEVICE T wait_for(int64_t index, Bits bits) const {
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
  // The diagonal tile comes first, under this number, and then those to its left in their order.
  static constexpr int kDiagonal = -1;

  GLASS_DEVICE TileQueue(const View& A, const T* matrix, int block_row, int rows, Compute<T>* slots,
                         const StreamedSolvePlan& plan)
      : A_(A), plan_(plan), slots_(slots), block_row_(block_row), rows_(rows) {
    first_ = matrix + int64_t{block_row} * kWarpSize * A.row_stride +
             lane() * (plan.row_major ? A.col_stride : A.row_stride);
#pragma unroll 1
    for (int place = 0; place < plan.stages; ++place) request(kDiagonal + place);
  }

  // Waits for `tile`, the oldest in the queue, and returns this lane's row of it.
  GLASS_DEVICE const Compute<T>* front(int tile) const {
    if (plan_.stages == 2) {
      wait_for_copies<1>();
    } else {
      wait_for_copies<3>();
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
    if (tile < block_row_ && rows_ > 0) {
      const bool diagonal = tile == kDiagonal;
      const T* source = first_ + int64_t{diagonal ? block_row_ : tile} * kWarpSize * A_.col_stride;
      // Nearly all tiles are whole, and a test for each element would treble their instructions.
      if (diagonal || rows_ < kWarpSize) {
        copy_tile<false>(slot(tile), source, rows_, diagonal);
      } else {
        copy_tile<true>(slot(tile), source, kWarpSize, false);
      }
    }
    commit_copies();
  }

  // The copy starts at the longest line of a diagonal tile, so that all lanes start together and drop out one
  // by one.
  template <bool kWhole>
  GLASS_DEVICE void copy_tile(Compute<T>* target, const T* source, int rows, bool diagonal) const {
    if (plan_.row_major) {
      const int last = rows - 1;
      copy_line<-kStreamedPitch, kWhole>(target + last * kStreamedPitch + lane(),
                                         source + last * A_.row_stride, -A_.row_stride,
                                         diagonal ? rows - lane() : rows);
    } else if (lane() < rows) {
      copy_line<1, kWhole>(target + lane() * kStreamedPitch, source, A_.col_stride,
                           diagonal ? lane() + 1 : kWarpSize);
    }
  }

  template <int kPitch, bool kWhole>
  GLASS_DEVICE static void copy_line(Compute<T>* target, const T* source, int64_t stride, int count) {
    constexpr int kInFlight = 16;
#pragma unroll 1
    for (int first = 0; first < kWarpSize; first += kInFlight, target += kInFlight * kPitch) {
      const auto is_wanted = [&](int i) { return kWhole || i < count - first; };
      [[maybe_unused]] T values[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i, source += stride) {
        if constexpr (sizeof(T) >= 4) {
          if (is_wanted(i)) copy_async<sizeof(T)>(target + i * kPitch, source);
        } else {
          values[i] = is_wanted(i) ? *source : T{};
        }
      }
      if constexpr (sizeof(T) < 4) {
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          if (is_wanted(i)) target[i * kPitch] = widen(values[i]);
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

template <class T>
GLASS_DEVICE T row_times(const T* row, const T* vector) {
  T sums[kVec4] = {};
#pragma unroll
  for (int j = 0; j < kWarpSize; j += kVec4) {
    const auto vec4 = Pack<T, kVec4>::load(vector + j);
#pragma unroll
    for (int i = 0; i < kVec4; ++i) sums[i] += row[j + i] * vec4[i];
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// A lane's row of a diagonal tile. Each tile waits for the one before, so a large solve takes as long as its
// chain of substitutions. All that can be done before the right-hand side is known is therefore done in
// load().
template <class T>
class DiagonalRow {
 public:
  // `corners` has room for a vec4 for each lane.
  GLASS_DEVICE explicit DiagonalRow(T* corners) : corners_(corners) {}

  // Divides the row by its diagonal element.
  GLASS_DEVICE void load(const T* row, int rows, bool unit) {
    const int lane = threadIdx.x % kWarpSize;
    const int length = lane < rows ? lane : 0;
    const T diagonal = lane < rows && !unit ? row[lane] : T(1);
    // A subnormal's reciprocal may overflow, so its row is first scaled by a power of two, which is exact.
    scale_ = fabs(diagonal) < std::numeric_limits<T>::min() ? 1 / std::numeric_limits<T>::epsilon() : T(1);
    inverse_ = 1 / (diagonal * scale_);
    const auto entry = [&](int j) { return j < length ? row[j] * scale_ * inverse_ : T(0); };
#pragma unroll
    for (int j = 0; j < kWarpSize - kVec4; ++j) entries_[j] = entry(j);
    const int left = lane & -kVec4;
    Vec4{{entry(left), entry(left + 1), entry(left + 2), T(0)}}.store(corners_ + lane * kVec4);
  }

  // Lane i passes b[i], and the warp writes x. Every lane solves the next four rows for itself, which leaves
  // a quarter of the shuffles on the chain. Once a lane's row is solved, its `value` no longer matters.
  GLASS_DEVICE void solve(T value, T* x) const {
    value = value * scale_ * inverse_;
    Corner next = corner(0);
#pragma unroll
    for (int top = 0; top < kWarpSize; top += kVec4) {
      const Corner below = next;
      const bool is_last = top + kVec4 == kWarpSize;
      Vec4 solved;
#pragma unroll
      for (int i = 0; i < kVec4; ++i) solved[i] = __shfl_sync(kAllLanes, value, top + i);
      if (!is_last) next = corner(top + kVec4);
#pragma unroll
      for (int j = 0; j < kVec4; ++j) {
#pragma unroll
        for (int i = j + 1; i < kVec4; ++i) solved[i] -= below.rows[i - 1][j] * solved[j];
        if (!is_last) value -= entries_[top + j] * solved[j];
      }
      if (threadIdx.x % kWarpSize == 0) solved.store(x + top);
    }
    __syncwarp();
  }

 private:
  using Vec4 = Pack<T, kVec4>;

  // A 4 x 4 block on the diagonal, without its first row.
  struct Corner {
    Vec4 rows[kVec4 - 1];
  };

  GLASS_DEVICE Corner corner(int top) const {
    const T* first = corners_ + (top + 1) * kVec4;
    return {{Vec4::load(first), Vec4::load(first + kVec4), Vec4::load(first + 2 * kVec4)}};
  }

  T entries_[kWarpSize - kVec4];
  T scale_, inverse_;
  T* corners_;
};

// Each thread owns one row. Its `value` starts as that row of B, loses one tile's product in each step, and
// ends as that row of the solution. Shared memory holds the ticket, the panel's solution, the 4 x 4 corners
// of the diagonal tiles, and each warp's queue of tiles.
template <class T>
__global__ void __launch_bounds__(kPanelWarps* kWarpSize, sizeof(T) == 8 ? 3 : 5)
    solve_streamed_kernel(const __grid_constant__ SolveProblem problem,
                          const __grid_constant__ StreamedSolvePlan plan,
                          const Exchange<Compute<T>> exchange) {
  sync_dependent_launch();
  using Value = Compute<T>;
  auto* ticket = reinterpret_cast<uint32_t*>(shared_memory());
  auto* solved = reinterpret_cast<Value*>(shared_memory() + kPackBytes);
  // The ticket says which panel of which system this block solves. A system is one column of one item.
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
  Value* corners = solved + blockDim.x;
  Value* slots = corners + blockDim.x * kVec4 + warp * plan.stages * kStreamedTileElements;
  const TileQueue<T> tiles(problem.A, problem.A.item<T>(problem.batch, item), own_tile, rows, slots, plan);
  Value value = row < n ? widen(*element_of(problem.B)) : Value(0);

  // Prepare the diagonal tile, and ask for the first part of the solution, before waiting for anything.
  DiagonalRow<Value> diagonal(corners + warp * kWarpSize * kVec4);
  diagonal.load(tiles.front(tiles.kDiagonal), rows, is_strict(problem.part));
  tiles.pop(tiles.kDiagonal);
  int64_t awaited = system * n + lane;
  auto answer = first_tile_of_panel > 0 ? exchange.ask_for(awaited) : 0;

#pragma unroll 1
  for (int tile = 0; tile < first_tile_of_panel + plan.warps; ++tile) {
    // The warp of this block that solves the rows matching this tile's columns. It is negative if an earlier
    // panel does.
    const int solver = tile - first_tile_of_panel;
    if (rows > 0 && tile == own_tile) {
      diagonal.solve(value, solved + warp * kWarpSize);
      value = solved[threadIdx.x];
      if (panel + 1 < plan.panels) exchange.publish(system * n + row, value);
    }
    const Value* entries = rows > 0 && tile < own_tile ? tiles.front(tile) : nullptr;
    if (solver >= 0) __syncthreads();  // for that warp's solution
    if (entries == nullptr) continue;
    if (solver < 0) {
      // Each warp fetches an earlier panel's solution into its own part of `solved`, and asks for the next.
      solved[threadIdx.x] = exchange.wait_for(awaited, answer);
      if (solver < -1) answer = exchange.ask_for(awaited += kWarpSize);
      __syncwarp();
    }
    value -= row_times(entries, solved + (solver < 0 ? warp : solver) * kWarpSize);
    tiles.pop(tile);
  }
  if (row < n) *element_of(problem.out) = convert<T>(value);
}

// An upper triangle is a lower one read backwards. Only here may strides be negative.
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
    launch(named<solve_streamed_kernel<T>>(), plan.launch, context, as_lower(problem), plan, exchange);
  });
}

}  // namespace glass::gpu
