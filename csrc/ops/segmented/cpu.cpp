#include "core/cpu/product.h"
#include "ops/segmented/cpu_checks.h"
#include "ops/segmented/cpu_scatter.h"
#include "ops/segmented/problem.h"

namespace glass::cpu {
namespace {

// An input, within one batch item.
template <class T>
class Input {
 public:
  explicit Input(const SegmentedView& operand)
      : view_(operand.view), indices_(operand.index), step_(operand.step) {
    if (is_read(operand)) first_ = matrix_at<T>(view_, 0);
  }

  bool is_present() const { return first_.data != nullptr; }

  void select(const Batch& batch, int64_t item) {
    if (is_present()) first_.data = view_.item<T>(batch, static_cast<uint32_t>(item));
  }

  // The segment's matrix. It has null `data` if the operand is absent or empty, or the segment is skipped.
  GLASS_INLINE Matrix<T> operator[](int64_t segment) const {
    const int64_t index = is_present() ? indices_[segment] : -1;
    Matrix<T> matrix = first_;
    matrix.data = index < 0 ? nullptr : matrix.data + index * step_;
    return matrix;
  }

  // The hardware cannot guess where an index points, but follows a long run once it has begun.
  GLASS_INLINE void prefetch(int64_t segment) const {
    constexpr int64_t kLine = kCacheLineBytes / sizeof(T), kMostElements = 16 * kLine;
    if (indices_.data == nullptr || !is_present()) return;
    const int64_t first = indices_[segment] * step_;
    const int64_t last = first + std::min(first_.rows * first_.cols, kMostElements) - 1;
    for (int64_t at = first; at < last; at += kLine) cpu::prefetch(first_.data, at);
    cpu::prefetch(first_.data, last);
  }

 private:
  const View& view_;
  const IndexList indices_;
  const int64_t step_;
  Matrix<T> first_;
};

// Its output is one row.
template <class T>
class GemvKernel {
 public:
  using Element = T;
  using C = Compute<T>;

  explicit GemvKernel(const SegmentedGemvProblem& problem)
      : problem_(problem),
        A_(problem.A),
        x_(problem.x),
        y_(problem.y),
        s_(problem.s),
        s_scale_(problem.s_scale) {}

  Tiling tiling() const {
    const int64_t width = std::min(rows_per_task(matrix_at<T>(problem_.A.view, 0)), kMaxPieceElements);
    return {1, problem_.out.view.rows, 1, width};
  }
  int64_t work() const { return tiling().tile_size() * (problem_.A.view.cols + 1); }

  void select(int64_t item) {
    for (Input<T>* input : {&A_, &x_, &y_, &s_, &s_scale_}) input->select(problem_.batch, item);
  }

  GLASS_INLINE void prefetch(int64_t segment) const {
    A_.prefetch(segment);
    x_.prefetch(segment);
  }

  GLASS_INLINE bool compute(int64_t segment, const Tile& tile, C* values) const {
    const bool has_addend = y_.is_present() || s_.is_present();
    const Matrix<T> A = A_[segment], x = x_[segment];
    if (A.data && x.data) {
      multiply(A.row_block(tile.left, tile.cols), x.column(0), values);
      const C alpha = C(problem_.alpha);
      for (int64_t i = 0; alpha != 1 && i < tile.cols; ++i) values[i] *= alpha;
    } else {
      if (!has_addend) return false;
      std::fill_n(values, tile.cols, C(0));
    }
    const auto add = [&](C scale, const Matrix<T>& vector) {
      for (int64_t i = 0; vector.data && i < tile.cols; ++i)
        values[i] += scale * load(&vector(tile.left + i, 0));
    };
    if (y_.is_present()) add(C(problem_.beta), y_[segment]);
    if (const T* scale = s_scale_[segment].data) add(load(scale), s_[segment]);
    return true;
  }

 private:
  const SegmentedGemvProblem& problem_;
  Input<T> A_, x_, y_, s_, s_scale_;
};

template <class T>
class GerKernel {
 public:
  using Element = T;
  using C = Compute<T>;

  explicit GerKernel(const SegmentedGerProblem& problem) : problem_(problem), x_(problem.x), y_(problem.y) {}

  Tiling tiling() const {
    const View& out = problem_.out.view;
    const int64_t width = std::min(out.cols, kMaxPieceElements);
    return {out.rows, out.cols, kMaxPieceElements / width, width};
  }
  int64_t work() const { return tiling().tile_size(); }

  void select(int64_t item) {
    x_.select(problem_.batch, item);
    y_.select(problem_.batch, item);
  }

  GLASS_INLINE void prefetch(int64_t segment) const {
    x_.prefetch(segment);
    y_.prefetch(segment);
  }

  GLASS_INLINE bool compute(int64_t segment, const Tile& tile, C* values) const {
    const Matrix<T> x = x_[segment], y = y_[segment];
    if (!x.data || !y.data) return false;
    C buffer[kMaxPieceElements];
    const C* row = as_dense(y.column(0).slice(tile.left, tile.cols), buffer);
    for (int64_t i = 0; i < tile.rows; ++i, values += tile.cols) {
      const C scale = C(problem_.alpha) * load(&x(tile.top + i, 0));
      for (int64_t j = 0; j < tile.cols; ++j) values[j] = scale * row[j];
    }
    return true;
  }

 private:
  const SegmentedGerProblem& problem_;
  Input<T> x_, y_;
};

}  // namespace
}  // namespace glass::cpu

void glass::run_on_cpu(const SegmentedGemvProblem& problem) {
  cpu::check_segments(problem, {&problem.A, &problem.x, &problem.y, &problem.s, &problem.s_scale});
  cpu::check_read_is_not_written(problem, problem.x);
  cpu::with_element_type(problem.dtype, [&](auto tag) {
    const cpu::GemvKernel<typename decltype(tag)::type> kernel(problem);
    cpu::Scatter(problem, problem.out.view.transposed(), kernel).run();
  });
}

void glass::run_on_cpu(const SegmentedGerProblem& problem) {
  cpu::check_segments(problem, {&problem.x, &problem.y});
  SegmentedGerProblem by_rows = problem;
  if (!problem.out.view.is_row_major()) {
    std::swap(by_rows.x, by_rows.y);
    by_rows.out.view = problem.out.view.transposed();
  }
  cpu::with_element_type(problem.dtype, [&](auto tag) {
    const cpu::GerKernel<typename decltype(tag)::type> kernel(by_rows);
    cpu::Scatter(by_rows, by_rows.out.view, kernel).run();
  });
}
