// What the binding lends to the backends. Backends report faults by throwing standard exceptions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

struct CUstream_st;

namespace glass {

// Runs body(begin, end) over [0, count) on PyTorch's intra-op threads, in pieces of at least `grain`.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body);
int thread_count();

// What plans may know of a GPU. For the CPU it is all zeros.
struct DeviceLimits {
  int multiprocessors = 0;
  int shared_bytes_per_block = 0;  // the opt-in maximum
  int architecture = 0;            // that our code for this device was compiled for: 90 for sm_90
  int compute_capability = 0;      // the device's own, which may be later
  bool compiles_ptx = false;       // the build has no machine code for it, so the driver makes that

  bool is_cuda() const { return architecture > 0; }
  // Other GPUs have these instructions too, but run them no faster than plain arithmetic.
  bool has_fast_float64_mma() const {
    return architecture >= 80 &&
           (compute_capability == 80 || compute_capability == 90 || compute_capability == 100);
  }
};

struct LaunchSize {
  int64_t blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
};

// The mangled names of all the kernels in this build.
std::vector<const char*>& kernel_names();
inline const char* add_kernel_name(const char* name) { return kernel_names().emplace_back(name); }

// Cached after the first call. `device` must be current. Throws if the build has no code for it.
const DeviceLimits& cuda_device_limits(int device);

// One operator call's use of the current GPU.
class CudaContext {
 public:
  CudaContext(CUstream_st* current_stream, const DeviceLimits& limits)
      : stream(current_stream), device(limits) {}
  CudaContext(const CudaContext&) = delete;
  CudaContext& operator=(const CudaContext&) = delete;

  // Uninitialised memory, valid for all work queued on `stream` while this context lives.
  virtual void* workspace(size_t bytes) = 0;

  CUstream_st* const stream;
  const DeviceLimits& device;
  // Whether a kernel may be set up while the one before it ends: programmatic dependent launch.
  bool starts_early = false;
  // If set, this is called in place of each launch. `source` is null unless it is compiled at run time.
  std::function<void(const char* kernel, const char* source, const LaunchSize& size)> dry_run;

 protected:
  ~CudaContext() = default;
};

}  // namespace glass
