#include "binding/warnings.h"

#include <c10/util/Exception.h>

#include <atomic>

namespace glass::binding {
namespace {

// Returns false if the warning is an error.
using WarningSink = bool (*)(const char* text);

std::atomic<WarningSink> warning_sink = nullptr;

}  // namespace

void warn_now(const std::string& text) {
  if (const WarningSink sink = warning_sink) {
    TORCH_CHECK(sink(text.c_str()), text);
  } else {
    TORCH_WARN(text);
  }
}

// What glass_torch/_warnings.py calls.
extern "C" __attribute__((visibility("default"))) void glass_send_warnings_to(WarningSink sink) {
  warning_sink = sink;
}

}  // namespace glass::binding
