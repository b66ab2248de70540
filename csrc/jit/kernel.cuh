// A kernel that is compiled and loaded at its first launch.
#pragma once

#include <exception>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "core/backend.h"

namespace glass::jit {

struct Source {
  std::string name;  // of the `extern "C"` kernel that `code` defines
  std::string code;
};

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

}  // namespace glass::jit
