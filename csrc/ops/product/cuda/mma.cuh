// One warp's block of a 16-bit product, on the tensor cores. Plans choose them from sm_80 up.
#pragma once

#include "core/gpu/launch.cuh"
#include "ops/product/cuda/matmul_plan.h"

namespace glass::gpu {

// Four 8 x 8 pieces; lane l gives the address of line l % 8 of piece l / 8.
GLASS_DEVICE void load_pieces(uint32_t (&pieces)[4], const void* line, bool transpose) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(line));
  if (transpose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pieces[0]), "=r"(pieces[1]), "=r"(pieces[2]), "=r"(pieces[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pieces[0]), "=r"(pieces[1]), "=r"(pieces[2]), "=r"(pieces[3])
                 : "r"(address)
                 : "memory");
  }
}

// sums (16 x 8) += a (16 x 16) @ b (16 x 8)
template <class T>
GLASS_DEVICE void multiply_pieces([[maybe_unused]] float (&sums)[4], [[maybe_unused]] const uint32_t (&a)[4],
                                  [[maybe_unused]] uint32_t b0, [[maybe_unused]] uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, Half>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
#else
  __trap();
#endif
}

// ProductBlock's interface, for 16 x 16 elements.
template <class T>
class WarpBlock {
 public:
  static constexpr int kThreads = kWarpSize;

  GLASS_DEVICE WarpBlock(const Factors& factors, uint32_t index) {
    const auto [down, across] = factors.blocks_across.divide(index);
    top_ = down * kMmaExtent;
    left_ = across * kMmaExtent;
  }

  GLASS_DEVICE void add_terms(const Factors& factors, const SharedItems<T>& A, const SharedItems<T>& B,
                              int first, int end, int step) {
    const int depth = factors.A.tile.cols;
    const Operand a(A, factors.A.tile.rows, top_), b(B.transposed(), factors.B.tile.cols, left_);
    const auto add = [&](int term, int k, bool half) {
      uint32_t left[4], right[4];
      a.load(left, term, k, half);
      b.load(right, term, k, half);
      multiply_pieces<T>(sums_[0], left, right[0], right[2]);
      multiply_pieces<T>(sums_[1], left, right[1], right[3]);
    };
#pragma unroll 1
    for (int term = first; term < end; term += step) {
      int k = 0;
#pragma unroll 1
      for (; k + kMmaExtent <= depth; k += kMmaExtent) add(term, k, false);
      if (k < depth) add(term, k, true);
    }
  }

  template <class Visit>
  GLASS_DEVICE void for_each_element(const Factors& factors, Visit visit) const {
    const int lane = threadIdx.x % kWarpSize;
    // A lane has two adjacent elements of each 8 x 8 piece.
#pragma unroll
    for (int piece = 0; piece < 4; ++piece) {
      const int row = top_ + piece % 2 * kPiece + lane / 4, col = left_ + piece / 2 * kPiece + lane % 4 * 2;
      if (row >= factors.A.tile.rows || col >= factors.B.tile.cols) continue;
#pragma unroll
      for (int i = 0; i < 2; ++i) visit(row, col + i, sums_[piece / 2][piece % 2 * 2 + i]);
    }
  }

 private:
  static constexpr int kPiece = 8;

  // A lane's part in loading 16 rows of a factor. Where the matrix ends half way, the rows repeat.
  class Operand {
   public:
    GLASS_DEVICE Operand(const SharedItems<T>& items, int rows, int row)
        : items_(items), by_columns_(items.first.col_pitch != 1) {
      const int lane = threadIdx.x % kWarpSize;
      const int top = min(row + lane / kPiece % 2 * kPiece, rows - kPiece), line = lane % kPiece;
      items_.first.data = by_columns_ ? &items.first(top, line) : &items.first(top + line, 0);
      right_ = lane / (2 * kPiece) * kPiece;
    }

    // The 16 columns from `col`, or 8 of them and zeros.
    GLASS_DEVICE void load(uint32_t (&pieces)[4], int item, int col, bool half) const {
      load_pieces(pieces, &items_[item](0, half ? col : col + right_), by_columns_);
      if (half) pieces[2] = pieces[3] = 0;
    }

   private:
    SharedItems<T> items_;
    bool by_columns_;
    int right_;
  };

  int top_, left_;
  float sums_[2][4] = {};
};

}  // namespace glass::gpu
