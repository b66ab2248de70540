#include "core/cpu/product.h"
#include "segmented/cpu_checks.h"
#include "segmented/cpu_scatter.h"
#include "segmented/problem.h"

namespace glass::cpu {
namespace {

// An input, within one batch item.
template <class T>
class Input {
 public:
  explicit Input(const SegmentedView& operand) : operand_(operand), is_read_(is_read(operand)) {}

  void select(const Batch& batch, int64_t item) {
    if (is_read_) first_ = matrix_of<T>(operand_.view, batch, item);
  }

  // The segment's matrix. It has null `data` if the operand is absent or empty, or the segment is skipped.
  GLASS_INLINE Matrix<T> operator[](int64_t segment) const {
    const int64_t index = is_read_ ? operand_.index[segment] : -1;
    Matrix<T> matrix = first_;
    matrix.data = index < 0 ? nullptr : matrix.data + index * operand_.step;
    return matrix;
  }

  // The hardware cannot guess where an index points, but follows a long run once it has begun.
  GLASS_INLINE void prefetch(int64_t segment) const {
    constexpr int64_t kLine = kCacheLineBytes / sizeof(T), kMostElements = 16 * kLine;
    if (operand_.index.data == nullptr) return;
    const T* data = (*this)[segment].data;
    if (data == nullptr) return;
    const int64_t last = std::min(first_.rows * first_.cols, kMostElements) - 1;
    for (int64_t at = 0; at < last; at += kLine) __builtin_prefetch(data + at);
    __builtin_prefetch(data + last);
  }

 private:
  const SegmentedView& operand_;
  const bool is_read_;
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

  int64_t height() const { return 1; }
  int64_t width() const {
    return std::min(
        {problem_.out.view.rows, rows_per_task(matrix_at<T>(problem_.A.view, 0)), kMaxPieceElements});
  }
  int64_t work() const { return width() * (problem_.A.view.cols + 1); }

  void select(int64_t item) {
    for (Input<T>* input : {&A_, &x_, &y_, &s_, &s_scale_}) input->select(problem_.batch, item);
  }

  GLASS_INLINE void prefetch(int64_t segment) const {
    A_.prefetch(segment);
    x_.prefetch(segment);
  }

  bool compute(const Piece& piece, C* values) const {
    const Matrix<T> A = A_[piece.segment], x = x_[piece.segment];
    const Matrix<T> y = y_[piece.segment], s = s_[piece.segment], s_scale = s_scale_[piece.segment];
    if (A.data && x.data) {
      multiply(A.row_block(piece.left, piece.cols), x.column(0), values);
      const C alpha = C(problem_.alpha);
      for (int64_t i = 0; alpha != 1 && i < piece.cols; ++i) values[i] *= alpha;
    } else {
      if (!y.data && !s.data) return false;
      std::fill_n(values, piece.cols, C(0));
    }
    const auto add = [&](C scale, const Matrix<T>& vector) {
      for (int64_t i = 0; i < piece.cols; ++i) values[i] += scale * load(&vector(piece.left + i, 0));
    };
    if (y.data) add(C(problem_.beta), y);
    if (s.data && s_scale.data) add(load(s_scale.data), s);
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

  int64_t height() const { return std::min(problem_.out.view.rows, kMaxPieceElements / width()); }
  int64_t width() const { return std::min(problem_.out.view.cols, kMaxPieceElements); }
  int64_t work() const { return height() * width(); }

  void select(int64_t item) {
    x_.select(problem_.batch, item);
    y_.select(problem_.batch, item);
  }

  GLASS_INLINE void prefetch(int64_t segment) const {
    x_.prefetch(segment);
    y_.prefetch(segment);
  }

  bool compute(const Piece& piece, C* values) const {
    const Matrix<T> x = x_[piece.segment], y = y_[piece.segment];
    if (!x.data || !y.data) return false;
    C buffer[kMaxPieceElements];
    const C* row = as_dense(y.column(0).slice(piece.left, piece.cols), buffer);
    for (int64_t i = 0; i < piece.rows; ++i, values += piece.cols) {
      const C scale = C(problem_.alpha) * load(&x(piece.top + i, 0));
      for (int64_t j = 0; j < piece.cols; ++j) values[j] = scale * row[j];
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
