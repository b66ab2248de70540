#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/segmented/samples.h"

#include <ATen/ops/arange.h>

#include "ops/segmented/segments.h"

namespace glass::binding {

SampleJoiner::SampleJoiner(Samples& samples) : samples_(samples) {
  for (size_t i = 0; i < samples.call.shapes.size(); ++i) {
    if (!samples.mapped[i] || !samples.call.declaration->tensors[i].is_index_list) continue;
    const Tensor& lists = samples.call.arguments[i].toTensor();
    segments_ = lists.sym_size(-1);
    index_options_ = lists.options().dtype(at::kLong);
  }
}

void SampleJoiner::input(const char* name, int64_t dim, const char* list, int64_t span) {
  if (!samples_.call.has(name)) return;
  const bool is_mapped = samples_.is_mapped(name);
  join_list(list, is_mapped, samples_.call.shape(name).end()[dim], span);
  if (is_mapped) separate(name, dim);
}

void SampleJoiner::separate(const char* name, int64_t dim) {
  if (!samples_.call.has(name)) return;
  Tensor operand = samples_.call.tensor(name);
  if (!samples_.is_mapped(name)) {
    SymDimVector shape(operand.sym_sizes());
    shape.insert(shape.begin(), samples_.count);
    operand = operand.expand_symint(shape);
  }
  samples_[name] = operand.movedim(0, dim - 1).flatten(dim - 1, dim);
}

SymInt SampleJoiner::output(int64_t dim, const char* list, int64_t span) {
  const SymInt& extent = samples_.result_shape.end()[dim];
  join_list(list, /*moves_on=*/true, extent, span);
  return samples_.count * extent;
}

void SampleJoiner::join_list(const char* name, bool moves_on, const SymInt& extent, int64_t span) {
  const SymInt& count = samples_.count;
  // A missing list counts the joined segments just as it counted one sample's.
  if (!samples_.call.has(name) && moves_on && TORCH_STATICALLY_KNOWN_TRUE(extent.sym_eq(segments_))) return;
  if (span > 1 && !TORCH_STATICALLY_KNOWN_TRUE(segments_.sym_eq(0))) check_span(name, span, extent);

  Tensor list = samples_.call.has(name) ? samples_.call.tensor(name) : at::arange(segments_, index_options_);
  if (moves_on) {
    list = list.to(at::kLong);
    const Tensor starts = at::arange(count, index_options_).mul(extent).unsqueeze(1);
    // An index that is out of range, or -1, must stay so, and not reach into another sample.
    const Tensor inside = list.add(starts).where(list.le(extent - span), list.add(count * extent));
    list = inside.where(list.ge(0), list);
  }
  samples_[name] = list.expand_symint({count, segments_}).flatten();
}

}  // namespace glass::binding
