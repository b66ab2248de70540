#include <algorithm>

#include "core/gpu/launch.cuh"
#include "jit/compiler.h"
#include "jit/kernel.cuh"

namespace glass::jit {
namespace {

using gpu::check;

// Loading puts no work on a stream, so it is safe while this or another thread captures a graph.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

// Code that the driver refuses is as good as code that does not compile. Other errors may pass.
void check_loaded(cudaError_t status) {
  constexpr cudaError_t kRefusals[] = {cudaErrorInvalidKernelImage,  cudaErrorNoKernelImageForDevice,
                                       cudaErrorInvalidPtx,          cudaErrorUnsupportedPtxVersion,
                                       cudaErrorJitCompilerNotFound, cudaErrorCallRequiresNewerDriver};
  if (std::count(std::begin(kRefusals), std::end(kRefusals), status) == 0) return check(status);
  cudaGetLastError();
  throw CompileError(std::string("the driver could not load a kernel of glass_torch: ") +
                     cudaGetErrorString(status));
}

// The library is never unloaded, because a captured graph may launch its kernel at any time.
const void* load(const Source& source, int device) {
  const Binary binary = compile(source.code, cuda_device_limits(device).compute_capability);

  const RelaxedCapture relaxed;
  cudaLibrary_t library = nullptr;
  cudaKernel_t kernel = nullptr;
  cudaFuncAttributes attributes{};
  check_loaded(cudaLibraryLoadData(&library, binary.code.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  check_loaded(cudaLibraryGetKernel(&kernel, library, source.name.c_str()));
  // This brings the code onto the device now, rather than in the first launch.
  check_loaded(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(kernel)));
  return kernel;
}

}  // namespace

const void* Kernel::load_on_current_device(const std::function<Source()>& write_source) {
  int device = 0;
  check(cudaGetDevice(&device));
  const std::lock_guard<std::mutex> lock(mutex_);
  auto& [function, failure] = by_device_[device];
  if (failure) std::rethrow_exception(failure);
  try {
    if (function == nullptr) function = load(write_source(), device);
  } catch (const CompileError&) {
    failure = std::current_exception();
    throw;
  }
  return function;
}

void Kernel::launch(const std::function<Source()>& write_source, const LaunchSize& size, CudaContext& context,
                    const void* argument) {
  if (context.dry_run != nullptr) {
    const Source source = write_source();
    return context.dry_run(source.name.c_str(), source.code.c_str(), size);
  }
  gpu::launch_function(load_on_current_device(write_source), size, context, &argument);
}

}  // namespace glass::jit
