#include <algorithm>

#include "core/cpu/matrix.h"
#include "core/cpu/tasks.h"
#include "ops/transpose/problem.h"

namespace glass::cpu {
namespace {

// The one element size that has no integer type.
struct TwoWords {
  uint64_t low, high;
};

template <class Word>
GLASS_INLINE void copy_elements(Matrix<Word> in, Matrix<Word> out) {
  if (in.rows > in.cols) {
    in = in.transposed();
    out = out.transposed();
  }
  for (int64_t i = 0; i < in.rows; ++i) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < in.cols; ++j) std::memcpy(&out(i, j), &in(i, j), sizeof(Word));
  }
}

// For contiguous columns in `in`. The last square in each direction overlaps the one before.
template <int kSide, class Word>
GLASS_INLINE void copy_squares(const Matrix<Word> in, const Matrix<Word> out) {
  using V = Vector<Word, kSide>;
  for (int64_t next_row = 0; next_row < in.rows; next_row += kSide) {
    const int64_t i = std::min(next_row, in.rows - kSide);
    for (int64_t next_col = 0; next_col < in.cols; next_col += kSide) {
      const int64_t j = std::min(next_col, in.cols - kSide);
      V square[kSide];
#pragma GCC unroll 16
      for (int k = 0; k < kSide; ++k) square[k] = load_bits<V>(in.data + (j + k) * in.col_stride + i);
      transpose_square(square);
#pragma GCC unroll 16
      for (int k = 0; k < kSide; ++k) store_bits(out.data + (i + k) * out.row_stride + j, square[k]);
    }
  }
}

template <class Word>
GLASS_INLINE void copy_tile(const Matrix<Word>& in, const Matrix<Word>& out) {
  if constexpr (kNarrowCount < Word >> 1) {
    if (const int64_t side = std::min(in.rows, in.cols); in.row_stride == 1 && side >= kNarrowCount<Word>) {
      // Wider vectors, or more of them to a square, cost more in shuffles than they save.
      constexpr int kMostBytes = sizeof(Word) >= 4 ? 2 * kNarrowBytes : kNarrowBytes;
      return with_vectors(std::min<int64_t>(side * sizeof(Word), kMostBytes), [&](auto bytes) {
        copy_squares<std::min<int>(bytes, kMostBytes) / sizeof(Word)>(in, out);
      });
    }
  }
  if (in.col_stride == 1 && in.cols * sizeof(Word) >= kCacheLineBytes) {
    for (int64_t i = 0; i < in.rows; ++i) std::memcpy(&out(i, 0), &in(i, 0), in.cols * sizeof(Word));
  } else {
    copy_elements(in, out);
  }
}

// For matrices too small to hold a square: one loop over a table is cheaper than two short ones.
template <class Word>
void permute_items(const TransposeProblem& problem) {
  const int64_t size = problem.in.rows * problem.in.cols;
  const Scratch<int64_t> sources(size);
  for (int64_t k = 0; k < size; ++k) {
    sources[k] = k / problem.in.cols * problem.in.row_stride + k % problem.in.cols * problem.in.col_stride;
  }
  run_tasks(problem.batch.count, size, [&](int64_t begin, int64_t end) {
    const TransposeProblem local = problem;  // stores cannot alias a copy
    const int64_t* const table = sources.data();
    for (int64_t item = begin, count = size; item < end; ++item) {
      const Word* in = local.in.item<Word>(local.batch, item);
      Word* out = local.out.item<Word>(local.batch, item);
#pragma GCC unroll 4
      for (int64_t k = 0; k < count; ++k) std::memcpy(out + k, in + table[k], sizeof(Word));
    }
  });
}

template <class Word>
void copy_tiles(const TransposeProblem& problem) {
  constexpr int64_t kSide = 64;
  const int64_t rows = problem.in.rows, cols = problem.in.cols;
  // A skinny matrix gets longer tiles, and rows that need only be copied get much longer ones.
  const int64_t width = problem.in.col_stride == 1 ? kSide * kSide : rows < kSide / 4 ? 4 * kSide : kSide;
  const Tiling tiling(rows, cols, cols < kSide / 4 ? 4 * kSide : kSide, width);

  run_tasks(problem.batch.count * tiling.count(), tiling.tile_size(), [&](int64_t begin, int64_t end) {
    for_each_pair(begin, end, tiling.count(), [&](int64_t item, int64_t index) {
      const Tile tile = tiling[index];
      copy_tile(matrix_of<Word>(problem.in, problem.batch, item).block(tile),
                matrix_of<Word>(problem.out, problem.batch, item).block(tile));
    });
  });
}

// Makes one row of whatever is already in the result's order: each matrix, and then the whole batch.
TransposeProblem with_longest_rows(TransposeProblem problem) {
  View &in = problem.in, &out = problem.out;
  if ((in.cols > 1 && in.col_stride != 1) || (in.rows > 1 && in.row_stride != in.cols)) return problem;
  int64_t length = in.rows * in.cols;
  if (problem.batch.has_uniform_stride(in.batch_strides, length) &&
      problem.batch.has_uniform_stride(out.batch_strides, length)) {
    length *= problem.batch.count;
    problem.batch = {};
  }
  for (View* view : {&in, &out}) *view = {view->data, 1, length, length, 1, view->batch_strides};
  return problem;
}

template <class Word>
void transpose(const TransposeProblem& given) {
  const TransposeProblem problem = with_longest_rows(given);
  constexpr int64_t kMaxTableSize = 256;
  const int64_t rows = problem.in.rows, cols = problem.in.cols;
  const bool has_squares =
      problem.in.row_stride == 1 && std::min(rows, cols) >= std::max(kNarrowCount<Word>, 4);
  if (!has_squares && rows * cols <= kMaxTableSize) return permute_items<Word>(problem);
  copy_tiles<Word>(problem);
}

}  // namespace
}  // namespace glass::cpu

void glass::run_on_cpu(const TransposeProblem& problem) {
  switch (problem.element_bytes) {
    case 1:
      return cpu::transpose<uint8_t>(problem);
    case 2:
      return cpu::transpose<uint16_t>(problem);
    case 4:
      return cpu::transpose<uint32_t>(problem);
    case 8:
      return cpu::transpose<uint64_t>(problem);
    default:
      return cpu::transpose<cpu::TwoWords>(problem);
  }
}
