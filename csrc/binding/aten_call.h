// Marks the calls that our operators make to ATen.
#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

#include <utility>

namespace glass::binding {

// While one lives, this thread's calls to ATen run as they are written: autocast does not cast them, and they
// are not rerouted back to our operators.
class AtenCall {
 public:
  AtenCall() = default;
  AtenCall(const AtenCall&) = delete;
  AtenCall& operator=(const AtenCall&) = delete;
  ~AtenCall() { active_ = was_active_; }

  static bool is_active() { return active_; }

 private:
  static inline thread_local bool active_ = false;

  c10::impl::ExcludeDispatchKeyGuard no_autocast_{c10::autocast_dispatch_keyset};
  bool was_active_ = std::exchange(active_, true);
};

}  // namespace glass::binding
