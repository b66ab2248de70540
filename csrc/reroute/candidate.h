// The checks that every rerouted call must pass.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include "reroute/policy.h"

namespace glass::reroute {

// False for a tensor that is sparse, fake, wrapped, named or lazily negated, or on another kind of device.
bool is_dense(const at::Tensor& tensor);

// One call of PyTorch's, on its way to a decision. Each check returns whether the call is still a candidate,
// and logs why not. A call that PyTorch would refuse must fail one of them, so that PyTorch raises the error.
class Candidate {
 public:
  // Whether a refusal is the last word on the call. If not, the calls that PyTorch makes of it are logged.
  enum class Refusal : uint8_t { Final, Provisional };

  Candidate(const char* function, std::initializer_list<const at::Tensor*> operands,
            Refusal refusal = Refusal::Final)
      : function_(function), operands_(operands), refusal_(refusal) {}

  // Whether rerouting is on, and the operands are dense, real and not empty, with one dtype and device. Their
  // sizes may be read only after this.
  bool has_plain_operands() const;

  bool require(bool condition, const char* otherwise) const;

  // The last check: if the table allows the shape, the call counts as rerouted.
  bool accept(const Shape& shape) const;

 private:
  bool logs_refusal() const;
  void log_refusal(const std::string& reason) const;

  const char* function_;
  c10::SmallVector<const at::Tensor*, 3> operands_;
  Refusal refusal_;
};

}  // namespace glass::reroute
