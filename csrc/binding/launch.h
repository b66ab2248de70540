// Hands a problem to the backend of its device.
#pragma once

#include <c10/core/Device.h>
#include <c10/util/FunctionRef.h>

#include "core/backend.h"
#include "core/collapse.h"

namespace glass::binding {

bool uses_cuda_backend(c10::Device device);

// For a device for which uses_cuda_backend holds.
int shared_bytes_per_block(c10::Device device);
int cuda_architecture(c10::Device device);

#ifdef GLASS_WITH_CUDA
// Calls `body` with `device` current, on its current stream.
void with_cuda_context(c10::Device device, c10::function_ref<void(CudaContext&)> body);
#endif

template <class Problem>
void launch(const Problem& problem, [[maybe_unused]] c10::Device device) {
#ifdef GLASS_WITH_CUDA
  if (uses_cuda_backend(device)) {
    return with_cuda_context(device, [&](CudaContext& context) { run_on_cuda(problem, context); });
  }
#endif
  run_on_cpu(problem);
}

// Launches `problem` over a whole batch. `views` point into `problem`, in the order of the axes' operands.
template <class Problem>
void launch(Problem& problem, c10::Device device, const BatchAxes& axes, std::initializer_list<View*> views) {
  for_each_batch(axes, problem.batch, views, [&problem, device] { launch(problem, device); });
}

// The same for a problem that only CUDA has a kernel for, on a device for which uses_cuda_backend holds.
template <class Problem>
void launch_on_cuda([[maybe_unused]] Problem& problem, [[maybe_unused]] c10::Device device,
                    [[maybe_unused]] const BatchAxes& axes,
                    [[maybe_unused]] std::initializer_list<View*> views) {
#ifdef GLASS_WITH_CUDA
  with_cuda_context(device, [&](CudaContext& context) {
    for_each_batch(axes, problem.batch, views, [&] { run_on_cuda(problem, context); });
  });
#endif
}

}  // namespace glass::binding
