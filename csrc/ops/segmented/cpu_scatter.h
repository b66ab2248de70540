// Threads the segments of a problem, and brings their values to `out`.
//
// The unit of work is a piece: a tile of one segment's output in one batch item. A Kernel has
//   tiling()                        how an output is cut, into tiles of at most kMaxPieceElements
//   work()                          what a piece costs
//   select(item)                    the batch item of the calls that follow
//   prefetch(segment)               a hint that this segment comes soon
//   compute(segment, tile, values)  the piece's values, row by row; false if the segment is skipped
#pragma once

#include "core/cpu/lines.h"
#include "core/cpu/tasks.h"
#include "ops/segmented/problem.h"

namespace glass::cpu {

inline constexpr int64_t kMaxPieceElements = 2048;

struct Piece {
  int64_t segment;
  Tile tile;
  int64_t position;  // of its first element in the item's `out`
};

template <class Kernel>
class Scatter {
 public:
  using T = typename Kernel::Element;
  using C = Compute<T>;

  Scatter(const SegmentedProblem& problem, const View& out, const Kernel& kernel)
      : problem_(problem),
        out_(out),
        kernel_(kernel),
        tiling_(kernel.tiling()),
        item_pieces_(problem.segments * tiling_.count()),
        result_pieces_(problem.batch.terms * item_pieces_),
        results_(problem.batch.count / problem.batch.terms),
        extent_((problem.out.limit - 1) * problem.out.step + span(out.rows, out.cols)) {}

  void run() const {
    if (!problem_.accumulate) return overwrite();
    if (problem_.out.limit <= 0) return;  // every segment is skipped
    // Private sums must be few beside the work that goes into them, and fit the workspace.
    constexpr int64_t kWorkPerSum = 16, kWorkspaceSums = (16 << 20) / sizeof(double);
    const int64_t work = result_pieces_ * kernel_.work();
    const int64_t slices = std::min(
        {slice_count(results_, work), work / (kWorkPerSum * extent_), kWorkspaceSums / extent_ / results_});
    // Windows can keep every thread busy where a few slices cannot.
    constexpr int64_t kFewestTasks = 8;
    if (slices > 1 && slices * results_ >= kFewestTasks) return add_in_slices(slices);
    add_in_windows();
  }

 private:
  static constexpr double kNoTerms = -0.0;  // adding it changes nothing, not even the sign of a zero

  int64_t span(int64_t rows, int64_t cols) const {
    return (rows - 1) * out_.row_stride + (cols - 1) * out_.col_stride + 1;
  }

  template <class Stored>
  Stored* out_of(int64_t item) const {
    return out_.item<Stored>(problem_.batch, static_cast<uint32_t>(item));
  }

  // Calls visit(kernel, piece, out), where `out` is the piece's item, for the pieces numbered [begin, end)
  // whose segments reach into `window`.
  template <class Stored, class Visit>
  GLASS_INLINE void for_each_piece(int64_t begin, int64_t end, Range<int64_t> window,
                                   const Visit& visit) const {
    constexpr int64_t kSegmentsAhead = 16;
    Kernel kernel = kernel_;
    const IndexList indices = problem_.out.index;
    const int64_t step = problem_.out.step, reach = span(out_.rows, out_.cols);
    const auto is_wanted = [&](int64_t index) {
      return index >= 0 && index * step < window.end && index * step + reach > window.begin;
    };
    for (int64_t item = begin / item_pieces_; item * item_pieces_ < end; ++item) {
      kernel.select(item);
      Stored* const out = out_of<Stored>(item);
      const int64_t first = std::max<int64_t>(begin - item * item_pieces_, 0);
      const int64_t last = std::min(end - item * item_pieces_, item_pieces_);
      for_each_pair(first, last, tiling_.count(), [&](int64_t segment, int64_t part) {
        const int64_t soon = segment + kSegmentsAhead;
        if (soon < problem_.segments && is_wanted(indices[soon])) {
          kernel.prefetch(soon);
          prefetch(out, indices[soon] * step);
        }
        const int64_t index = indices[segment];
        if (!is_wanted(index)) return;
        const Tile tile = tiling_[part];
        const int64_t position = index * step + tile.top * out_.row_stride + tile.left * out_.col_stride;
        visit(kernel, Piece{segment, tile, position}, out);
      });
    }
  }

  void overwrite() const {
    run_tasks(problem_.batch.count * item_pieces_, kernel_.work(), [&](int64_t begin, int64_t end) {
      C values[kMaxPieceElements];
      for_each_piece<T>(begin, end, {0, extent_}, [&](const Kernel& kernel, const Piece& piece, T* item) {
        const Matrix<T> out{item + piece.position, piece.tile.rows, piece.tile.cols, out_.row_stride,
                            out_.col_stride};
        if (!kernel.compute(piece.segment, piece.tile, values))
          std::fill_n(values, out.rows * out.cols, C(0));
        for (int64_t i = 0; i < out.rows; ++i) {
          for (int64_t j = 0; j < out.cols; ++j) store(&out(i, j), values[i * out.cols + j]);
        }
      });
    });
  }

  // Adds the pieces numbered [begin, end), in that order, to `sums`, which stand for `window`'s positions.
  template <class Sum>
  void add_pieces(int64_t begin, int64_t end, Range<int64_t> window, Sum* sums) const {
    C values[kMaxPieceElements];
    const int64_t row_stride = out_.row_stride, col_stride = out_.col_stride;
    for_each_piece<C>(begin, end, window, [&](const Kernel& kernel, const Piece& piece, C*) {
      const Tile& tile = piece.tile;
      int64_t position = piece.position;
      const int64_t past = position + span(tile.rows, tile.cols);
      if (past <= window.begin || position >= window.end || !kernel.compute(piece.segment, tile, values))
        return;
      const bool inside = position >= window.begin && past <= window.end;
      for (int64_t i = 0; i < tile.rows; ++i, position += row_stride) {
        const C* row = values + i * tile.cols;
        if (inside && col_stride == 1) {
          for (int64_t j = 0; j < tile.cols; ++j) sums[position - window.begin + j] += row[j];
        } else {
          for (int64_t j = 0, at = position; j < tile.cols; ++j, at += col_stride) {
            if (at >= window.begin && at < window.end) sums[at - window.begin] += row[j];
          }
        }
      }
    });
  }

  // Long sums are formed apart, in double precision, so that millions of terms lose nothing.
  void sum_pieces(int64_t begin, int64_t end, Range<int64_t> window, double* sums) const {
    std::fill_n(sums, window.end - window.begin, kNoTerms);
    add_pieces(begin, end, window, sums);
  }

  // Leaves alone what no segment reached: a strided `out` has gaps that are not ours.
  void add_sums(int64_t result, Range<int64_t> window, const double* sums) const {
    C* out = out_of<C>(result * problem_.batch.terms) + window.begin;
    for (int64_t i = 0; i < window.end - window.begin; ++i) {
      if (bit_cast<uint64_t>(sums[i]) != bit_cast<uint64_t>(kNoTerms)) out[i] = C(out[i] + sums[i]);
    }
  }

  // For many segments into few outputs: each slice of a result's pieces has sums of its own.
  void add_in_slices(int64_t slices) const {
    const int64_t length = ceil_div(result_pieces_, slices);
    const Scratch<double> sums(results_ * slices * extent_);
    run_tasks(results_ * slices, length * kernel_.work(), [&](int64_t begin, int64_t end) {
      for_each_pair(begin, end, slices, [&](int64_t result, int64_t slice) {
        const int64_t first = result * result_pieces_;
        sum_pieces(first + slice * length, first + std::min((slice + 1) * length, result_pieces_),
                   {0, extent_}, &sums[(result * slices + slice) * extent_]);
      });
    });
    for (int64_t result = 0; result < results_; ++result) {
      add_sums(result, {0, extent_}, add_slices(&sums[result * slices * extent_], slices, extent_));
    }
  }

  // For many outputs: each thread owns a window of `out`, and takes every piece that reaches into it. An
  // element gets its terms in the segments' order wherever the windows end.
  void add_in_windows() const {
    constexpr int64_t kLongSum = 128;
    const bool sums_are_long =
        std::max<int64_t>(problem_.batch.terms, result_pieces_ * tiling_.tile_size() / extent_) >= kLongSum;
    const int64_t work = result_pieces_ * kernel_.work();
    const int64_t threads =
        std::clamp<int64_t>(work / kTaskWork, 1, ceil_div<int64_t>(thread_count(), results_));
    const int64_t size = ceil_div(extent_, threads), windows = ceil_div(extent_, size);
    run_tasks(results_ * windows, work / windows, [&](int64_t begin, int64_t end) {
      const Scratch<double> sums(sums_are_long ? size : 0);
      for_each_pair(begin, end, windows, [&](int64_t result, int64_t index) {
        const Range<int64_t> window{index * size, std::min((index + 1) * size, extent_)};
        const int64_t first = result * result_pieces_, last = first + result_pieces_;
        if (sums_are_long) {
          sum_pieces(first, last, window, sums.data());
          add_sums(result, window, sums.data());
        } else {
          add_pieces(first, last, window, out_of<C>(result * problem_.batch.terms) + window.begin);
        }
      });
    });
  }

  const SegmentedProblem& problem_;
  const View out_;
  const Kernel kernel_;
  const Tiling tiling_;
  const int64_t item_pieces_, result_pieces_, results_;
  const int64_t extent_;  // of one item's `out`, in elements of memory
};

}  // namespace glass::cpu
