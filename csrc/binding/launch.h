// Asks a problem's family for its plan, and hands that to the backend of the device.
#pragma once

#include <c10/core/Device.h>
#include <c10/util/FunctionRef.h>

#include "binding/dry_run.h"
#include "core/collapse.h"
#include "core/plan.h"

namespace glass::binding {

bool uses_cuda_backend(c10::Device device);

const DeviceLimits& limits_of(c10::Device device);

#ifdef GLASS_WITH_CUDA
// Calls `body` with `device` current, on its current stream.
void with_cuda_context(c10::Device device, c10::function_ref<void(CudaContext&)> body);
#endif

template <class Problem>
void carry_out(const Plan<Problem>& plan, c10::Device device) {
  const DryRun* const dry_run = dry_run_on(device);
#ifdef GLASS_WITH_CUDA
  if (uses_cuda_backend(device)) {
    if (dry_run != nullptr) dry_run->decide(plan.reason, nullptr);
    return with_cuda_context(device, [&](CudaContext& context) {
      for (const Step<Problem>& step : plan.steps) run_on_cuda(step, context);
    });
  }
#endif
  if (dry_run != nullptr) return dry_run->decide(plan.reason, "the CPU backend");
  if constexpr (kHasCpuBackend<Problem>) {
    for (const Step<Problem>& step : plan.steps) run_on_cpu(step);
  }
}

// Solves `problem` over a whole batch, or calls `hand_over` if the plan says so. `views` point into
// `problem`, in the order of the axes' operands.
template <class Problem>
void launch(
    Problem& problem, c10::Device device, const BatchAxes& axes, std::initializer_list<View*> views,
    c10::function_ref<void()> hand_over = [] {}) {
  const DeviceLimits& limits = limits_of(device);
  Plan<Problem> plan;
  const auto plan_piece = [&] {
    if (plan.handed_to == nullptr) plan = select(problem, limits);
  };
  for_each_batch(axes, problem.batch, views, std::ref(plan_piece));
  // A batch that is too large for one launch has a plan for each piece, and is handed over whole if any is.
  if (plan.handed_to != nullptr) {
    if (const DryRun* dry_run = dry_run_on(device)) dry_run->decide(plan.reason, plan.handed_to);
    hand_over();
  } else if (!axes.fits_one_launch()) {
    for_each_batch(axes, problem.batch, views, [&] { carry_out(select(problem, limits), device); });
  } else if (!plan.steps.empty()) {
    carry_out(plan, device);
  }
}

}  // namespace glass::binding
