// The thread scope on local arrays. They stay in registers only if every loop unrolls, which the PTX shows.
#include <glass.cuh>

template <class T, uint32_t N>
__global__ void chain(const T* input, T* output) {
  using glass::Diag;
  using glass::FillMode;
  T A[N * N], B[N * N], x[N], y[N];
#pragma unroll
  for (uint32_t i = 0; i < N * N; ++i) A[i] = input[i];
#pragma unroll
  for (uint32_t i = 0; i < N; ++i) x[i] = input[N * N + i];

  glass::thread::gemm<T, N, N, N, false, true>(1, A, A, B);
  glass::thread::ger<T, N, N>(1, x, x, B);
  glass::thread::potrf<T, N>(B);
  glass::thread::trsm<T, N, N>(B, A);
  glass::thread::trsv<T, N, FillMode::Lower, Diag::NonUnit, true>(B, x);
  glass::thread::trmv<T, N>(B, x, y);
  glass::thread::transpose<T, N, N>(A, B);
  glass::thread::gemv<T, N, N>(1, B, x, output);
}

template __global__ void chain<double, 3>(const double*, double*);
template __global__ void chain<float, 6>(const float*, float*);
template __global__ void chain<float, 8>(const float*, float*);
