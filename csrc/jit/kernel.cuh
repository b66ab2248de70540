// A kernel that is compiled and loaded at its first launch.
#pragma once

#include <array>
#include <exception>
#include <functional>
#include <map>
#include <mutex>

#include "core/backend.h"
#include "jit/source.h"

namespace glass::jit {

class Kernel {
 public:
  // The kernel has one parameter. `write_source` is called only if the current device has no code for it yet.
  // Any thread may call this, and during a stream capture too.
  void launch(const std::function<Source()>& write_source, const LaunchSize& size, CudaContext& context,
              const void* argument);

 private:
  const void* load_on_current_device(const std::function<Source()>& write_source);

  struct Loaded {
    const void* function = nullptr;
    std::exception_ptr failure;  // so that a kernel that does not compile is not tried at every call
  };

  std::mutex mutex_;
  std::map<int, Loaded> by_device_;
};

// A family's kernels, by the numbers that tell their sources apart.
class Kernels {
 public:
  using Key = std::array<int64_t, 5>;

  Kernel& operator[](const Key& key) {
    const std::lock_guard<std::mutex> lock(mutex_);
    return by_key_[key];
  }

 private:
  std::mutex mutex_;
  std::map<Key, Kernel> by_key_;
};

}  // namespace glass::jit
