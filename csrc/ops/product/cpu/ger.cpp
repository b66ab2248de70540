#include "core/cpu/lanes.h"
#include "core/cpu/lines.h"
#include "core/cpu/prefetch.h"
#include "ops/product/problem.h"

namespace glass::cpu {
namespace {

GerProblem transposed(GerProblem problem) {
  std::swap(problem.x, problem.y);
  problem.A = problem.A.transposed();
  problem.out = problem.out.transposed();
  problem.keep = detail::transposed(problem.keep);
  return problem;
}

// Short rows, and tiny matrices of any shape, are written faster across the batch than one by one.
constexpr int64_t kShortestRow = 6;
constexpr int64_t kMaxLaneElements = 256;
constexpr int64_t kTinyElements = 40;
constexpr int64_t kMaxSide = 4096;  // of a tile, and the most elements in a stack of items

template <class C>
struct LaneKernel {
  Triangle keep;
  C alpha, beta;

  template <class L>
  void operator()(Matrix<L> x, Matrix<L> y, Matrix<L> A, Matrix<L> out) const {
    write_lanes(
        out, keep, alpha, [&](int64_t i, int64_t j) { return x(i, 0) * y(j, 0); }, beta, A);
  }
};

// `write` for an addend with contiguous columns, which is transposed a square at a time. It is not `out`, so
// the last square in each direction may overlap the one before.
template <int kSide, class T>
GLASS_INLINE void write_in_squares(const Matrix<T> out, const ScaledRows<T> rows, Prefetcher prefetcher) {
  for (int64_t next_row = 0; next_row < out.rows; next_row += kSide) {
    const int64_t i = std::min(next_row, out.rows - kSide);
    for (int64_t next_col = 0; next_col < out.cols; next_col += kSide) {
      const int64_t j = std::min(next_col, out.cols - kSide);
      prefetcher.advance(ceil_div<int64_t>(sizeof(T) * kSide * kSide, kCacheLineBytes));
      Vector<Compute<T>, kSide> square[kSide];
#pragma GCC unroll 16
      for (int k = 0; k < kSide; ++k) square[k] = load<kSide>(&rows.addend(i, j + k));
      transpose_square(square);
      const auto values = load<kSide>(rows.values + j);
#pragma GCC unroll 16
      for (int k = 0; k < kSide; ++k) {
        store<kSide>(&out(i + k, j), rows.scales[i + k] * values + rows.beta * square[k]);
      }
    }
  }
}

// Updates the tiles numbered [begin, end) among those of all items.
template <int kCount, class T>
GLASS_INLINE void update_tiles(const GerProblem& problem, const Tiling tiling, bool in_squares, int64_t begin,
                               int64_t end) {
  using C = Compute<T>;
  const C alpha = C(problem.alpha), beta = C(problem.beta);
  C scales[kMaxSide], buffer[kMaxSide];
  for_each_pair(begin, end, tiling.count(), [&](int64_t item, int64_t index) {
    const Tile tile = tiling[index];
    const Line<T> x = vector_of<T>(problem.x, problem.batch, item).slice(tile.top, tile.rows);
    const Line<T> y = vector_of<T>(problem.y, problem.batch, item).slice(tile.left, tile.cols);
    const C* unscaled = as_dense(x, scales);
    for (int64_t i = 0; i < x.size; ++i) scales[i] = alpha * unscaled[i];
    const Matrix<T> A = matrix_of<T>(problem.A, problem.batch, item).block(tile);
    const Matrix<T> out = matrix_of<T>(problem.out, problem.batch, item).block(tile);
    const ScaledRows<T> rows{{scales, x.size}, as_dense(y, buffer), 0, beta, A,
                             problem.keep,     tile.top - tile.left};
    if (!in_squares || std::min(tile.rows, tile.cols) < kCount) return write_in_vectors<kCount>(out, rows);
    // The hardware does not foresee the order of the squares.
    Prefetcher prefetcher;
    if (tiling.count() == 1)
      prefetcher = {Tag<T>{}, problem.batch, item + 1, problem.A, problem.x, problem.out};
    write_in_squares<kCount>(out, rows, prefetcher);
  });
}

// A task is a tile, whose piece of y stays in the cache.
template <class T>
void update_rows(const GerProblem& problem) {
  using C = Compute<T>;
  // If A runs across the rows, a narrow tile keeps its cache lines until the next rows use them.
  const bool crosswise = problem.A.data && !problem.A.is_row_major();
  const bool in_squares =
      crosswise && problem.A.row_stride == 1 && problem.out.col_stride == 1 && problem.keep == Triangle::Full;
  const int64_t rows = problem.out.rows, cols = problem.out.cols;
  const int64_t width = std::min(cols, crosswise ? 128 : kMaxSide);
  const int64_t height = std::min({rows, kTaskWork / width, kMaxSide});
  const Tiling tiling(rows, cols, height, width);

  run_tasks(problem.batch.count * tiling.count(), height * width, [&](int64_t begin, int64_t end) {
    with_vectors((in_squares ? std::min(height, width) : width) * sizeof(C), [&](auto bytes) {
      update_tiles<bytes / sizeof(C), T>(problem, tiling, in_squares, begin, end);
    });
  });
}

// Items of one element make an elementwise product, whose lines run along the batch.
template <int kCount, class T, class C>
GLASS_INLINE void update_elements(const Line<T> out, C alpha, const C* x, const C* y, C beta,
                                  const Line<T> A) {
  fill<kCount>(out, 0, out.size, out.stride == 1 && A.stride == 1, [=](int64_t i, auto count, auto& result) {
    result = alpha * load<count>(x + i) * load<count>(y + i);
    if (A.data) result += beta * load<count>(count > 1 ? A.data + i : &A[i]);
  });
}

// Items of one row are too little work for a call each, so many are updated as the rows of one matrix.
template <class T>
void update_stacked(const GerProblem& problem) {
  using C = Compute<T>;
  const C alpha = C(problem.alpha), beta = C(problem.beta);
  const int64_t cols = problem.out.cols, items = kMaxSide / cols;
  run_blocks(problem.batch.count, items, cols, [&](int64_t begin, int64_t end) {
    C scales[kMaxSide], buffer[kMaxSide];
    for (int64_t first = begin; first < end; first += items) {
      const auto rows = [&](const View& view) {
        return stacked_rows<T>(view, problem.batch).row_block(first, items);
      };
      const Matrix<T> out = rows(problem.out), A = rows(problem.A), y = rows(problem.y.transposed());
      const C* x = as_dense(rows(problem.x).column(0), scales);
      if (cols == 1) {
        const C* values = as_dense(y.column(0), buffer);
        with_vectors(out.rows * sizeof(C), [&](auto bytes) {
          update_elements<bytes / sizeof(C)>(out.column(0), alpha, x, values, beta, A.column(0));
        });
      } else {
        for (int64_t i = 0; i < out.rows; ++i) scales[i] = alpha * x[i];
        const Matrix<C> values = with_dense_rows(y, buffer);
        write(out, {{scales, out.rows}, values.data, values.row_stride, beta, A});
      }
    }
  });
}

template <class T>
void ger(const GerProblem& problem) {
  using C = Compute<T>;
  const int64_t rows = problem.out.rows, cols = problem.out.cols, elements = rows * cols;
  const bool stacks = problem.batch.rank == 1 && problem.keep == Triangle::Full &&
                      std::min(rows, cols) == 1 &&
                      (elements == 1 || (elements >= kNarrowCount<C> && elements <= kMaxLaneElements));
  if (stacks) {
    update_stacked<T>(rows == 1 ? problem : transposed(problem));
  } else if (elements <= (cols < kShortestRow ? kMaxLaneElements : kTinyElements) &&
             problem.batch.count >= kFewestLaneItems) {
    const LaneKernel<C> kernel{problem.keep, C(problem.alpha), C(problem.beta)};
    multiply_groups<T>(problem.batch, problem.x, problem.y, problem.A, problem.out, kernel);
  } else {
    update_rows<T>(cols < kNarrowCount<C> && rows > cols ? transposed(problem) : problem);
  }
}

}  // namespace
}  // namespace glass::cpu

void glass::ger_on_cpu(const GerProblem& problem) {
  cpu::with_element_type(problem.dtype, [&](auto tag) { cpu::ger<typename decltype(tag)::type>(problem); });
}
