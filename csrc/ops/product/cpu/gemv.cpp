#include <vector>

#include "core/cpu/lanes.h"
#include "core/cpu/product.h"
#include "glass/detail/gemv.cuh"
#include "ops/product/problem.h"

namespace glass::cpu {
namespace {

// Up to these many elements, a matrix is multiplied faster across the batch than along its own lines.
constexpr int64_t kMaxLaneElements = int64_t{20} * 20;
constexpr int64_t kMaxLaneTriangleElements = int64_t{32} * 32;
constexpr int64_t kMaxLaneSharedElements = int64_t{64} * 64;

// out = part(A) @ x, for a triangular part. A row's sum is one chain of dependent steps, so several rows
// advance together.
template <class Element, class L>
GLASS_INLINE void multiply_triangle_in_lanes(Matrix<Element> A, Triangle part, Matrix<L> x, Matrix<L> out) {
  if (is_upper(part)) {
    A = A.reversed();
    x = x.rows_reversed();
    out = out.rows_reversed();
  }
  const auto advance = [&](int64_t top, auto height) {
    constexpr int kRows = height;
    L sums[kRows];
    for (int r = 0; r < kRows; ++r) {
      sums[r] = is_strict(part) ? x(top + r, 0) : L(A(top + r, top + r)) * x(top + r, 0);
    }
    for (int64_t j = 0; j < top; ++j) {
      for (int r = 0; r < kRows; ++r) sums[r] = sums[r] + L(A(top + r, j)) * x(j, 0);
    }
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      for (int j = 0; j < r; ++j) sums[r] = sums[r] + L(A(top + r, top + j)) * x(top + j, 0);
      out(top + r, 0) = sums[r];
    }
  };
  constexpr int kHeight = 4;
  int64_t top = 0;
  for (; top < A.rows % kHeight; ++top) advance(top, Constant<1>{});
  for (; top < A.rows; top += kHeight) advance(top, Constant<kHeight>{});
}

template <class C>
struct LaneKernel {
  Triangle part;
  C alpha, beta;

  template <class Element, class L>
  void operator()(Matrix<Element> A, Matrix<L> x, Matrix<L> y, Matrix<L> out) const {
    if (part != Triangle::Full) {
      multiply_triangle_in_lanes(A, part, x, out);
      if (alpha == 1 && !y.data) return;
    }
    const auto product = [&](int64_t i, int64_t) {
      if (part != Triangle::Full) return out(i, 0);
      return detail::dot<L>(
          int64_t{0}, A.cols, [&](int64_t j) { return A(i, j); }, [&](int64_t j) { return x(j, 0); });
    };
    write_lanes(out, Triangle::Full, alpha, product, beta, y);
  }
};

// Only the vectors are interleaved: each element of the one matrix serves every lane.
template <class T>
void multiply_shared(const GemvProblem& problem, const LaneKernel<Compute<T>>& kernel) {
  const Scratch<Compute<T>> buffer(problem.A.rows * problem.A.cols);
  const auto A = widen(matrix_at<T>(problem.A, 0), buffer.data());
  View absent = problem.A;
  absent.data = nullptr;
  multiply_groups<T>(problem.batch, absent, problem.x, problem.y, problem.out,
                     [&](auto /*absent*/, auto x, auto y, auto out) { kernel(A, x, y, out); });
}

// sums += part(A) @ x, for a square A.
template <class T, class C>
void add_triangle_product(const Matrix<T>& A, Triangle part, Line<C> x, C* sums) {
  if (A.rows <= kUncutOrder) {
    for (int64_t i = 0; i < A.rows; ++i) {
      const Range<int64_t> read = columns_in(part, i, A.cols);
      const C sum = detail::dot<C>(
          read.begin, read.end, [&](int64_t j) { return load(&A(i, j)); }, [&](int64_t j) { return x[j]; });
      sums[i] += is_strict(part) ? sum + x[i] : sum;
    }
    return;
  }
  const TriangleParts<T> parts(A, is_upper(part));
  const Line<C> leading_x = x.slice(parts.leading_first, parts.leading.rows);
  const Line<C> trailing_x = x.slice(parts.trailing_first, parts.trailing.rows);
  add_triangle_product(parts.leading, part, leading_x, sums + parts.leading_first);
  add_product(1, parts.rectangle, leading_x, sums + parts.trailing_first);
  add_triangle_product(parts.trailing, part, trailing_x, sums + parts.trailing_first);
}

template <class T>
void write_rows(const GemvProblem& problem, int64_t item, int64_t first, int64_t count,
                const Compute<T>* sums) {
  using C = Compute<T>;
  write(vector_of<T>(problem.out, problem.batch, item).slice(first, count), C(problem.alpha), sums,
        C(problem.beta), vector_of<T>(problem.y, problem.batch, item).slice(first, count));
}

// A task is a block of rows, or a slice of the block's columns when there are few blocks.
template <class T>
void multiply_full(const GemvProblem& problem) {
  using C = Compute<T>;
  const int64_t rows = problem.A.rows, cols = problem.A.cols;
  const int64_t height = std::min(rows_per_task(matrix_at<T>(problem.A, 0)), rows);
  const int64_t item_blocks = ceil_div(rows, height), blocks = problem.batch.count * item_blocks;
  const int64_t width = ceil_div(cols, slice_count(blocks, height * cols)), slices = ceil_div(cols, width);

  const auto multiply_slice = [&](int64_t item, int64_t block, int64_t slice, C* sums) {
    const Matrix<T> A = matrix_of<T>(problem.A, problem.batch, item);
    multiply(A.row_block(block * height, height).column_block(slice * width, width),
             vector_of<T>(problem.x, problem.batch, item).slice(slice * width, width), sums);
  };

  if (slices == 1) {
    return run_tasks(blocks, height * cols, [&](int64_t begin, int64_t end) {
      C sums[kMaxProductRows];
      for_each_pair(begin, end, item_blocks, [&](int64_t item, int64_t block) {
        multiply_slice(item, block, 0, sums);
        write_rows<T>(problem, item, block * height, height, sums);
      });
    });
  }

  std::vector<C> partial_sums(blocks * slices * height);
  run_tasks(blocks * slices, height * width, [&](int64_t begin, int64_t end) {
    for_each_pair(begin, end, slices, [&](int64_t block, int64_t slice) {
      multiply_slice(block / item_blocks, block % item_blocks, slice,
                     &partial_sums[(block * slices + slice) * height]);
    });
  });
  for (int64_t block = 0; block < blocks; ++block) {
    const C* sums = add_slices(&partial_sums[block * slices * height], slices, height);
    write_rows<T>(problem, block / item_blocks, block % item_blocks * height, height, sums);
  }
}

// A task is a block of rows of one item; blocks run in parallel when the items do not.
template <class T>
void multiply_triangles(const GemvProblem& problem) {
  using C = Compute<T>;
  constexpr int64_t kHeight = 256;
  const int64_t order = problem.A.rows, blocks = ceil_div(order, kHeight);

  const auto multiply_block_row = [&](int64_t item, int64_t first, Line<C> x) {
    const Matrix<T> rows = matrix_of<T>(problem.A, problem.batch, item).row_block(first, kHeight);
    const int64_t begin = is_upper(problem.part) ? first + rows.rows : 0;
    const int64_t count = is_upper(problem.part) ? order - begin : first;
    C sums[kHeight];
    std::fill_n(sums, rows.rows, C(0));
    if (count > 0) multiply(rows.column_block(begin, count), x.slice(begin, count), sums);
    add_triangle_product(rows.column_block(first, kHeight), problem.part, x.slice(first, kHeight), sums);
    write_rows<T>(problem, item, first, kHeight, sums);
  };

  run_items(problem.batch.count, blocks, order * order / 2, [&](int64_t begin, int64_t end) {
    const Scratch<C> x(order);  // a copy, as `out` may be x
    for (int64_t item = begin; item < end; ++item) {
      widen(vector_of<T>(problem.x, problem.batch, item), x.data());
      run_tasks(blocks, kHeight * order / 2, [&](int64_t first_task, int64_t end_task) {
        for (int64_t task = first_task; task < end_task; ++task) {
          // Long and short rows alternate, which gives each thread an equal share.
          const int64_t block = task % 2 == 0 ? task / 2 : blocks - 1 - task / 2;
          multiply_block_row(item, block * kHeight, {x.data(), order});
        }
      });
    }
  });
}

// Lines that nearly fill a vector overtake the lanes sooner, unless each item's x must first be widened.
template <class T>
bool suits_lanes(const View& A) {
  constexpr int64_t kLongLine = 12;
  const bool has_long_lines =
      std::is_floating_point_v<T> && (A.is_row_major() ? A.cols : A.rows) >= kLongLine;
  return A.rows * A.cols <= (has_long_lines ? kLongLine * kLongLine - 1 : kMaxLaneElements);
}

// One or two rows are too little work for a call each, yet need no interleaving if they fill vectors.
bool suits_stacking(const GemvProblem& problem) {
  constexpr int64_t kShortestOfOne = 4, kShortestOfTwo = 16;
  const View& A = problem.A;
  return problem.batch.rank == 1 && problem.batch.count >= kFewestLaneItems &&
         problem.part == Triangle::Full && A.rows <= 2 &&
         A.cols >= (A.rows == 1 ? kShortestOfOne : kShortestOfTwo) && A.cols <= kLongestSum &&
         A.col_stride == 1 && problem.x.row_stride == 1;
}

// Takes the same row of many items at once. They are few enough to stay in the cache for the next row.
template <class T>
void multiply_stacked(const GemvProblem& problem) {
  using C = Compute<T>;
  constexpr int64_t kItems = 32;
  run_blocks(problem.batch.count, kItems, problem.A.rows * problem.A.cols, [&](int64_t begin, int64_t end) {
    C sums[kItems];
    for (int64_t first = begin; first < end; first += kItems) {
      const auto row = [&](const View& view, int64_t i) {
        return stacked_rows<T>(view, problem.batch, i).row_block(first, kItems);
      };
      for (int64_t i = 0; i < problem.A.rows; ++i) {
        dot_rows(row(problem.A, i), row(problem.x.transposed(), 0), sums);
        write(row(problem.out, i).column(0), C(problem.alpha), sums, C(problem.beta),
              row(problem.y, i).column(0));
      }
    }
  });
}

template <class T>
void gemv(const GemvProblem& problem) {
  using C = Compute<T>;
  const bool full = problem.part == Triangle::Full;
  const int64_t elements = problem.A.rows * problem.A.cols;
  const LaneKernel<C> kernel{problem.part, C(problem.alpha), C(problem.beta)};
  if (problem.batch.count >= kLaneCount<T> && elements <= kMaxLaneSharedElements &&
      problem.batch.is_shared(problem.A.batch_strides)) {
    multiply_shared<T>(problem, kernel);
  } else if (suits_stacking(problem)) {
    multiply_stacked<T>(problem);
  } else if (problem.batch.count >= kFewestLaneItems &&
             (full ? suits_lanes<T>(problem.A) : elements <= kMaxLaneTriangleElements)) {
    multiply_groups<T>(problem.batch, problem.A, problem.x, problem.y, problem.out, kernel);
  } else if (full) {
    multiply_full<T>(problem);
  } else {
    multiply_triangles<T>(problem);
  }
}

}  // namespace
}  // namespace glass::cpu

void glass::gemv_on_cpu(const GemvProblem& problem) {
  cpu::with_element_type(problem.dtype, [&](auto tag) { cpu::gemv<typename decltype(tag)::type>(problem); });
}
