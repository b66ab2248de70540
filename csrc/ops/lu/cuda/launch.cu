#include <sstream>

#include "jit/kernel.cuh"
#include "ops/lu/cuda/plan.h"

namespace glass::gpu {
namespace {

// In the order of LuTask.
constexpr const char* kTasks[] = {"Factor",        "Solve",           "Invert",         "Adjugate",
                                  "SolveFactored", "SolveTransposed", "InvertCholesky", "Sandwich"};

jit::Source write_source(const Step<LuProblem>& step) {
  const char* task = kTasks[static_cast<int>(step.task)];
  const jit::StoredType type = jit::stored_type(step.dtype);
  const bool by_rows = step.kernel == LuProblem::Kernel::ByTilesOfRows;
  const int lanes = lanes_per_item(step.A.rows, step.kernel);
  std::ostringstream name, function;
  name << "glass_lu_" << task << (by_rows ? "ByRows_" : "_") << type.in_name << "_order" << step.A.rows
       << "_kernel";
  function << "run_lu<glass::LuTask::" << task << ", " << type.in_source << ", " << step.A.rows << ", "
           << lanes << ", " << std::boolalpha << by_rows << ">";
  return jit::source_of_teams("ops/lu/cuda/kernel.jit.cuh", name.str(), "LuArguments", function.str(), lanes);
}

}  // namespace
}  // namespace glass::gpu

void glass::run_on_cuda(const Step<LuProblem>& step, CudaContext& context) {
  static jit::Kernels kernels;
  const gpu::LuLaunch plan = gpu::plan_lu(step, context.device);
  kernels[{static_cast<int>(step.task), size_of(step.dtype), step.A.rows, static_cast<int>(step.kernel)}]
      .launch([&step] { return gpu::write_source(step); }, plan.launch, context, &plan.arguments);
}
