// stage and unstage, at every element width and alignment. Needs a GPU.
#include "../support/check.cuh"

static_assert(glass::padded_stride(9) == 9 && glass::padded_stride(36) == 37);
static_assert(glass::padded_stride(36, 8) == 40 && glass::padded_stride(64, 8) == 72);

constexpr uint32_t kCapacity = 1024;

struct Shape {
  uint32_t problems, length, stride, global_offset, shared_offset;
};

template <class T>
struct Memory {
  alignas(16) T source[kCapacity];
  T staged[kCapacity];    // The whole of shared memory after `stage`.
  T returned[kCapacity];  // Where `unstage` writes.
};

/// Stages the first problem without waiting, and relies on the second call to complete both.
template <class Team, class T>
__global__ void round_trip(Memory<T>* memory, Shape shape) {
  __shared__ alignas(16) T shared[kCapacity];
  const typename Team::Group group = Team::group();
  if (Team::index() != 0) return;
  for (uint32_t i = group.thread_rank(); i < kCapacity; i += group.size()) shared[i] = 0;
  group.sync();

  const auto [problems, length, stride, global_offset, shared_offset] = shape;
  const T* const source = memory->source + global_offset;
  T* const local = shared + shared_offset;
  T* const returned = memory->returned + global_offset;
  if constexpr (Team::kNamespace == Namespace::Warp) {
    glass::warp::stage<T, false>(length, source, local);
    glass::warp::stage(problems - 1, length, source + length, local + stride, stride);
    glass::warp::unstage<T, false>(length, local, returned);
    glass::warp::unstage(problems - 1, length, local + stride, stride, returned + length);
  } else if constexpr (Team::kNamespace == Namespace::Block) {
    glass::stage<T, false>(length, source, local);
    glass::stage(problems - 1, length, source + length, local + stride, stride);
    glass::unstage<T, false>(length, local, returned);
    glass::unstage(problems - 1, length, local + stride, stride, returned + length);
  } else {
    glass::cgrps::stage<T, false>(length, source, local, group);
    glass::cgrps::stage(problems - 1, length, source + length, local + stride, stride, group);
    glass::cgrps::unstage<T, false>(length, local, returned, group);
    glass::cgrps::unstage(problems - 1, length, local + stride, stride, returned + length, group);
  }
  for (uint32_t i = group.thread_rank(); i < kCapacity; i += group.size()) memory->staged[i] = shared[i];
}

template <class Team, class T>
void check_round_trip(Shape shape, dim3 threads) {
  const std::string what =
      Team::name() +
      format(", %zu-byte elements, %u x %u at stride %u, offsets %u and %u, block %u x %u x %u", sizeof(T),
             shape.problems, shape.length, shape.stride, shape.global_offset, shape.shared_offset, threads.x,
             threads.y, threads.z);
  Memory<T> actual{};
  for (uint32_t i = 0; i < kCapacity; ++i) actual.source[i] = T(i % 251 + 1);
  Memory<T> expected = actual;
  for (uint32_t i = 0; i < shape.problems * shape.length; ++i) {
    const T value = actual.source[shape.global_offset + i];
    expected.staged[shape.shared_offset + i / shape.length * shape.stride + i % shape.length] = value;
    expected.returned[shape.global_offset + i] = value;
  }

  static Memory<T>* device = nullptr;
  if (!device) require_success(cudaMalloc(&device, sizeof(actual)), what);
  require_success(cudaMemcpy(device, &actual, sizeof(actual), cudaMemcpyHostToDevice), what);
  round_trip<Team, T><<<1, threads>>>(device, shape);
  require_success(cudaGetLastError(), what);
  require_success(cudaMemcpy(&actual, device, sizeof(actual), cudaMemcpyDeviceToHost), what);
  report.expect(std::equal(actual.staged, actual.staged + kCapacity, expected.staged), "stage, " + what);
  report.expect(std::equal(actual.returned, actual.returned + kCapacity, expected.returned),
                "unstage, " + what);
}

template <class Team, class T>
void check_shapes() {
  const Shape shapes[] = {{1, 1, 1, 0, 0},     {3, 0, 1, 0, 0},   {20, 48, 48, 0, 0},
                          {2, 499, 499, 0, 0}, {9, 48, 48, 1, 0}, {9, 48, 48, 0, 1},
                          {20, 36, 37, 0, 0},  {90, 6, 7, 3, 2},  {3, 300, 304, 0, 0}};
  for (const Launch& launch : Team::launches()) {
    for (const Shape& shape : shapes) check_round_trip<Team, T>(shape, launch.threads);
    if (first_launch_only) break;
  }
}

int main(int argc, char** argv) {
  parse_arguments(argc, argv);
  check_shapes<Block, uint8_t>();
  check_shapes<Block, uint16_t>();
  check_shapes<Block, float>();
  check_shapes<Block, double>();
  check_shapes<Warp, float>();
  check_shapes<Tile<8>, double>();
  return report.exit_status();
}
