#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>
#include <typeinfo>

#include "core/gpu/launch_size.h"
#include "glass/detail/gemv.cuh"
#include "glass/detail/widening.cuh"

namespace glass::gpu {

inline void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

// Calls `body` with a tag of the element type.
template <class Body>
void with_type(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::Float32:
      return body(Tag<float>{});
    case DType::Float64:
      return body(Tag<double>{});
    case DType::Float16:
      return body(Tag<Half>{});
    case DType::BFloat16:
      return body(Tag<BFloat16>{});
  }
}

// The same for kernels that widen as they stage. One instance of those serves both 16-bit types.
template <class Body>
void with_stored_type(DType dtype, Body&& body) {
  if (dtype == DType::Float64) return body(Tag<double>{});
  return dtype == DType::Float32 ? body(Tag<float>{}) : body(Tag<widening::Bits>{});
}

template <class... Parameters>
struct NamedKernel {
  void (*function)(Parameters...);
  const char* name;
};

template <class... Parameters>
NamedKernel(void (*)(Parameters...), const char*) -> NamedKernel<Parameters...>;

template <auto kFunction>
struct KernelTag {};

template <auto kFunction>
inline const char* const kKernelName = add_kernel_name(typeid(KernelTag<kFunction>).name());

// A kernel can only be launched under its name, which also puts it on the list that kernel_names() returns.
template <auto kFunction>
auto named() {
  return NamedKernel{kFunction, kKernelName<kFunction>};
}

inline void launch_function(const void* function, const LaunchSize& size, CudaContext& context,
                            const void** arguments) {
  constexpr int kSharedBytesWithoutOptIn = 48 * 1024;
  if (size.blocks > INT32_MAX) throw std::length_error("the problem needs more than 2^31 thread blocks");
  if (size.shared_bytes > kSharedBytesWithoutOptIn) {
    // Always the same value, so that host threads launching different sizes cannot lower each other's limit.
    check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize,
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
                                  context.starts_early ? 1u : 0u};
  cudaLaunchKernelExC(&config, function, const_cast<void**>(arguments));
  check(cudaGetLastError());
}

template <class... Parameters>
void launch(NamedKernel<Parameters...> kernel, const LaunchSize& size, CudaContext& context,
            const Parameters&... arguments) {
  if (context.dry_run != nullptr) return context.dry_run(kernel.name, nullptr, size);
  const void* addresses[] = {&arguments...};
  launch_function(reinterpret_cast<const void*>(kernel.function), size, context, addresses);
}

inline void copy_bytes(void* target, const void* source, size_t count, CudaContext& context) {
  if (context.dry_run != nullptr) return context.dry_run("cudaMemcpyAsync", nullptr, {});
  check(cudaMemcpyAsync(target, source, count, cudaMemcpyDeviceToDevice, context.stream));
}

inline void fill_bytes(void* memory, int byte, size_t count, CudaContext& context) {
  if (context.dry_run != nullptr) return context.dry_run("cudaMemsetAsync", nullptr, {});
  check(cudaMemsetAsync(memory, byte, count, context.stream));
}

}  // namespace glass::gpu
