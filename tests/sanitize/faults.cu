// A fault of the kind that each tool must find. A tool that misses it is not really running.
#include <string>

namespace glass {

__global__ void write_past_the_end(int* data) { data[threadIdx.x + 1] = 1; }

__global__ void read_unwritten(int* data) { data[threadIdx.x] += 1; }

__global__ void race(int* data) {
  __shared__ int values[64];
  values[threadIdx.x] = threadIdx.x;
  data[threadIdx.x] = values[63 - threadIdx.x];
}

// The first lane arrives, but is not in the mask.
__global__ void miss_a_barrier(int* data) {
  __syncwarp(~1u);
  data[threadIdx.x] = 1;
}

}  // namespace glass

int main(int count, char** arguments) {
  const std::string tool = count > 1 ? arguments[1] : "";
  int* data = nullptr;
  cudaMalloc(&data, 64 * sizeof(int));
  if (tool == "memcheck") glass::write_past_the_end<<<1, 64>>>(data);
  if (tool == "initcheck") glass::read_unwritten<<<1, 64>>>(data);
  if (tool == "racecheck") glass::race<<<1, 64>>>(data);
  if (tool == "synccheck") glass::miss_a_barrier<<<1, 64>>>(data);
  cudaDeviceSynchronize();
}
