#include "ops/segmented/cpu_checks.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "core/cpu/tasks.h"

namespace glass::cpu {
namespace {

std::string describe(const SegmentedView& operand, int64_t segment) {
  return std::string(operand.name) + "[" + std::to_string(segment) +
         "] = " + std::to_string(operand.index[segment]);
}

// The first segment that `is_bad`, or `segments` if none is.
template <class Predicate>
int64_t find_segment(int64_t segments, const Predicate& is_bad) {
  int64_t first = segments;
  std::mutex mutex;
  run_tasks(segments, 1, [&](int64_t segment, int64_t end) {
    while (segment < end && !is_bad(segment)) ++segment;
    if (segment == end) return;
    const std::lock_guard lock(mutex);
    first = std::min(first, segment);
  });
  return first;
}

void check_range(const SegmentedProblem& problem, const SegmentedView& operand) {
  if (!is_read(operand) || (operand.index.data == nullptr && problem.segments <= operand.limit)) return;
  const bool may_skip = problem.addressing == Addressing::Rows;
  const int64_t lowest = may_skip ? -1 : 0, limit = operand.limit;
  const int64_t segment = find_segment(problem.segments, [lowest, limit, index = operand.index](int64_t k) {
    return index[k] < lowest || index[k] >= limit;
  });
  if (segment == problem.segments) return;
  const std::string valid = limit > 0 ? "it must be from 0 to " + std::to_string(limit - 1)
                                      : "the operand is too short for any segment";
  throw std::out_of_range(describe(operand, segment) + " is out of range for segment " +
                          std::to_string(segment) + ": " + valid + (may_skip ? " (-1 skips a segment)" : ""));
}

// What one segment covers, counted as its index counts: `runs` runs of `length`, `pitch` apart.
struct Footprint {
  int64_t runs = 1, length = 1, pitch = 0;

  Footprint(const SegmentedProblem& problem, const SegmentedView& operand) {
    if (problem.addressing == Addressing::Rows || operand.step == 0) return;
    const View lines = operand.view.is_row_major() ? operand.view : operand.view.transposed();
    runs = lines.rows;
    length = lines.cols;
    pitch = lines.row_stride / operand.step;
  }

  int64_t span() const { return (runs - 1) * pitch + length; }
};

struct Run {
  int64_t begin, segment;

  bool operator<(const Run& other) const {
    return std::tie(begin, segment) < std::tie(other.begin, other.segment);
  }
};

std::vector<Run> sorted_output_runs(const SegmentedProblem& problem, const Footprint& footprint) {
  std::vector<Run> runs;
  runs.reserve(problem.segments * footprint.runs);
  for (int64_t segment = 0; segment < problem.segments; ++segment) {
    const int64_t index = problem.out.index[segment];
    if (index < 0) continue;
    for (int64_t run = 0; run < footprint.runs; ++run)
      runs.push_back({index + run * footprint.pitch, segment});
  }
  if (!std::is_sorted(runs.begin(), runs.end())) std::sort(runs.begin(), runs.end());
  return runs;
}

bool has_disjoint_outputs(const SegmentedProblem& problem, const Footprint& footprint) {
  const SegmentedView& out = problem.out;
  const int64_t span = footprint.span();
  if (out.index.data == nullptr && span == 1) return true;
  // Outputs in ascending order, the usual case, need no sort.
  const auto overlaps_next = [span, index = out.index](int64_t k) { return index[k] + span > index[k + 1]; };
  if (find_segment(problem.segments - 1, overlaps_next) == problem.segments - 1) return true;

  const std::vector<Run> runs = sorted_output_runs(problem, footprint);
  return runs.end() == std::adjacent_find(runs.begin(), runs.end(), [&](const Run& run, const Run& next) {
           return run.begin + footprint.length > next.begin;
         });
}

// The memory, in elements, that one item of a buffer of vectors spans.
int64_t extent(const SegmentedView& vectors) {
  return (vectors.limit + vectors.view.rows - 2) * vectors.step + 1;
}

int64_t run_length(const SegmentedView& vectors) { return vectors.step == 1 ? vectors.view.rows : 1; }

// Whether each item's x can meet only its own `out`, and in the same way, so that one item speaks for all.
bool items_meet_alike(const Batch& batch, const SegmentedView& x, const SegmentedView& out, int64_t shift) {
  const int64_t* strides = out.view.batch_strides.of;
  if (!std::equal(strides, strides + batch.rank, x.view.batch_strides.of)) return false;
  if (shift == 0 && x.step == out.step && extent(x) <= extent(out)) return true;
  int64_t reach = std::max(shift + extent(x), extent(out)) - std::min<int64_t>(shift, 0);
  for (int dim = 0; dim < batch.rank; ++dim) {
    if (strides[dim] < reach) return false;
    reach += strides[dim] * (batch.sizes[dim].value() - 1);
  }
  return true;
}

}  // namespace

std::optional<Overlap> find_double_write(const SegmentedProblem& problem) {
  const Footprint footprint(problem, problem.out);
  if (has_disjoint_outputs(problem, footprint)) return {};
  std::map<int64_t, int64_t> writer_by_begin;
  for (int64_t segment = 0; segment < problem.segments; ++segment) {
    const int64_t index = problem.out.index[segment];
    for (int64_t run = 0; run < footprint.runs && index >= 0; ++run) {
      const int64_t begin = index + run * footprint.pitch;
      const auto other = writer_by_begin.upper_bound(begin - footprint.length);
      if (other != writer_by_begin.end() && other->first < begin + footprint.length)
        return Overlap{segment, other->second};
      writer_by_begin.emplace(begin, segment);
    }
  }
  return {};
}

std::optional<Overlap> find_overwritten_read(const SegmentedProblem& problem, const SegmentedView& x) {
  const SegmentedView& out = problem.out;
  const Batch& batch = problem.batch;
  // Positions count elements from out's first.
  const auto distance = reinterpret_cast<intptr_t>(x.view.data) - reinterpret_cast<intptr_t>(out.view.data);
  const int64_t shift = distance / size_of(problem.dtype);
  const auto batch_extent = [&](const SegmentedView& operand) {
    return batch.offset(batch.count - 1, operand.view.batch_strides) + extent(operand);
  };
  if (shift >= batch_extent(out) || shift + batch_extent(x) <= 0) return {};

  const uint32_t items = items_meet_alike(batch, x, out, shift) ? 1 : batch.count;
  // Calls visit(run) for the contiguous runs of every segment.
  const auto for_each_run = [&](const SegmentedView& operand, int64_t origin, const auto& visit) {
    const int64_t length = run_length(operand);
    for (uint32_t item = 0; item < items; ++item) {
      const int64_t start = origin + batch.offset(item, operand.view.batch_strides);
      for (int64_t segment = 0; segment < problem.segments; ++segment) {
        for (int64_t i = 0; i < operand.view.rows; i += length) {
          visit(Run{start + (operand.index[segment] + i) * operand.step, segment});
        }
      }
    }
  };

  std::vector<Run> written;
  for_each_run(out, 0, [&](Run run) { written.push_back(run); });
  std::sort(written.begin(), written.end());
  std::optional<Overlap> first;
  for_each_run(x, shift, [&](Run read) {
    const auto run =
        std::lower_bound(written.begin(), written.end(), Run{read.begin - run_length(out) + 1, 0});
    if (run == written.end() || run->begin >= read.begin + run_length(x)) return;
    if (!first || read.segment < first->segment) first = Overlap{read.segment, run->segment};
  });
  return first;
}

void check_segments(const SegmentedProblem& problem, std::initializer_list<const SegmentedView*> inputs) {
  for (const SegmentedView* input : inputs) check_range(problem, *input);
  const SegmentedView& out = problem.out;
  check_range(problem, out);
  const std::optional<Overlap> overlap = problem.accumulate ? std::nullopt : find_double_write(problem);
  if (!overlap) return;
  throw std::invalid_argument("the outputs of segments " + std::to_string(overlap->writer) + " and " +
                              std::to_string(overlap->segment) + " overlap (" +
                              describe(out, overlap->writer) + ", " + describe(out, overlap->segment) +
                              ", length " + std::to_string(Footprint(problem, out).length) +
                              "): make them disjoint, or pass accumulate=True to add them up");
}

void check_read_is_not_written(const SegmentedProblem& problem, const SegmentedView& x) {
  const bool same_type = !problem.accumulate || problem.dtype == compute_dtype(problem.dtype);
  if (!is_read(x) || !same_type || problem.addressing != Addressing::Offsets) return;
  const std::optional<Overlap> overlap = find_overwritten_read(problem, x);
  if (!overlap) return;
  throw std::invalid_argument("x and y share memory, and segment " + std::to_string(overlap->segment) + " (" +
                              describe(x, overlap->segment) + ") reads an element that segment " +
                              std::to_string(overlap->writer) + " (" +
                              describe(problem.out, overlap->writer) +
                              ") writes: put them in separate calls, or pass a copy of x");
}

}  // namespace glass::cpu
