#include "binding/dry_run.h"

#include <c10/util/Type.h>

#include <exception>
#include <string>

#include "binding/launch.h"

namespace glass {

std::vector<const char*>& kernel_names() {
  static std::vector<const char*> names;
  return names;
}

}  // namespace glass

namespace glass::binding {
namespace {

thread_local const DryRun* current = nullptr;

// The text lasts until this thread asks for another.
const char* kept(std::string text) {
  thread_local std::string last;
  last = std::move(text);
  return last.c_str();
}

}  // namespace

const DryRun* dry_run_on(c10::Device device) { return device.is_meta() ? current : nullptr; }

// What glass_torch/_explain.py calls.
#pragma GCC visibility push(default)
extern "C" {

void glass_set_dry_run(const DryRun* run) { current = run; }

// Returns null, or why this build cannot run on that GPU.
const char* glass_device_limits(int index, DeviceLimits* limits) {
  try {
    *limits = limits_of({c10::kCUDA, static_cast<c10::DeviceIndex>(index)});
    return nullptr;
  } catch (const std::exception& error) {
    return kept(error.what());
  }
}

// Null past the last.
const char* glass_kernel_name(size_t index) {
  return index < kernel_names().size() ? kernel_names()[index] : nullptr;
}

const char* glass_demangle(const char* name) { return kept(c10::demangle(name)); }

}  // extern "C"
#pragma GCC visibility pop

}  // namespace glass::binding
