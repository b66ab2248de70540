#include <array>
#include <atomic>
#include <mutex>
#include <stdexcept>
#include <string>

#include "core/gpu/launch.cuh"

namespace glass {
namespace {

// Never launched: its attributes tell whether, and as what, this build runs on the current device.
__global__ void architecture_probe() {}

int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  gpu::check(cudaDeviceGetAttribute(&value, which, device));
  return value;
}

// Why this build cannot run on the device, given the error of a query about one of its kernels.
std::string describe_failure(cudaError_t status, int device, int compute_capability) {
  const std::string major = std::to_string(compute_capability / 10),
                    minor = std::to_string(compute_capability % 10);
  const std::string gpu = "cuda:" + std::to_string(device) + " is sm_" + major + minor;
  const std::string rebuild = " it with TORCH_CUDA_ARCH_LIST=" + major + "." + minor;
  if (status == cudaErrorUnsupportedPtxVersion) {
    return gpu + ", for which glass_torch holds only PTX from CUDA " + std::to_string(CUDART_VERSION / 1000) +
           "." + std::to_string(CUDART_VERSION % 1000 / 10) + ". The driver is too old to compile that. " +
           "Update the driver, or rebuild" + rebuild;
  }
  std::string built;
  for (const int architecture : {__CUDA_ARCH_LIST__}) built += " sm_" + std::to_string(architecture / 10);
  return "glass_torch was built for" + built + ", but " + gpu + ". Rebuild" + rebuild;
}

DeviceLimits query_limits(int device) {
  const int compute_capability = 10 * attribute(cudaDevAttrComputeCapabilityMajor, device) +
                                 attribute(cudaDevAttrComputeCapabilityMinor, device);
  cudaFuncAttributes probe{};
  const cudaError_t status = cudaFuncGetAttributes(&probe, architecture_probe);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction ||
      status == cudaErrorUnsupportedPtxVersion) {
    cudaGetLastError();  // or PyTorch's next launch would report it as its own
    throw std::runtime_error(describe_failure(status, device, compute_capability));
  }
  gpu::check(status);
  return {attribute(cudaDevAttrMultiProcessorCount, device),
          attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device), probe.ptxVersion, compute_capability,
          probe.binaryVersion != probe.ptxVersion};
}

}  // namespace

const DeviceLimits& cuda_device_limits(int device) {
  constexpr int kMaxDevices = 128;  // PyTorch's device index is a signed byte
  static std::array<DeviceLimits, kMaxDevices> limits;
  static std::array<std::atomic<bool>, kMaxDevices> is_known;
  // Not std::call_once, which can deadlock after its function throws.
  if (!is_known.at(device).load(std::memory_order_acquire)) {
    static std::mutex mutex;
    const std::lock_guard<std::mutex> lock(mutex);
    if (!is_known[device]) limits[device] = query_limits(device);
    is_known[device] = true;
  }
  return limits[device];
}

}  // namespace glass
