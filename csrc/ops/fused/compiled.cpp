#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/fused/compiled.h"

#include <ATen/ops/empty.h>

#include <atomic>
#include <cstring>
#include <future>
#include <thread>

#include "binding/launch.h"
#include "binding/warnings.h"
#include "fusion/copies.h"
#include "jit/host_compiler.h"

namespace glass::binding {
namespace {

using HostKernel = void (*)(const void* arguments, int64_t block, int64_t blocks, char* scratch);

std::atomic<int> forced_lanes = 0, forced_host_warp_size = 1;

void warn_of_running_unfused(const std::string& why) {
  static std::atomic<bool> has_warned = false;
  if (has_warned.exchange(true) && !c10::WarningUtils::get_warnAlways()) return;
  warn_now("glass_torch is running a fused function one operator at a time, which is slower, because " + why);
}

// The CPU's kernels have no code for 16-bit types.
fusion::Program without_16_bits(fusion::Program program) {
  for (auto* operands : {&program.inputs, &program.outputs}) {
    for (fusion::Operand& operand : *operands) {
      if (fusion::size_of(operand.stored) == 2) operand.stored = program.computed_in;
    }
  }
  return program;
}

fusion::Resources measure([[maybe_unused]] const jit::Source& source,
                          [[maybe_unused]] const DeviceLimits& device) {
  fusion::Resources resources;
#ifdef GLASS_WITH_CUDA
  if (!device.is_cuda()) return resources;
  const std::string log = jit::compile(source.code, device.compute_capability).log;
  const auto number_before = [&](const char* words) {
    const size_t end = log.find(words);
    return end == std::string::npos ? 0 : std::stoi(log.substr(log.rfind(' ', end - 1)));
  };
  resources = {number_before(" registers"), number_before(" bytes spill stores")};
#endif
  return resources;
}

// Each block takes many groups, so that it loads shared operands and writes partial sums once. Their number
// does not depend on the CPU's threads, and so neither do the sums.
int64_t count_blocks(const fusion::Kernel& kernel, int64_t batch, const DeviceLimits& device) {
  constexpr int64_t kMostOnCpu = 256, kRegistersOfScheduler = 16384, kSchedulers = 4;
  const int64_t groups = ceil_div<int64_t>(batch, kernel.source.schedule.items());
  if (!device.is_cuda()) return std::min(groups, kMostOnCpu);
  const int64_t registers =
      round_up(std::max(kernel.resources.registers, 1), 8) * int64_t{kernel.source.schedule.warp_size};
  const int64_t by_memory =
      fusion::resident_warps(kernel.source.memory.shared_bytes, device.shared_bytes_per_block + 1024);
  return std::min(
      groups, device.multiprocessors * std::min(by_memory, kRegistersOfScheduler / registers * kSchedulers));
}

std::optional<fusion::device::GlobalTensor> describe(const Tensor& tensor, int batch_axis, int steps_axis,
                                                     const fusion::TileLayout& tile) {
  fusion::Window item;
  for (int dim = 0; dim < tensor.dim(); ++dim) {
    if (dim == batch_axis || dim == steps_axis) continue;
    item.shape.push_back(tensor.size(dim));
    item.strides.push_back(tensor.stride(dim));
  }
  const auto stride = [&](int axis) { return axis < 0 ? 0 : tensor.stride(axis); };
  return fusion::plan_copy(const_cast<void*>(tensor.const_data_ptr()), item, stride(batch_axis),
                           stride(steps_axis), tile);
}

// A sum has the blocks in the place of the batch, and then any steps.
fusion::Operand as_partial_sums(const fusion::Operand& output, fusion::Stored computed_in) {
  return {output.value, computed_in, 0, output.steps_axis < 0 ? -1 : 1};
}

}  // namespace

struct Compiled::Loaded {
#ifdef GLASS_WITH_CUDA
  jit::Kernel on_cuda;
#endif
  HostKernel on_host = nullptr;
};

fusion::Target target_for(const DeviceLimits& device) {
  return {device, device.is_cuda() ? 32 : forced_host_warp_size.load(), forced_lanes};
}

void force_fusion_target(int lanes, int host_warp_size) {
  forced_lanes = lanes;
  forced_host_warp_size = host_warp_size;
}

Compiled::Compiled(const fusion::Program& program, const fusion::Target& target) : program_(program) {
  try {
    selection_ = fusion::select(target.device.is_cuda() ? program : without_16_bits(program), target,
                                [&](const jit::Source& source) { return measure(source, target.device); });
    last_users_.resize(selection_.tensors);
    for (const fusion::Kernel& kernel : selection_.kernels) {
      for (const auto* tensors : {&kernel.inputs, &kernel.outputs}) {
        for (const int tensor : *tensors) last_users_[tensor] = loaded_.size();
      }
      loaded_.push_back(std::make_shared<Loaded>());
    }
    compile_kernels(target.device);
    if (selection_.kernels.empty())
      failure_ = "one step of it needs more shared memory or more tensors than a kernel can have";
  } catch (const jit::CompileError& error) {
    failure_ = error.what();
  }
}

// On as many threads as there are cores, because one long function may have dozens.
void Compiled::compile_kernels(const DeviceLimits& device) {
  std::atomic<size_t> next = 0;
  const auto compile_some = [&] {
    for (size_t index = next++; index < loaded_.size(); index = next++) {
      fusion::Kernel& kernel = selection_.kernels[index];
      if (!device.is_cuda()) {
        loaded_[index]->on_host = reinterpret_cast<HostKernel>(jit::load_on_host(kernel.source.source));
      } else if (kernel.resources.registers == 0) {
        kernel.resources = measure(kernel.source.source, device);
      }
    }
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<size_t>(loaded_.size(), std::thread::hardware_concurrency()))
    helpers.push_back(std::async(std::launch::async, compile_some));
  compile_some();
  for (std::future<void>& helper : helpers) helper.get();
}

Tensors Compiled::run(at::TensorList operands, const OpenSizes& sizes) const {
  const c10::Device device = operands[0].device();
  if (program_.outputs.empty()) return {};
  if (!failure_.empty()) {
    if (const DryRun* dry_run = dry_run_on(device)) {
      dry_run->decide(failure_.c_str(), kOtherOperators);
    } else {
      warn_of_running_unfused(failure_);
    }
    return run_unfused(program_, operands, sizes);
  }
  Tensors tensors(operands.begin(), operands.end());
  tensors.resize(selection_.tensors);
  const size_t first_temporary = operands.size() + program_.outputs.size();
  for (size_t kernel = 0; kernel < loaded_.size(); ++kernel) {
    run_kernel(kernel, sizes, device, tensors);
    for (size_t i = first_temporary; i < tensors.size(); ++i) {
      if (last_users_[i] == kernel) tensors[i] = Tensor();
    }
  }
  Tensors results;
  for (const fusion::Operand& output : program_.outputs)
    results.push_back(tensors[operands.size() + results.size()].to(dtype_of(output.stored)));
  return results;
}

void Compiled::run_kernel(size_t index, const OpenSizes& whole, c10::Device device, Tensors& tensors) const {
  const fusion::Kernel& kernel = selection_.kernels[index];
  const fusion::Program& program = kernel.program;
  OpenSizes sizes = whole, of_sums = whole;
  if (!program.has_batch()) sizes.batch = 1;
  const int64_t batch = sizes.batch.expect_int(), blocks = count_blocks(kernel, batch, limits_of(device));
  of_sums.batch = blocks;

  const auto layout_of = [&](const fusion::Operand& output) {
    return output.has_batch() ? output : as_partial_sums(output, program.computed_in);
  };
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    const fusion::Operand &output = program.outputs[i], layout = layout_of(output);
    const Tensor& tensor = tensors[kernel.outputs[i]] =
        at::empty_symint((output.has_batch() ? sizes : of_sums).shape_of(layout),
                         at::TensorOptions(device).dtype(dtype_of(layout.stored)));
    if (!output.has_batch() && output.steps_axis >= 0) tensor.zero_();
  }

  // These have the layout of device::Arguments.
  const auto& parameters = kernel.source.parameters;
  std::vector<char> arguments(sizeof(fusion::device::Sizes) +
                              std::max<size_t>(parameters.size(), 1) * sizeof(fusion::device::GlobalTensor));
  fusion::device::Sizes open{batch, {}};
  const fusion::Shape steps = sizes.known_steps();
  std::copy(steps.begin(), steps.end(), open.steps);
  std::memcpy(arguments.data(), &open, sizeof(open));
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto& [is_output, position, tile] = parameters[i];
    const fusion::Operand layout =
        is_output ? layout_of(program.outputs[position]) : program.inputs[position];
    Tensor& tensor = tensors[(is_output ? kernel.outputs : kernel.inputs)[position]];
    if (tensor.scalar_type() != dtype_of(layout.stored)) tensor = tensor.to(dtype_of(layout.stored));
    auto described = describe(tensor, layout.batch_axis, layout.steps_axis, tile);
    if (!described)
      described = describe(tensor = tensor.contiguous(), layout.batch_axis, layout.steps_axis, tile);
    std::memcpy(arguments.data() + sizeof(open) + i * sizeof(*described), &described.value(),
                sizeof(*described));
  }
  constexpr int64_t kLeastParallelSteps = 256;
  const bool is_tiny = batch * std::max<int64_t>(steps[0], 1) < kLeastParallelSteps;
  if (blocks > 0) launch(index, arguments.data(), blocks, is_tiny, device);

  for (size_t i = 0; i < program.outputs.size(); ++i) {
    const fusion::Operand& output = program.outputs[i];
    if (output.has_batch()) continue;
    Tensor& sums = tensors[kernel.outputs[i]];
    sums = blocks == 1 ? sums.squeeze_(0) : sums.sum(0);
    if (output.steps_axis > 0) sums = sums.movedim(0, output.steps_axis).clone(at::MemoryFormat::Contiguous);
  }
}

void Compiled::launch(size_t index, const void* arguments, int64_t blocks, bool is_tiny,
                      c10::Device device) const {
  const fusion::Kernel& kernel = selection_.kernels[index];
  const jit::Source& source = kernel.source.source;
  const int64_t bytes = kernel.source.memory.shared_bytes;
  const DryRun* const dry_run = dry_run_on(device);
  if (dry_run != nullptr) {
    dry_run->decide(kernel.reason, nullptr);
    dry_run->describe(kernel.source.schedule.lanes, kernel.resources.registers,
                      kernel.resources.spilled_bytes);
  }
#ifdef GLASS_WITH_CUDA
  if (uses_cuda_backend(device)) {
    const LaunchSize size{blocks, kernel.source.schedule.warp_size, static_cast<int>(bytes)};
    return with_cuda_context(device, [&](CudaContext& context) {
      // The grid fills the GPU once, so a block that finds no room beside an earlier kernel makes a second
      // wave. On an H100, starting early made the Kalman example 40% slower.
      context.starts_early = false;
      loaded_[index]->on_cuda.launch([&] { return source; }, size, context, arguments);
    });
  }
#endif
  if (dry_run != nullptr) return dry_run->launch(source.name.c_str(), source.code.c_str(), 0, 0, 0);
  parallel_for(blocks, is_tiny ? blocks : 1, [&](int64_t begin, int64_t end) {
    std::vector<std::max_align_t> scratch(bytes / sizeof(std::max_align_t) + 1);
    for (int64_t block = begin; block < end; ++block)
      loaded_[index]->on_host(arguments, block, blocks, reinterpret_cast<char*>(scratch.data()));
  });
}

}  // namespace glass::binding
