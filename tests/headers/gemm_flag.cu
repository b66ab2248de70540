// Every form of gemm with FLAG as its third flag. Each call has a line to itself, so that warnings can be
// counted.
#include <cstdio>
#include <glass.cuh>

#ifdef __CUDACC__
#include <glass-cgrps.cuh>

// A template, so that some calls have a dependent flag.
template <auto ROW_MAJOR>
__global__ void kernel(const float* A, float* C) {
  glass::gemm<float, false, true, FLAG>(2, 3, 2, 1, A, A, 1, C);
  glass::block::gemm<float, false, true, FLAG, false>(2, 3, 2, 1, A, A, C);
  glass::gemm<float, 2, 3, 2, false, true, ROW_MAJOR>(1, A, A, 1, C);
  glass::cgrps::gemm<float, 2, 3, 2, false, true, FLAG>(1, A, A, C, cooperative_groups::this_thread());
  glass::warp::gemm<float, false, true, FLAG>(2, 3, 2, 1, A, A, 1, C);
  glass::warp::gemm<float, 2, 3, 2, false, true, ROW_MAJOR, false>(1, A, A, C);
  glass::thread::gemm<float, false, true, FLAG>(2, 3, 2, 1, A, A, C);
}
template __global__ void kernel<FLAG>(const float*, float*);
#endif

static void print_and_clear(float (&C)[6]) {
  for (float& value : C) {
    std::printf("%g ", value);
    value = 0;
  }
  std::printf("\n");
}

// Runs before main, so that several builds of this file can be linked into one program.
[[maybe_unused]] static const bool ran = [] {
  const float A[] = {1, 2, 3, 4};
  const float B[] = {5, 6, 7, 8, 9, 10};
  float C[6] = {};
  glass::thread::gemm<float, false, false, FLAG>(2, 3, 2, 1, A, B, 1, C);
  print_and_clear(C);
  glass::thread::gemm<float, false, false, FLAG, false>(2, 3, 2, 1, A, B, C);
  print_and_clear(C);
  glass::thread::gemm<float, 2, 3, 2, false, false, FLAG>(1, A, B, 1, C);
  print_and_clear(C);
  glass::thread::gemm<float, 2, 3, 2, false, false, FLAG, true>(1, A, B, C);
  print_and_clear(C);
  return true;
}();
