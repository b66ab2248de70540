// The CPU backend's overlap checks, for glass_torch.check_segments. The offsets are on the CPU and in range,
// and the buffers, which are not read, may be on any device.
#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <torch/library.h>

#include "binding/checks.h"
#include "binding/in_place.h"
#include "ops/segmented/cpu_checks.h"
#include "ops/segmented/segments.h"

namespace glass::binding {
namespace {

// The segment and the writer, or nothing.
std::vector<int64_t> to_list(const std::optional<cpu::Overlap>& overlap) {
  return overlap ? std::vector<int64_t>{overlap->segment, overlap->writer} : std::vector<int64_t>{};
}

IndexList to_index_list(const Tensor& offsets) {
  TORCH_CHECK(offsets.is_cpu() && offsets.dim() == 1, "the offsets must be a list on the CPU");
  return {offsets.const_data_ptr<int64_t>(), offsets.stride(0), /*is_int64=*/true};
}

std::vector<int64_t> find_double_write(const Tensor& y_offsets, int64_t length) {
  SegmentedProblem problem;
  problem.segments = y_offsets.size(0);
  problem.out = {{nullptr, length, 1, 1, 1, {}}, to_index_list(y_offsets), /*step=*/1};
  return to_list(cpu::find_double_write(problem));
}

std::vector<int64_t> find_overwritten_read(const Tensor& x, const Tensor& y, const Tensor& x_offsets,
                                           const Tensor& y_offsets, int64_t x_length, int64_t y_length) {
  Operands{{"x", x, kVector}, {"y", y, kVector}}.result_shape({});
  TORCH_CHECK(x_offsets.sizes() == y_offsets.sizes(), "the offsets must have one length");
  if (x.is_meta()) return {};
  const Matrices read(x, kVector), written(y, kVector);
  const auto runs = [](const Matrices& buffer, const Tensor& offsets, int64_t length) {
    const Index unnamed;
    SegmentedView view = to_view(Segments::at_offsets(buffer, unnamed, BlockLayout::run(length)));
    view.index = to_index_list(offsets);
    return view;
  };
  SegmentedGemvProblem problem;
  problem.dtype = written.dtype();
  problem.segments = y_offsets.size(0);
  problem.x = runs(read, x_offsets, x_length);
  problem.out = runs(written, y_offsets, y_length);
  std::optional<cpu::Overlap> overlap;
  for_each_batch(BatchAxes({&read, &written}), problem.batch, {&problem.x.view, &problem.out.view}, [&] {
    if (!overlap) overlap = cpu::find_overwritten_read(problem, problem.x);
  });
  return to_list(overlap);
}

void check_in_place_target(const Tensor& y, const Tensor& input, const std::string& name) {
  check_target_is_distinct("y", y);
  check_target_is_apart("y", y, name.c_str(), input);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(glass, library) {
  library.def("_find_double_write", find_double_write);
  library.def("_find_overwritten_read", find_overwritten_read);
  library.def("_check_in_place_target", check_in_place_target);
}

}  // namespace glass::binding
