#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "binding/failures.h"

#include <algorithm>

namespace glass::binding {
namespace {

std::string describe_item(c10::IntArrayRef batch, int64_t item) {
  if (batch.empty()) return "A";
  if (batch.size() == 1) return c10::str("batch item ", item, " of A");
  c10::DimVector index(batch.size());
  for (size_t dim = batch.size(); dim-- > 0; item /= batch[dim]) index[dim] = item % batch[dim];
  return c10::str("batch item ", c10::IntArrayRef(index), " of A");
}

}  // namespace

std::optional<Failure> first_failure(const Tensor& info) {
  // The usual case brings one value back from the GPU, not the whole of `info`.
  if (info.is_meta() || info.numel() == 0 || (!info.is_cpu() && !info.any().item<bool>())) return {};
  const Tensor on_host = info.cpu();
  const int32_t *first = on_host.const_data_ptr<int32_t>(), *end = first + on_host.numel();
  const int32_t* failed = std::find_if(first, end, [](int32_t value) { return value != 0; });
  if (failed == end) return {};
  return Failure{describe_item(info.sizes(), failed - first), *failed};
}

}  // namespace glass::binding
