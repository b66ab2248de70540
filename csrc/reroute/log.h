// Tells Python's logger what became of each call. A message is built only if the logger would show it.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

namespace glass::reroute {

// Python's numbers for the levels.
enum class Level : uint8_t { Debug = 10, Info = 20 };

// It sets `finished` last, because ctypes cannot pass on an exception such as KeyboardInterrupt.
using LogSink = void (*)(int level, const char* message, bool* finished);

// Messages from `least_level` up go to `sink`.
void set_log(LogSink sink, int least_level);

bool logs(Level level);

// Sends "bmm(cpu float32[8, 3, 3], cpu float32[8, 3, 1]): " and the outcome.
void log_call(Level level, const char* function, c10::ArrayRef<const at::Tensor*> operands,
              std::string_view outcome);

}  // namespace glass::reroute
