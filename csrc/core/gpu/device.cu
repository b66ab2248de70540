#include <array>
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

std::string missing_code_message(int device) {
  std::string built;
  for (const int architecture : {__CUDA_ARCH_LIST__}) built += " sm_" + std::to_string(architecture / 10);
  const std::string major = std::to_string(attribute(cudaDevAttrComputeCapabilityMajor, device));
  const std::string minor = std::to_string(attribute(cudaDevAttrComputeCapabilityMinor, device));
  return "glass_torch was built for" + built + ", but cuda:" + std::to_string(device) + " is sm_" + major +
         minor + ". Rebuild it with TORCH_CUDA_ARCH_LIST=" + major + "." + minor;
}

DeviceLimits query_limits(int device) {
  cudaFuncAttributes probe{};
  const cudaError_t status = cudaFuncGetAttributes(&probe, architecture_probe);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    cudaGetLastError();  // or PyTorch's next launch would report it as its own
    throw std::runtime_error(missing_code_message(device));
  }
  gpu::check(status);
  return {attribute(cudaDevAttrMultiProcessorCount, device),
          attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device), probe.ptxVersion};
}

}  // namespace

const DeviceLimits& cuda_device_limits(int device) {
  constexpr int kMaxDevices = 128;  // PyTorch's device index is a signed byte
  static std::array<DeviceLimits, kMaxDevices> limits;
  static std::array<std::once_flag, kMaxDevices> queried;
  std::call_once(queried.at(device), [&] { limits[device] = query_limits(device); });
  return limits[device];
}

}  // namespace glass
