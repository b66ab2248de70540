#include "binding/launch.h"

#ifdef GLASS_WITH_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/env.h>

#include <atomic>
#include <vector>

#include "binding/warnings.h"
#endif

namespace glass::binding {

#ifdef GLASS_WITH_CUDA

namespace {

void warn_of_compiling_ptx(const DeviceLimits& device) {
  static std::atomic<bool> has_warned = false;
  if (has_warned.exchange(true)) return;
  const int capability = device.compute_capability;
  warn_now(c10::str(
      "glass_torch was not built for this GPU (sm_", capability,
      "), so the driver must compile its kernels. Until the driver has cached them, the first call of "
      "an operator may take a minute. To avoid that, build glass_torch again with "
      "TORCH_CUDA_ARCH_LIST=",
      capability / 10, ".", capability % 10));
}

// The caching allocator reuses a block only on the stream that it was taken for, so a workspace may be freed
// while its kernels are still queued. During graph capture it comes from the graph's own pool.
class TorchCudaContext final : public CudaContext {
 public:
  explicit TorchCudaContext(c10::DeviceIndex index)
      : CudaContext(c10::cuda::getCurrentCUDAStream(index).stream(), cuda_device_limits(index)) {
    static const bool is_allowed = c10::utils::check_env("GLASS_DEPENDENT_LAUNCH").value_or(true);
    starts_early = is_allowed && device.architecture >= 90;
    if (device.compiles_ptx) warn_of_compiling_ptx(device);
  }

  void* workspace(size_t bytes) override {
    return blocks_.emplace_back(c10::cuda::CUDACachingAllocator::get()->allocate(bytes)).get();
  }

 private:
  std::vector<c10::DataPtr> blocks_;
};

class DryCudaContext final : public CudaContext {
 public:
  explicit DryCudaContext(const DryRun& run) : CudaContext(nullptr, run.device) {
    dry_run = [&run](const char* kernel, const char* source, const LaunchSize& size) {
      run.launch(kernel, source, size.blocks, size.threads, size.shared_bytes);
    };
  }

  // Any address that is not null will do.
  void* workspace(size_t /*bytes*/) override { return this; }
};

}  // namespace

bool uses_cuda_backend(c10::Device device) {
  const DryRun* const dry_run = dry_run_on(device);
  return dry_run != nullptr ? dry_run->device.is_cuda() : device.is_cuda();
}

void with_cuda_context(c10::Device device, c10::function_ref<void(CudaContext&)> body) {
  if (const DryRun* dry_run = dry_run_on(device)) {
    DryCudaContext context(*dry_run);
    return body(context);
  }
  const c10::cuda::CUDAGuard guard(device);
  TorchCudaContext context(device.index());
  body(context);
}

#else

bool uses_cuda_backend(c10::Device /*device*/) { return false; }

#endif

const DeviceLimits& limits_of([[maybe_unused]] c10::Device device) {
#ifdef GLASS_WITH_CUDA
  if (const DryRun* dry_run = dry_run_on(device)) return dry_run->device;
  if (device.is_cuda()) {
    const c10::cuda::CUDAGuard guard(device);
    return cuda_device_limits(device.index());
  }
#endif
  static constexpr DeviceLimits kCpu;
  return kCpu;
}

}  // namespace glass::binding
