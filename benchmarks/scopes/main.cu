// Times gemv and trsv at each scope and size, and prints the results as JSON.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kernels.cuh"

namespace {

constexpr size_t kSets = 4;  // Sets of operands, which together are many times the L2 cache.
constexpr size_t kSetFloats = size_t{1} << 26;
constexpr size_t kPoolBytes = kSets * kSetFloats * sizeof(float);
constexpr int kReplays = 7;
constexpr uint32_t kThreads = 128;
constexpr size_t kStagedBytes = 16 * 1024;
constexpr size_t kSharedLimit = 48 * 1024;

void require(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(status));
  std::exit(EXIT_FAILURE);
}

uint32_t ceil_div(uint32_t a, uint32_t b) { return (a + b - 1) / b; }

/// Uniform on [-1, 1), with n added to the diagonals so that the triangles are well conditioned.
__global__ void randomise(Batch batch, uint32_t n, uint32_t seed) {
  const uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;
  const auto uniform = [](uint32_t bits) {
    bits = (bits ^ bits >> 16) * 0x7feb352du;
    bits = (bits ^ bits >> 15) * 0x846ca68bu;
    return float(bits >> 8) * 0x1p-23f - 1;
  };
  if (i < batch.problems * n * n) batch.A[i] = uniform(i + seed) + (i % (n * n) % (n + 1) == 0 ? n : 0);
  if (i < batch.problems * n) batch.x[i] = uniform(~(i + seed));
}

__device__ uint32_t wrong_rows;

/// Counts the rows whose residual, in double precision, is more than rounding explains.
__global__ void count_wrong_rows(Routine routine, Batch batch, uint32_t n) {
  const uint32_t row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= batch.problems * n) return;
  const uint32_t start = row / n * n;
  const uint32_t i = row % n;
  const bool solve = routine == Routine::Trsv;
  double residual = solve ? batch.x[row] : batch.y[row];
  double magnitude = fabs(residual);
  for (uint32_t j = 0; j < (solve ? i + 1 : n); ++j) {
    const double term = double(batch.A[start * n + i + j * n]) * (solve ? batch.y : batch.x)[start + j];
    residual -= term;
    magnitude += fabs(term);
  }
  if (!(fabs(residual) <= 1e-5 * magnitude)) atomicAdd(&wrong_rows, 1);
}

/// The median time of `enqueue`, replayed from a CUDA graph.
double microseconds(const std::function<void(cudaStream_t)>& enqueue) {
  const cudaStream_t stream = cudaStreamPerThread;
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  require(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  enqueue(stream);
  require(cudaStreamEndCapture(stream, &graph));
  require(cudaGraphInstantiateWithFlags(&replay, graph, 0));

  // The replays are queued back to back, behind a warm-up, so that launch latency is not timed.
  cudaEvent_t marks[kReplays + 1];
  for (cudaEvent_t& mark : marks) require(cudaEventCreate(&mark));
  for (cudaEvent_t mark : marks) {
    require(cudaGraphLaunch(replay, stream));
    require(cudaEventRecord(mark, stream));
  }
  require(cudaStreamSynchronize(stream));
  float milliseconds[kReplays];
  for (int i = 0; i < kReplays; ++i) require(cudaEventElapsedTime(&milliseconds[i], marks[i], marks[i + 1]));
  std::sort(milliseconds, milliseconds + kReplays);

  for (cudaEvent_t mark : marks) require(cudaEventDestroy(mark));
  require(cudaGraphExecDestroy(replay));
  require(cudaGraphDestroy(graph));
  return 1e3 * milliseconds[kReplays / 2];
}

/// Counts the bytes read and the bytes written by a 1 GiB copy, queued behind another.
double bytes_per_microsecond(float* pool) {
  float* copy;
  cudaEvent_t start, stop;
  require(cudaMalloc(&copy, kPoolBytes));
  require(cudaEventCreate(&start));
  require(cudaEventCreate(&stop));
  float milliseconds[kReplays];
  for (float& time : milliseconds) {
    require(cudaMemcpyAsync(copy, pool, kPoolBytes, cudaMemcpyDeviceToDevice));
    require(cudaEventRecord(start));
    require(cudaMemcpyAsync(copy, pool, kPoolBytes, cudaMemcpyDeviceToDevice));
    require(cudaEventRecord(stop));
    require(cudaEventSynchronize(stop));
    require(cudaEventElapsedTime(&time, start, stop));
  }
  std::sort(milliseconds, milliseconds + kReplays);
  require(cudaEventDestroy(start));
  require(cudaEventDestroy(stop));
  require(cudaFree(copy));
  return 2.0 * kPoolBytes / (1e3 * milliseconds[kReplays / 2]);
}

/// The bytes that one problem must move. A triangle counts the 64-byte pieces that it touches.
double floor_bytes(Routine routine, uint32_t n) {
  constexpr uint32_t kPieceFloats = 16;  // The pattern also repeats after this many problems.
  std::set<uint32_t> pieces;
  for (uint32_t i = 0; i < kPieceFloats * n * n; ++i) {
    if (routine == Routine::Gemv || i % n >= i / n % n) pieces.insert(i / kPieceFloats);
  }
  return double(pieces.size() + 2 * n) * sizeof(float);
}

struct Candidate {
  Routine routine;
  uint32_t n;
  uint32_t lanes;
  void (*direct)(Batch);
  void (*staged)(Batch, Staging);
};

template <uint32_t N, uint32_t... LANES>
void add_scopes(std::vector<Candidate>& all) {
  (all.push_back({Routine::Gemv, N, LANES, direct<Routine::Gemv, N, LANES>, staged<Routine::Gemv, N, LANES>}),
   ...);
  (all.push_back({Routine::Trsv, N, LANES, direct<Routine::Trsv, N, LANES>, staged<Routine::Trsv, N, LANES>}),
   ...);
}

template <uint32_t... N>
std::vector<Candidate> candidates() {
  std::vector<Candidate> all;
  (add_scopes<N, 1, 4, 8, 16, 32, kWholeBlock>(all), ...);
  return all;
}

std::string scope_name(uint32_t lanes) {
  if (lanes == kWholeBlock) return "block";
  return lanes == 1 ? "thread" : lanes == 32 ? "warp" : "tile of " + std::to_string(lanes);
}

struct Launch {
  const char* access;
  uint32_t threads;
  uint32_t problems_per_block;
  std::optional<Staging> staging = std::nullopt;
};

/// Stages about kStagedBytes, and at least one problem for each team. The block shrinks until that fits.
std::optional<Launch> staged_launch(const Candidate& candidate, const char* access, Staging one) {
  for (uint32_t threads = kThreads; threads >= 32; threads /= 2) {
    const uint32_t teams = threads / candidate.lanes;
    Staging staging = one;
    staging.problems = teams * std::max<size_t>(1, kStagedBytes / (teams * one.bytes(candidate.routine)));
    if (staging.bytes(candidate.routine) <= kSharedLimit)
      return Launch{access, threads, staging.problems, staging};
  }
  return std::nullopt;
}

std::vector<Launch> launches(const Candidate& candidate) {
  const uint32_t n = candidate.n;
  const uint32_t lanes = candidate.lanes;
  const Staging dense{1, n * n, n};
  if (lanes == kWholeBlock) {
    const uint32_t threads = ceil_div(n, 32) * 32;
    return {{"direct", threads, 1}, {"staged", threads, 1, dense}};
  }
  std::vector<Launch> all{{"direct", kThreads, kThreads / lanes}};
  if (const auto launch = staged_launch(candidate, "staged", dense)) all.push_back(*launch);
  if (lanes < 32) {
    const Staging padded{1, glass::padded_stride(n * n, lanes), glass::padded_stride(n, lanes)};
    if (const auto launch = staged_launch(candidate, "padded", padded)) all.push_back(*launch);
  }
  return all;
}

std::vector<Batch> draw_sets(float* pool, uint32_t n) {
  // A multiple of 64 problems keeps every operand on a 256-byte boundary.
  const uint32_t problems = kSetFloats / (n * n + 2 * n) / 64 * 64;
  std::vector<Batch> sets;
  for (size_t set = 0; set < kSets; ++set) {
    float* const A = pool + set * kSetFloats;
    sets.push_back({A, A + problems * n * n, A + problems * (n * n + n), problems});
    randomise<<<ceil_div(problems * n * n, 256), 256>>>(sets.back(), n, set * kSetFloats);
  }
  return sets;
}

void enqueue(const Candidate& candidate, const Launch& launch, Batch batch, cudaStream_t stream) {
  const uint32_t blocks = ceil_div(batch.problems, launch.problems_per_block);
  if (launch.staging) {
    const size_t shared_bytes = launch.staging->bytes(candidate.routine);
    candidate.staged<<<blocks, launch.threads, shared_bytes, stream>>>(batch, *launch.staging);
  } else {
    candidate.direct<<<blocks, launch.threads, 0, stream>>>(batch);
  }
  require(cudaGetLastError());
}

bool is_correct(const Candidate& candidate, const Launch& launch, Batch batch) {
  const uint32_t rows = batch.problems * candidate.n;
  uint32_t wrong = 0;
  require(cudaMemcpyToSymbol(wrong_rows, &wrong, sizeof(wrong)));
  require(cudaMemset(batch.y, 0xff, rows * sizeof(float)));  // NaN, in case the kernel skips a row.
  enqueue(candidate, launch, batch, nullptr);
  count_wrong_rows<<<ceil_div(rows, 256), 256>>>(candidate.routine, batch, candidate.n);
  require(cudaMemcpyFromSymbol(&wrong, wrong_rows, sizeof(wrong)));
  return wrong == 0;
}

}  // namespace

int main() {
  cudaDeviceProp device;
  float* pool;
  require(cudaGetDeviceProperties(&device, 0));
  require(cudaMalloc(&pool, kPoolBytes));
  draw_sets(pool, 8);
  const double bandwidth = bytes_per_microsecond(pool);
  std::printf(R"({"device": "%s", "cuda": "%d.%d", "terabytes_per_second": %.3f, "results": [)", device.name,
              CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10, bandwidth / 1e6);

  const char* separator = "\n";
  for (const Candidate& candidate : candidates<3, 6, 8, 12, 16, 24, 32, 64>()) {
    const std::vector<Batch> sets = draw_sets(pool, candidate.n);
    const double floor = sets[0].problems * floor_bytes(candidate.routine, candidate.n) / bandwidth;
    for (const Launch& launch : launches(candidate)) {
      const bool correct = is_correct(candidate, launch, sets[0]);
      const double time = microseconds([&](cudaStream_t stream) {
        for (const Batch& batch : sets) enqueue(candidate, launch, batch, stream);
      });
      std::printf(R"(%s{"routine": "%s", "n": %u, "batch": %u, "scope": "%s", "access": "%s", )"
                  R"("correct": %s, "microseconds": %.2f, "floor_microseconds": %.2f})",
                  separator, candidate.routine == Routine::Gemv ? "gemv" : "trsv", candidate.n,
                  sets[0].problems, scope_name(candidate.lanes).c_str(), launch.access,
                  correct ? "true" : "false", time / kSets, floor);
      separator = ",\n";
    }
  }
  std::printf("\n]}\n");
}
