#include <sstream>

#include "jit/kernel.cuh"
#include "ops/lu/cuda/plan.h"

namespace glass::gpu {
namespace {

// In the order of LuTask.
constexpr const char* kTasks[] = {"Factor",        "Solve",           "Invert",         "Adjugate",
                                  "SolveFactored", "SolveTransposed", "InvertCholesky", "Sandwich"};

// One kernel serves both 16-bit types.
struct StoredType {
  const char *in_source, *in_name;
};
constexpr StoredType kTypes[] = {{"widening::Bits", "16bit"}, {"float", "float32"}, {"double", "float64"}};

jit::Source write_source(const Step<LuProblem>& step, const StoredType& type) {
  const char* task = kTasks[static_cast<int>(step.task)];
  const bool by_rows = step.kernel == LuProblem::Kernel::ByTilesOfRows;
  const int64_t order = step.A.rows;
  std::ostringstream name, code;
  name << "glass_lu_" << task << (by_rows ? "ByRows_" : "_") << type.in_name << "_order" << order
       << "_kernel";
  code << "#include <ops/lu/cuda/kernel.jit.cuh>\n"
       << "using namespace glass::gpu;\n"
       << "extern \"C\" __global__ void __launch_bounds__(" << kLuThreads << ", least_blocks("
       << lanes_per_item(order, step.kernel) << "))\n"
       << name.str() << "(const __grid_constant__ LuArguments arguments) {\n"
       << "  run_lu<glass::LuTask::" << task << ", " << type.in_source << ", " << order << ", "
       << lanes_per_item(order, step.kernel) << ", " << std::boolalpha << by_rows << ">(arguments);\n"
       << "}\n";
  return {name.str(), code.str()};
}

}  // namespace
}  // namespace glass::gpu

void glass::run_on_cuda(const Step<LuProblem>& step, CudaContext& context) {
  using namespace gpu;
  static jit::Kernel kernels[std::size(kTasks)][std::size(kTypes)][kMaxLuOrder][2];
  const int type = size_of(step.dtype) / 4;
  const LuLaunch plan = plan_lu(step, context.device);
  kernels[static_cast<int>(step.task)][type][step.A.rows - 1][step.kernel == LuProblem::Kernel::ByTilesOfRows]
      .launch([&step, type] { return write_source(step, kTypes[type]); }, plan.launch, context,
              &plan.arguments);
}
