#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "core/gpu/launch_size.h"

namespace glass::gpu {

inline void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

__device__ __forceinline__ char* shared_memory() {
  extern __shared__ __align__(kPackBytes) char bytes[];
  return bytes;
}

// Programmatic dependent launch. Every kernel starts with this. From sm_90 on a kernel is set up while the
// one before it ends, which saves about a microsecond, and must not touch global memory until this returns.
__device__ __forceinline__ void sync_dependent_launch() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

template <class... Parameters>
void launch(void (*kernel)(Parameters...), const LaunchSize& size, CudaContext& context,
            const Parameters&... arguments) {
  constexpr int kSharedBytesWithoutOptIn = 48 * 1024;
  if (size.blocks > INT32_MAX) throw std::length_error("the problem needs more than 2^31 thread blocks");
  if (size.shared_bytes > kSharedBytesWithoutOptIn) {
    // Always the same value, so that host threads launching different sizes cannot lower each other's limit.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               context.device.shared_bytes_per_block));
  }
  cudaLaunchAttribute starts_early{};
  starts_early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  starts_early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{dim3(static_cast<unsigned>(size.blocks)),
                                  dim3(size.threads),
                                  static_cast<size_t>(size.shared_bytes),
                                  context.stream,
                                  &starts_early,
                                  context.device.architecture >= 90 ? 1u : 0u};
  const void* addresses[] = {&arguments...};
  cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(kernel), const_cast<void**>(addresses));
  check(cudaGetLastError());
}

inline void copy_bytes(void* target, const void* source, size_t count, CudaContext& context) {
  check(cudaMemcpyAsync(target, source, count, cudaMemcpyDeviceToDevice, context.stream));
}

inline void fill_bytes(void* memory, int byte, size_t count, CudaContext& context) {
  check(cudaMemsetAsync(memory, byte, count, context.stream));
}

}  // namespace glass::gpu
