// The rules sit at BackendSelect, the last dispatch key before a device's kernel, which these operators do
// not otherwise use. So no device's kernel is replaced, and a declined call goes on, unboxed, to whichever
// kernel is registered at that moment, be it ATen's or another library's.
#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "reroute/install.h"

#include <ATen/ops/_linalg_det.h>
#include <ATen/ops/_linalg_eigh.h>
#include <ATen/ops/_linalg_slogdet.h>
#include <ATen/ops/_linalg_solve_ex.h>
#include <ATen/ops/_linalg_svd.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/baddbmm.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/cholesky_inverse.h>
#include <ATen/ops/cholesky_solve.h>
#include <ATen/ops/linalg_cholesky_ex.h>
#include <ATen/ops/linalg_inv_ex.h>
#include <ATen/ops/linalg_lu_factor_ex.h>
#include <ATen/ops/linalg_lu_solve.h>
#include <ATen/ops/linalg_qr.h>
#include <ATen/ops/linalg_solve_triangular.h>
#include <ATen/ops/matmul_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/mv.h>
#include <torch/library.h>

#include "reroute/candidate.h"
#include "reroute/rules.h"

namespace glass::reroute {
namespace {

using at::Tensor;
using Key = c10::DispatchKey;

constexpr c10::DispatchKeySet kBelow(c10::DispatchKeySet::FULL_AFTER, Key::BackendSelect);

// The kernels have no state, so another thread may be calling an operator while they are registered.
template <class Op, auto kRule, class Schema = typename Op::schema>
struct Intercepted;

template <class Op, auto kRule, class Result, class... Arguments>
struct Intercepted<Op, kRule, Result(Arguments...)> {
  static Result kernel(c10::DispatchKeySet keys, Arguments... arguments) {
    if (std::optional<Result> result = kRule(arguments...)) return *std::move(result);
    return Op::redispatch(keys & kBelow, arguments...);
  }
};

template <class Op, auto kRule>
void intercept(torch::Library& aten) {
  using Kernel = Intercepted<Op, kRule>;
  aten.impl(Op::name, torch::dispatch(Key::BackendSelect, TORCH_FN(Kernel::kernel)));
}

// An out= form is another operator, and is never rerouted: Inductor calls these with its own buffers.
template <class Op>
Tensor& log_and_pass_on(c10::DispatchKeySet keys, const Tensor& A, const Tensor& B, Tensor& out) {
  const Candidate call(Op::name + std::string_view("aten::").size(), {&A, &B});
  if (call.has_plain_operands()) call.require(false, "it has out=");
  return Op::redispatch(keys & kBelow, A, B, out);
}

Tensor matmul(const Tensor& A, const Tensor& B) {
  if (std::optional<Tensor> result = rules::matmul(A, B)) return *std::move(result);
  return at::compositeimplicitautograd::matmul(A, B);
}

// matmul has become other operators before it would reach BackendSelect, so its composite kernel is replaced.
// A kernel at an Autograd key would instead hide the decomposition that torch.compile and export trace.
void replace_matmul(torch::Library& aten) {
  struct Silent final : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  } silent;
  // The dispatcher warns of any replacement.
  const c10::WarningUtils::WarningHandlerGuard guard(&silent);
  aten.impl("matmul", torch::dispatch(Key::CompositeImplicitAutograd, TORCH_FN(matmul)));
}

torch::Library* register_rules() {
  namespace ops = at::_ops;
  auto* aten = new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  intercept<ops::mv, rules::mv>(*aten);
  intercept<ops::mm, rules::mm>(*aten);
  intercept<ops::bmm, rules::bmm>(*aten);
  intercept<ops::addmm, rules::addmm>(*aten);
  intercept<ops::baddbmm, rules::baddbmm>(*aten);
  intercept<ops::linalg_solve_triangular, rules::solve_triangular>(*aten);
  intercept<ops::cholesky_solve, rules::cholesky_solve>(*aten);
  intercept<ops::linalg_cholesky_ex, rules::cholesky_ex>(*aten);
  intercept<ops::cholesky_inverse, rules::cholesky_inverse>(*aten);
  intercept<ops::linalg_lu_factor_ex, rules::lu_factor_ex>(*aten);
  intercept<ops::linalg_lu_solve, rules::lu_solve>(*aten);
  intercept<ops::linalg_inv_ex, rules::inv_ex>(*aten);
  intercept<ops::_linalg_solve_ex, rules::solve_ex>(*aten);
  intercept<ops::_linalg_det, rules::det>(*aten);
  intercept<ops::_linalg_slogdet, rules::slogdet>(*aten);
  intercept<ops::_linalg_eigh, rules::eigh>(*aten);
  intercept<ops::_linalg_svd, rules::svd>(*aten);
  intercept<ops::linalg_qr, rules::qr>(*aten);
  aten->impl("mm.out", torch::dispatch(Key::BackendSelect, TORCH_FN(log_and_pass_on<ops::mm_out>)));
  aten->impl("bmm.out", torch::dispatch(Key::BackendSelect, TORCH_FN(log_and_pass_on<ops::bmm_out>)));
  replace_matmul(*aten);
  return aten;
}

}  // namespace

// The library is never destroyed, which would take its kernels from under threads that are still running.
void install() { [[maybe_unused]] static const torch::Library* aten = register_rules(); }

}  // namespace glass::reroute
