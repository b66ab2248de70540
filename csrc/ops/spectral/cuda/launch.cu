#include <sstream>

#include "jit/kernel.cuh"
#include "ops/spectral/cuda/plan.h"

namespace glass::gpu {
namespace {

// In the order of SpectralTask.
constexpr const char* kTasks[] = {"Eigh", "Svd", "Qr", "Polar"};

jit::Source write_source(const Step<SpectralProblem>& step) {
  const char* task = kTasks[static_cast<int>(step.task)];
  const jit::StoredType type = jit::stored_type(step.dtype);
  const char* form = !step.has_left() ? "NoLeft" : step.left_columns() > step.short_side() ? "Full" : "";
  std::ostringstream name, function;
  name << "glass_spectral_" << task << form << "_" << type.in_name << "_" << step.A.rows << "x" << step.A.cols
       << "_kernel";
  function << "run_spectral<glass::SpectralTask::" << task << ", " << type.in_source << ", " << step.A.rows
           << ", " << step.A.cols << ", " << step.left_columns() << ", " << std::boolalpha << step.has_left()
           << ", " << lanes_per_item(step) << ">";
  return jit::source_of_teams("ops/spectral/cuda/kernel.jit.cuh", name.str(), "SpectralArguments",
                              function.str(), lanes_per_item(step));
}

}  // namespace
}  // namespace glass::gpu

void glass::run_on_cuda(const Step<SpectralProblem>& step, CudaContext& context) {
  static jit::Kernels kernels;
  const gpu::SpectralLaunch plan = gpu::plan_spectral(step, context.device);
  kernels[{static_cast<int>(step.task), size_of(step.dtype), step.A.rows, step.A.cols, step.left.cols}]
      .launch([&step] { return gpu::write_source(step); }, plan.launch, context, &plan.arguments);
}
