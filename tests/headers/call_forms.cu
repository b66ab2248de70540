// Ways of spelling a call that could be ambiguous or pick the wrong overload. Compiling is the test.
#include <cstdint>
#include <glass-cgrps.cuh>

namespace cg = cooperative_groups;

using glass::Diag;
using glass::FillMode;

static_assert(std::is_same_v<glass::FillMode, glass::block::FillMode>);
static_assert(std::is_same_v<glass::Diag, glass::block::Diag>);

__global__ void literals_and_deduction(int n, const double* A, const double* x, double* y) {
  glass::gemv(n, n, 1, A, x, y);
  glass::gemv(n, n, 1.0f, A, x, 0, y);
  glass::gemv<double>(0, 0, 0, A, x, 0, y);
  glass::block::gemv<double, true, true, false>(n, n, 1, A, x, 0, y);
  glass::gemv<double, 1, 1>(1, A, x, y);
  glass::gemv<double, 1, 1>(0, A, x, 0, y);
  glass::gemv<double, 1, 1, true, true, false>(1, A, x, 0, y);
  glass::warp::gemv(n, n, 1, A, x, 0, y);
  glass::warp::gemv<double, 1, 1>(1, A, x, 0, y);
  glass::thread::gemv<double, sizeof(double), 2u, true>(1, A, x, y);
  glass::gemv_reduced<double, 1, 1>(1, A, x, 0, y);
  glass::gemv_strided<double, 1, 1>(1, A, x, 0, y);
  glass::ger(n, n, 1, x, x, y);
  glass::ger<double, 1, 1>(1, x, x, y);
  glass::ger<double, false>(1, 1, 1, x, x, y);
  glass::trsv(n, A, y);
  glass::block::trsv<double, 1, glass::block::FillMode::Upper, glass::block::Diag::Unit>(A, y);
  glass::warp::trsv(n, A, y);
  glass::trmv(0, A, x, y);
  glass::trmv(0, A, y, y + glass::trmv_scratch_bytes<double>(n) / sizeof(double));
  glass::gemm(n, n, n, 1, A, x, 0, y);
  glass::gemm<double, 1, 1, 1>(1, A, x, 0, y);
  glass::transpose<double, 1, 1>(A, y);
  y[0] = glass::potrf(n, y) + glass::warp::potrf(n, y);
}

// None of these is a plain true for ROW_MAJOR, so none may warn.
__global__ void gemm_flags(int n, const float* A, float* C) {
  glass::gemm<float, true, true>(n, n, n, 1, A, A, C);
  glass::gemm<float, 1, 1, 0, 1>(n, n, n, 1, A, A, 0, C);
  glass::gemm<float, true, true, std::false_type{}>(n, n, n, {}, A, A, C, {});
  glass::gemm<float, 1, 1, 1, true, true, false, true>(1, A, A, C);
  glass::gemm<float, true, true, glass::GemmRowMajor::All>(n, n, n, 1, A, A, C);
  glass::cgrps::gemm<float, 1, 1, 1, true, true, glass::GemmRowMajor::C>(1, A, A, C, cg::this_thread());
  glass::warp::gemm(n, n, n, 1, A, A, C);
  glass::warp::gemm<float, 1, 1, 1>(1, A, A, 0, C);
  glass::warp::gemm<float, 1, 1, 0, 1>(n, n, n, 1, A, A, C);
  glass::warp::gemm<float, true, true, glass::GemmRowMajor::All>(n, n, n, 1, A, A, 0, C);
  glass::thread::gemm<float, 1, 1, 1, true, true, false, true>(1, A, A, C);
  glass::thread::gemm<float, 1, 1, 1, true, true, glass::GemmRowMajor::C>(1, A, A, C);
}

__global__ void optional_arguments(const int* at, const int64_t* wide, const float* A, float* y) {
  using glass::gemv_segmented;
  gemv_segmented<float, 2, 2>(1, at, at, at, A, A, y, 1);
  gemv_segmented<float, 2, 2>(1, at, at, at, A, A, y, 1, 0);
  gemv_segmented<float, 2, 2>(1, at, at, at, A, A, y, 1, 0.0);
  gemv_segmented<float, 2, 2>(1, at, at, at, A, A, y, 1, nullptr);
  gemv_segmented<float, 2, 2>(1, at, at, at, A, A, y, 1, 0, nullptr);
  gemv_segmented<float, 2, 2>(1, at, at, at, A, A, y, 1, 0, 0, 0);
  gemv_segmented<float, 2, 2>(1, at, at, at, A, A, y, 1, nullptr, nullptr, nullptr);
  gemv_segmented<float, 2, 2>(1, at, at, at, A, A, y, 1, 0, nullptr, nullptr, nullptr);
  gemv_segmented<float, 2, 2, 2, true>(1, at, at, at, A, A, y, 1, at, y, y);
  gemv_segmented<float, 2, 2, 2, true>(1, wide, wide, wide, A, A, y, 1, 0, wide, A, A);
  gemv_segmented<float, 2, 2, 2, false, true, true, int64_t>(1, wide, wide, wide, A, A, y, 1, 0);
  glass::warp::gemv_segmented<float, 2, 2>(1, at, at, at, A, A, y, 1, 0);
  glass::warp::gemv_segmented<float, 2, 2>(1, at, at, at, A, A, y, 1, nullptr, nullptr, nullptr);
}

template <class... Group>
__device__ void with_group(const float* A, float* y, const Group&... group) {
  glass::cgrps::gemv(2, 2, 1, A, A, y, group...);
  glass::cgrps::gemv(2, 2, 1, A, A, 0, y, group...);
  glass::cgrps::gemv<float, 1, 1>(1, A, A, y, group...);
  glass::cgrps::gemv<float, 1, 1>(1, A, A, 0, y, group...);
  glass::cgrps::gemv_reduced<float, 2, 2>(1, A, A, 0, y, group...);
  glass::cgrps::ger(2, 2, 1, A, A, y, group...);
  glass::cgrps::trsv<float, 2>(A, y, group...);
}

__global__ void groups(const float* A, float* y) {
  const cg::thread_block block = cg::this_thread_block();
  with_group(A, y);
  with_group(A, y, block);
  with_group(A, y, cg::this_grid());
  with_group(A, y, cg::this_thread());
  with_group(A, y, cg::coalesced_threads());
  with_group(A, y, cg::tiled_partition(block, 8));
  with_group(A, y, cg::tiled_partition<32>(block));
  with_group(A, y, cg::tiled_partition<4>(cg::tiled_partition<16>(block)));
}

__global__ void using_directive(const float* A, float* y) {
  using namespace glass::warp;
  trsv<float, 2, FillMode::Upper, Diag::Unit>(A, y);
}

int on_the_host(float* A, float* y) {
  const float x[2] = {1, 2};
  glass::thread::gemv<float, 2, 2>(1, A, x, y);
  glass::thread::gemv_reduced<float, 2, 2>(1, A, x, y);
  glass::thread::trsv<float, 2>(A, y);
  glass::thread::trmv<float, 2>(A, x, y);
  return glass::thread::potrf<float, 2>(A);
}
