#include <vector>

#include "core/cpu/lanes.h"
#include "core/cpu/lines.h"
#include "core/cpu/prefetch.h"
#include "glass/detail/gemv.cuh"
#include "ops/product/problem.h"

namespace glass::cpu {
namespace {

// With shorter rows than this, a product is faster across the batch than along them.
constexpr int64_t kShortestRow = 8;
constexpr int64_t kMaxLaneElements = 512;  // of A

template <class C>
struct LaneKernel {
  Triangle keep;
  C alpha, beta;

  template <class L>
  void operator()(Matrix<L> A, Matrix<L> B, Matrix<L> addend, Matrix<L> out) const {
    const auto product = [&](int64_t i, int64_t j) {
      return detail::dot<L>(
          int64_t{0}, A.cols, [&](int64_t k) { return A(i, k); }, [&](int64_t k) { return B(k, j); });
    };
    write_lanes(out, keep, alpha, product, beta, addend);
  }
};

// The columns of out = A @ B from `left` on that kVectors vectors span, a tile of sums in registers at a
// time. B and out have contiguous rows. A tile that would cross an edge repeats rows and columns instead.
template <int kCount, int64_t kVectors, class C>
GLASS_INLINE void multiply_panel(const Matrix<C> A, const Matrix<C> B, const Matrix<C> out, int64_t left,
                                 Prefetcher& prefetcher) {
  const int64_t last = std::min<int64_t>(left + (kVectors - 1) * kCount, out.cols - kCount);
  const auto column = [&](int64_t v) { return v == kVectors - 1 ? last : left + v * kCount; };
  const auto multiply_tile = [&](int64_t top, auto height) {
    constexpr int kRows = height;
    int64_t rows[kRows];
    for (int r = 0; r < kRows; ++r) rows[r] = std::min(top + r, out.rows - 1);

    prefetcher.advance(ceil_div<int64_t>(kRows * kVectors * kCount * sizeof(C), kCacheLineBytes));
    Vector<C, kCount> sums[kRows][kVectors] = {};
    for (int64_t k = 0; k < A.cols; ++k) {
      for (int v = 0; v < kVectors; ++v) {
        const auto b = load<kCount>(B.data + k * B.row_stride + column(v));
        for (int r = 0; r < kRows; ++r) sums[r][v] += A(rows[r], k) * b;
      }
    }
    for (int r = 0; r < kRows; ++r) {
      for (int v = 0; v < kVectors; ++v)
        store<kCount>(out.data + rows[r] * out.row_stride + column(v), sums[r][v]);
    }
  };
  // Tall tiles read B less often, but need the registers of AVX-512. Short ones finish a panel if they
  // repeat fewer rows.
  constexpr int64_t kTall = 6, kShort = 4;
  const auto suits_tall = [](int64_t rows) { return rows > 2 * kShort || (rows > kShort && rows <= kTall); };
  int64_t top = 0;
  if constexpr (kCount * sizeof(C) == 64) {
    for (; suits_tall(out.rows - top); top += kTall) multiply_tile(top, Constant<kTall>{});
  }
  for (; top < out.rows; top += kShort) multiply_tile(top, Constant<kShort>{});
}

// All columns from `left` on, in panels of kVectors vectors and then one that is narrower.
template <int kCount, int64_t kVectors, class C>
GLASS_INLINE void multiply_panels(const Matrix<C>& A, const Matrix<C>& B, const Matrix<C>& out, int64_t left,
                                  Prefetcher& prefetcher) {
  for (; out.cols - left > (kVectors - 1) * kCount; left += kVectors * kCount) {
    multiply_panel<kCount, kVectors>(A, B, out, left, prefetcher);
  }
  if constexpr (kVectors > 1) multiply_panels<kCount, kVectors - 1>(A, B, out, left, prefetcher);
}

template <class C>
void multiply_dense(const Matrix<C>& A, const Matrix<C>& B, const Matrix<C>& out, Prefetcher& prefetcher) {
  if (out.cols < kNarrowCount<C>) return multiply_panels<1, 1>(A, B, out, 0, prefetcher);
  with_vectors(out.cols * sizeof(C), [&](auto bytes) {
    constexpr int kVectorsInRegisters = bytes == 64 ? 4 : 2;
    multiply_panels<bytes / sizeof(C), kVectorsInRegisters>(A, B, out, 0, prefetcher);
  });
}

// Multiplies one item at a time, with one thread's buffers.
template <class T>
class Multiplier {
 public:
  using C = Compute<T>;

  explicit Multiplier(const ProductProblem& problem)
      : problem_(problem),
        a_(problem.A.rows * problem.A.cols),
        b_(problem.B.rows * problem.B.cols),
        product_(problem.out.rows * problem.out.cols) {}

  // A dense row-major matrix, which `multiply` fills and `write` reads.
  C* product() const { return product_.data(); }

  void multiply(int64_t item) const { multiply(item, dense_product()); }

  void write(int64_t item) const {
    const Matrix<T> addend = matrix_of<T>(problem_.C, problem_.batch, item);
    const Matrix<T> out = matrix_of<T>(problem_.out, problem_.batch, item);
    const C alpha = C(problem_.alpha), beta = C(problem_.beta);
    if (problem_.keep == Triangle::Full && out.is_dense() && addend.is_dense()) {
      cpu::write(out.flattened().row(0), alpha, product(), beta, addend.flattened().row(0));
    } else {
      cpu::write(out, {{&alpha, out.rows, 0}, product(), out.cols, beta, addend, problem_.keep});
    }
  }

  void multiply_and_write(int64_t item) const {
    if constexpr (std::is_same_v<T, C>) {
      if (problem_.alpha == 1 && !problem_.C.data && problem_.keep == Triangle::Full &&
          problem_.out.col_stride == 1) {
        return multiply(item, matrix_of<T>(problem_.out, problem_.batch, item));
      }
    }
    multiply(item);
    write(item);
  }

 private:
  Matrix<C> dense_product() const {
    return {product(), problem_.out.rows, problem_.out.cols, problem_.out.cols};
  }

  void multiply(int64_t item, const Matrix<C>& out) const {
    const Matrix<T> A = matrix_of<T>(problem_.A, problem_.batch, item);
    const Matrix<T> B = matrix_of<T>(problem_.B, problem_.batch, item);
    Prefetcher prefetcher(Tag<T>{}, problem_.batch, item + 1, problem_.A, problem_.B, problem_.out);
    if constexpr (std::is_same_v<T, C>) {
      multiply_dense(A, with_dense_rows(B, b_.data()), out, prefetcher);
    } else {
      multiply_dense(widen(A, a_.data()), widen(B, b_.data()), out, prefetcher);
    }
  }

  const ProductProblem& problem_;
  Scratch<C> a_, b_, product_;
};

int64_t item_work(const ProductProblem& problem) {
  return problem.A.rows * problem.A.cols + (problem.A.rows + problem.B.rows) * problem.B.cols;
}

// sums = the products of items [begin, end), added in double precision. That is no gain for float64, so long
// runs are also halved, and rounding errors grow with the logarithm of their length.
template <class T>
void sum_by_halves(const Multiplier<T>& multiplier, int64_t begin, int64_t end, int64_t size, double* sums) {
  constexpr int64_t kLongestRun = 64;
  if (end - begin <= kLongestRun) {
    std::fill_n(sums, size, 0.0);
    for (int64_t item = begin; item < end; ++item) {
      multiplier.multiply(item);
      for (int64_t k = 0; k < size; ++k) sums[k] += multiplier.product()[k];
    }
    return;
  }
  const int64_t middle = begin + round_up((end - begin) / 2, kLongestRun);
  const Scratch<double> rest(size);
  sum_by_halves(multiplier, begin, middle, size, sums);
  sum_by_halves(multiplier, middle, end, size, rest.data());
  for (int64_t k = 0; k < size; ++k) sums[k] += rest[k];
}

// A task is a slice of a result's terms.
template <class T>
void sum_products(const ProductProblem& problem) {
  const int64_t terms = problem.batch.terms, results = problem.batch.count / terms;
  const int64_t size = problem.out.rows * problem.out.cols;
  const int64_t length = ceil_div(terms, slice_count(results, terms * item_work(problem)));
  const int64_t slices = ceil_div(terms, length);
  std::vector<double> partial_sums(slices > 1 ? results * slices * size : 0);

  const auto write = [&](const Multiplier<T>& multiplier, int64_t result, const double* sums) {
    std::copy_n(sums, size, multiplier.product());
    multiplier.write(result * terms);
  };

  run_tasks(results * slices, length * item_work(problem), [&](int64_t begin, int64_t end) {
    const Multiplier<T> multiplier(problem);
    const Scratch<double> sums(size);
    for_each_pair(begin, end, slices, [&](int64_t result, int64_t slice) {
      const int64_t first = result * terms, last = std::min((slice + 1) * length, terms);
      sum_by_halves(multiplier, first + slice * length, first + last, size, sums.data());
      if (slices == 1) return write(multiplier, result, sums.data());
      std::copy_n(sums.data(), size, &partial_sums[(result * slices + slice) * size]);
    });
  });

  if (slices == 1) return;
  const Multiplier<T> multiplier(problem);
  for (int64_t result = 0; result < results; ++result) {
    write(multiplier, result, add_slices(&partial_sums[result * slices * size], slices, size));
  }
}

template <class T>
void matmul(const ProductProblem& problem) {
  using C = Compute<T>;
  if (problem.batch.terms > 1) return sum_products<T>(problem);

  if (problem.batch.count >= kFewestLaneItems && problem.B.cols < kShortestRow &&
      problem.A.rows * problem.A.cols <= kMaxLaneElements) {
    const LaneKernel<C> kernel{problem.keep, C(problem.alpha), C(problem.beta)};
    return multiply_groups<T>(problem.batch, problem.A, problem.B, problem.C, problem.out, kernel);
  }
  run_tasks(problem.batch.count, item_work(problem), [&](int64_t begin, int64_t end) {
    const Multiplier<T> multiplier(problem);
    for (int64_t item = begin; item < end; ++item) multiplier.multiply_and_write(item);
  });
}

}  // namespace
}  // namespace glass::cpu

void glass::matmul_on_cpu(const ProductProblem& problem) {
  cpu::with_element_type(problem.dtype,
                         [&](auto tag) { cpu::matmul<typename decltype(tag)::type>(problem); });
}
