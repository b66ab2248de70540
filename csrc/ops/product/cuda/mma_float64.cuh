// One warp's block of a float64 product, on the tensor cores. They round as fused multiply-adds do, and read
// shared memory half as often as a thread's own block would. Plans choose them from sm_80 up.
#pragma once

#include "core/gpu/launch.cuh"
#include "glass/detail/register_tile.cuh"
#include "ops/product/cuda/mma.cuh"

namespace glass::gpu {

// sums (16 x 8) += a (16 x 4) @ b (4 x 8)
GLASS_DEVICE void multiply_pieces([[maybe_unused]] double (&sums)[4], [[maybe_unused]] const double (&a)[2],
                                  [[maybe_unused]] double b) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(a[0]), "d"(a[1]), "d"(b));
#elif __CUDA_ARCH__ >= 800
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums[2 * half]), "+d"(sums[2 * half + 1])
        : "d"(a[half]), "d"(b));
  }
#else
  __trap();
#endif
}

// Lanes load their own elements, so any size and layout will do.
template <>
class WarpBlock<double> {
 public:
  GLASS_DEVICE WarpBlock(const Factors& factors, uint32_t index) {
    const auto [down, across] = factors.blocks_across.divide(index);
    // A lane's two rows are adjacent, which spreads the loads of a padded row-major A over all banks.
    top_ = down * kMmaExtent + 2 * (lane() / kVec4);
    left_ = across * kMmaExtent;
  }

  GLASS_DEVICE void add_terms(const Factors& factors, const SharedItems<double>& A,
                              const SharedItems<double>& B, int first, int end, int step) {
    using Reader = RowReader<double, 2, Access::Elements>;
    const int depth = factors.A.tile.cols;
#pragma unroll 1
    for (int term = first; term < end; term += step) {
      const Reader a(A[term], top_, 1, factors.A.tile.rows - 1);
      const Reader b(B[term].transposed(), left_ + lane() / kVec4, kPiece, factors.B.tile.cols - 1);
      const auto add = [&](int k, bool inside) {
        double left[2] = {}, right[2] = {};
        if (inside) a.read_column(k, left), b.read_column(k, right);
        multiply_pieces(sums_[0], left, right[0]);
        multiply_pieces(sums_[1], left, right[1]);
      };
      int k = 0;
#pragma unroll 4
      for (; k + kVec4 <= depth; k += kVec4) add(k + lane() % kVec4, true);
      if (k < depth) add(k + lane() % kVec4, k + lane() % kVec4 < depth);
    }
  }

  template <class Visit>
  GLASS_DEVICE void for_each_element(const Factors& factors, Visit visit) const {
#pragma unroll
    for (int piece = 0; piece < 2; ++piece) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = top_ + i / 2, col = left_ + piece * kPiece + lane() % kVec4 * 2 + i % 2;
        if (row < factors.A.tile.rows && col < factors.B.tile.cols) visit(row, col, sums_[piece][i]);
      }
    }
  }

 private:
  static constexpr int kPiece = 8;

  GLASS_DEVICE static int lane() { return threadIdx.x % kWarpSize; }

  int top_, left_;
  double sums_[2][4] = {};
};

}  // namespace glass::gpu
