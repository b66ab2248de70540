#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "reroute/candidate.h"

#include "binding/launch.h"
#include "binding/matrices.h"
#include "reroute/log.h"
#include "reroute/scope.h"

namespace glass::reroute {
namespace {

using at::Tensor;
using Key = c10::DispatchKey;

const char* find_obstacle(const Tensor& operand, const Tensor& first) {
  if (!is_dense(operand))
    return "an operand is sparse, nested, fake or otherwise not a plain CPU or CUDA tensor";
  if (operand.numel() == 0) return "an operand is empty";
  if (operand.scalar_type() != first.scalar_type()) return "the operands' dtypes differ";
  if (operand.device() != first.device()) return "the operands are on different devices";
  if (!binding::to_dtype(operand.scalar_type())) return "glass has no kernels for this dtype";
  if (operand.is_cuda() && !binding::uses_cuda_backend(operand.device()))
    return "glass_torch was built without CUDA";
  return nullptr;
}

}  // namespace

bool is_dense(const Tensor& tensor) {
  constexpr c10::DispatchKeySet kOrdinary{Key::AutogradCPU,    Key::AutogradCUDA, Key::CPU,
                                          Key::CUDA,           Key::AutocastCPU,  Key::AutocastCUDA,
                                          Key::ADInplaceOrView};
  return tensor.defined() && (tensor.key_set() | kOrdinary) == kOrdinary;
}

bool Candidate::has_plain_operands() const {
  if (!is_on()) return false;
  for (const Tensor* operand : operands_) {
    if (const char* obstacle = find_obstacle(*operand, *operands_.front())) return require(false, obstacle);
  }
  return true;
}

bool Candidate::require(bool condition, const char* otherwise) const {
  if (!condition && logs_refusal()) log_refusal(otherwise);
  return condition;
}

bool Candidate::accept(const Shape& shape) const {
  const Tensor& first = *operands_.front();
  const int64_t least = least_items(shape, *binding::to_dtype(first.scalar_type()), first.is_cuda());
  if (shape.items < least) {
    if (logs_refusal()) log_refusal(describe_shortfall(shape, least));
    return false;
  }
  if (logs(Level::Info)) log_call(Level::Info, function_, operands_, "rerouted");
  keep_on_for_next_derivative();
  return true;
}

bool Candidate::logs_refusal() const { return refusal_ == Refusal::Final && logs(Level::Debug); }

void Candidate::log_refusal(const std::string& reason) const {
  log_call(Level::Debug, function_, operands_, "left to PyTorch: " + reason);
}

}  // namespace glass::reroute
