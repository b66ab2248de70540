// Sums across threads and across blocks. Their order is fixed by the plan, so results are reproducible.
#pragma once

#include "core/gpu/launch.cuh"

namespace glass::gpu {

inline constexpr unsigned kAllLanes = ~0u;

// The shared memory that sum_over_team needs.
template <class T>
constexpr int team_sum_bytes(int values) {
  return values * kMaxThreads / kWarpSize * sizeof(T);
}

// Adds up `values` over the lanes whose numbers differ only in the bits from `lowest` to below `limit`.
template <class T, int kCount>
GLASS_DEVICE void sum_over_lanes(T (&values)[kCount], int lowest, int limit) {
  for (int distance = limit / 2; distance >= lowest; distance /= 2) {
#pragma unroll
    for (T& value : values) value += __shfl_xor_sync(kAllLanes, value, distance);
  }
}

// Indexing would move the array from registers to memory.
template <class T, int kCount>
GLASS_DEVICE T element_at(const T (&values)[kCount], int index) {
  T element = values[0];
#pragma unroll
  for (int i = 1; i < kCount; ++i) element = index == i ? values[i] : element;
  return element;
}

// Adds up `values` over each aligned run of `team` threads, a power of two. The whole block calls it, once.
template <class T, int kCount>
GLASS_DEVICE void sum_over_team(T (&values)[kCount], int team) {
  sum_over_lanes(values, 1, min(team, kWarpSize));
  if (team <= kWarpSize) return;
  T* of_warps = reinterpret_cast<T*>(shared_memory());
  const int warp = threadIdx.x / kWarpSize;
  const int warps = team / kWarpSize;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (threadIdx.x % kWarpSize == 0) of_warps[warp * kCount + i] = values[i];
    values[i] = 0;
  }
  __syncthreads();
  for (int other = 0; other < warps; ++other) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] += of_warps[((warp & -warps) + other) * kCount + i];
  }
}

// Adds up the sliced-K sums that `k_slices` groups of threads have left in shared memory, `pitch` elements
// apart.
template <class T>
GLASS_DEVICE T sum_of_k_slices(const T* first, int k_slices, int pitch) {
  T sum = *first;
#pragma unroll 4
  for (int k_slice = 1; k_slice < k_slices; ++k_slice) sum += first[k_slice * pitch];
  return sum;
}

// A thread's place when teams of `team` threads, a power of two, take one task each.
struct TeamMember {
  int64_t task;
  int rank;
};

GLASS_DEVICE TeamMember team_member(int team) {
  const int64_t thread = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  return {thread >> (__ffs(team) - 1), static_cast<int>(threadIdx.x) & (team - 1)};
}

// The workspace of split-K, where several blocks share a sum: split p of sum s is data[p * sums + s].
template <class T>
struct PartialSums {
  T* data = nullptr;
  int64_t sums = 0;
  int k_splits = 0;

  static PartialSums allocate(int64_t sums, int k_splits, CudaContext& context) {
    return {static_cast<T*>(context.workspace(sums * k_splits * sizeof(T))), sums, k_splits};
  }

  GLASS_DEVICE T& operator()(int k_split, int64_t sum) const { return data[k_split * sums + sum]; }
};

template <class T, class Store>
__global__ void __launch_bounds__(kMaxThreads)
    finish_sums_kernel(const PartialSums<T> partials, const int team, const __grid_constant__ Store store) {
  sync_dependent_launch();
  const auto [index, rank] = team_member(team);
  T sum[1] = {};
  if (index < partials.sums) {
#pragma unroll 4
    for (int k_split = rank; k_split < partials.k_splits; k_split += team) sum[0] += partials(k_split, index);
  }
  sum_over_team(sum, team);
  if (index < partials.sums && rank == 0) store(index, sum[0]);
}

// Calls `store(s, total)` on the device for each sum.
template <class T, class Store>
void finish_sums(const PartialSums<T>& partials, const Store& store, CudaContext& context) {
  constexpr int kSplitsPerThread = 4;  // one round of loads: this kernel is all latency
  const auto team = static_cast<int>(
      std::min<int64_t>(next_power_of_two(partials.k_splits / kSplitsPerThread), kMaxThreads));
  const LaunchSize size{ceil_div<int64_t>(partials.sums * team, kMaxThreads), kMaxThreads,
                        team_sum_bytes<T>(1)};
  launch(named<finish_sums_kernel<T, Store>>(), size, context, partials, team, store);
}

}  // namespace glass::gpu
