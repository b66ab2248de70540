// glass_torch.explain() makes a call on meta tensors, during a dry run. The call takes the path that real
// tensors of those strides would take on the given device, and reports each decision and launch instead of
// computing. So what it reports cannot drift from what runs.
#pragma once

#include <c10/core/Device.h>

#include "core/backend.h"

namespace glass::binding {

struct DryRun {
  DeviceLimits device;
  // `handed_to` is null if launches follow.
  void (*decide)(const char* reason, const char* handed_to);
  void (*launch)(const char* kernel, const char* source, int64_t blocks, int threads, int shared_bytes);
  // Of the generated kernel that is launched next.
  void (*describe)(int threads_per_item, int registers, int spilled_bytes);
};

// Null unless `device` is the meta device, and this thread is in a dry run.
const DryRun* dry_run_on(c10::Device device);

}  // namespace glass::binding
