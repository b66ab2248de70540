// A program's kernels for one kind of device.
#pragma once

#include "jit/kernel.cuh"
#include "ops/fused/fused.h"

namespace glass::binding {

fusion::Target target_for(const DeviceLimits& device);
// For tests: see fusion::Target. `host_warp_size` must be that of the compiled source's warp.
void force_fusion_target(int lanes, int host_warp_size);

class Compiled {
 public:
  Compiled(const fusion::Program& program, const fusion::Target& target);

  Tensors run(at::TensorList operands, const OpenSizes& sizes) const;

 private:
  struct Loaded;

  void compile_kernels(const DeviceLimits& device);
  void run_kernel(size_t index, const OpenSizes& sizes, c10::Device device, Tensors& tensors) const;
  void launch(size_t index, const void* arguments, int64_t blocks, bool is_tiny, c10::Device device) const;

  const fusion::Program& program_;
  fusion::Selection selection_;
  std::vector<std::shared_ptr<Loaded>> loaded_;
  // For each tensor, the last kernel that needs it.
  std::vector<size_t> last_users_;
  // Why there are no kernels, if so.
  std::string failure_;
};

}  // namespace glass::binding
