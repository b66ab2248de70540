#include "binding/launch.h"

#ifdef GLASS_WITH_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <vector>
#endif

namespace glass::binding {

#ifdef GLASS_WITH_CUDA

namespace {

// The caching allocator reuses a block only on the stream that it was taken for, so a workspace may be freed
// while its kernels are still queued. During graph capture it comes from the graph's own pool.
class TorchCudaContext final : public CudaContext {
 public:
  explicit TorchCudaContext(c10::DeviceIndex index)
      : CudaContext(c10::cuda::getCurrentCUDAStream(index).stream(), cuda_device_limits(index)) {}

  void* workspace(size_t bytes) override {
    return blocks_.emplace_back(c10::cuda::CUDACachingAllocator::get()->allocate(bytes)).get();
  }

 private:
  std::vector<c10::DataPtr> blocks_;
};

const DeviceLimits& limits_of(c10::Device device) {
  const c10::cuda::CUDAGuard guard(device);
  return cuda_device_limits(device.index());
}

}  // namespace

bool uses_cuda_backend(c10::Device device) { return device.is_cuda(); }

int shared_bytes_per_block(c10::Device device) { return limits_of(device).shared_bytes_per_block; }

int cuda_architecture(c10::Device device) { return limits_of(device).architecture; }

void with_cuda_context(c10::Device device, c10::function_ref<void(CudaContext&)> body) {
  const c10::cuda::CUDAGuard guard(device);
  TorchCudaContext context(device.index());
  body(context);
}

#else

bool uses_cuda_backend(c10::Device /*device*/) { return false; }

int shared_bytes_per_block(c10::Device /*device*/) { return 0; }

int cuda_architecture(c10::Device /*device*/) { return 0; }

#endif

}  // namespace glass::binding
