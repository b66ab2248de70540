// What the rules have in common.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/accumulate.h>

#include <atomic>

#include "binding/checks.h"
#include "jit/compiler.h"
#include "reroute/candidate.h"

namespace glass::reroute::rules {

using at::Tensor;
using binding::kMatrix;

inline constexpr const char* kInvalid = "the operands' shapes do not match";

// One of our operators. Calling it through the dispatcher is what shows it in the profiler.
template <class Result, class... Parameters>
class Ours {
 public:
  explicit Ours(const char* name)
      : handle_(c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Result(Parameters...)>()) {}

  // Autocast has already treated the call as PyTorch's operator asks.
  Result operator()(Parameters... arguments) const {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    return handle_.call(arguments...);
  }

 private:
  c10::TypedOperatorHandle<Result(Parameters...)> handle_;
};

inline c10::IntArrayRef batch_of(const Tensor& matrices) {
  return matrices.sizes().slice(0, matrices.dim() - kMatrix);
}

// Empty unless both are batches of matrices that broadcast.
inline std::optional<c10::DimVector> broadcast_batch(const Tensor& A, const Tensor& B) {
  if (A.dim() < kMatrix || B.dim() < kMatrix) return {};
  const bool a_has_more = A.dim() > B.dim();
  c10::DimVector batch(batch_of(a_has_more ? A : B));
  const c10::IntArrayRef other = batch_of(a_has_more ? B : A);
  int64_t* common = batch.end() - other.size();
  for (const int64_t size : other) {
    if (size != *common && size != 1 && *common != 1) return {};
    *common = std::max(*common, size);
    ++common;
  }
  return batch;
}

// PyTorch's solves and factorisations refuse 16-bit tensors, which ours take.
inline bool has_factorable_dtype(const Candidate& call, const Tensor& A) {
  return call.has_plain_operands() &&
         call.require(A.element_size() > 2, "PyTorch has no such solver in 16 bits");
}

inline bool has_solver_operands(const Candidate& call, const Tensor& A) {
  return has_factorable_dtype(call, A) &&
         call.require(A.dim() >= kMatrix && A.size(-1) == A.size(-2), kInvalid);
}

inline void warn_once(const jit::CompileError& error) {
  static std::atomic<bool> has_warned = false;
  if (has_warned.exchange(true)) return;
  TORCH_WARN("PyTorch's own kernels are used instead, because ", error.what());
}

// Some kernels are compiled at run time. If that fails, PyTorch still has its own.
template <class Compute>
auto unless_compiling_fails(Compute compute) -> std::optional<decltype(compute())> {
  try {
    return compute();
  } catch (const jit::CompileError& error) {
    warn_once(error);
    return {};
  }
}

}  // namespace glass::reroute::rules
