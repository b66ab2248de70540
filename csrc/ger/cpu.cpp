#include "core/cpu/lanes.h"
#include "core/cpu/lines.h"
#include "ger/problem.h"

namespace glass::cpu {
namespace {

// Rows shorter than this are written faster across the batch than one by one.
constexpr int64_t kShortestRow = 6;
constexpr int64_t kMaxLaneElements = 256;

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

GerProblem transposed(GerProblem problem) {
  std::swap(problem.x, problem.y);
  problem.A = problem.A.transposed();
  problem.out = problem.out.transposed();
  problem.keep = transposed(problem.keep);
  return problem;
}

// A task is a tile, whose piece of y stays in the cache.
template <class T>
void update_rows(const GerProblem& problem) {
  using C = Compute<T>;
  constexpr int64_t kMaxSide = 4096;
  // If A runs across the rows, a narrow tile keeps its cache lines until the next rows use them.
  const bool crosswise = problem.A.data && !problem.A.is_row_major();
  const int64_t rows = problem.out.rows, cols = problem.out.cols;
  const int64_t width = std::min(cols, crosswise ? 64 : kMaxSide);
  const int64_t height = std::min({rows, kTaskWork / width, kMaxSide});
  const Tiling tiling(rows, cols, height, width);

  run_tasks(problem.batch.count * tiling.count(), height * width, [&](int64_t begin, int64_t end) {
    C scales[kMaxSide], buffer[kMaxSide];
    for_each_pair(begin, end, tiling.count(), [&](int64_t item, int64_t index) {
      const Tile tile = tiling[index];
      const Line<T> x = vector_of<T>(problem.x, problem.batch, item).slice(tile.top, tile.rows);
      const Line<T> y = vector_of<T>(problem.y, problem.batch, item).slice(tile.left, tile.cols);
      for (int64_t i = 0; i < x.size; ++i) scales[i] = C(problem.alpha) * load(&x[i]);
      const Matrix<T> A = matrix_of<T>(problem.A, problem.batch, item).block(tile);
      write(
          matrix_of<T>(problem.out, problem.batch, item).block(tile),
          {{scales, x.size}, as_dense(y, buffer), 0, C(problem.beta), A, problem.keep, tile.top - tile.left});
    });
  });
}

template <class T>
void ger(const GerProblem& problem) {
  using C = Compute<T>;
  const int64_t rows = problem.out.rows, cols = problem.out.cols;
  if (cols < kShortestRow && rows * cols <= kMaxLaneElements && problem.batch.count >= kFewestLaneItems) {
    const LaneKernel<C> kernel{problem.keep, C(problem.alpha), C(problem.beta)};
    multiply_groups<T>(problem.batch, problem.x, problem.y, problem.A, problem.out, kernel);
  } else {
    update_rows<T>(cols < kNarrowCount<C> && rows > cols ? transposed(problem) : problem);
  }
}

}  // namespace
}  // namespace glass::cpu

void glass::run_on_cpu(const GerProblem& problem) {
  const GerProblem by_rows = problem.out.is_row_major() ? problem : cpu::transposed(problem);
  cpu::with_element_type(problem.dtype, [&](auto tag) { cpu::ger<typename decltype(tag)::type>(by_rows); });
}
