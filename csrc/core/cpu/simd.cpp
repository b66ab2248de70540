#include "core/cpu/simd.h"

#include <cstdlib>
#include <string_view>

namespace glass::cpu {

#ifdef __x86_64__

namespace {

int find_widest_bytes() {
  // PyTorch's own switch caps ours too, which lets one machine test every width.
  const char* setting = std::getenv("ATEN_CPU_CAPABILITY");
  const std::string_view cap = setting ? setting : "";

  __builtin_cpu_init();
  // F16C is older than AVX2, so it needs no check of its own.
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (!has_avx2 || cap == "default") return kNarrowBytes;
  return has_avx512 && cap != "avx2" ? 64 : 32;
}

bool is_intel() {
  __builtin_cpu_init();
  return __builtin_cpu_is("intel");
}

}  // namespace

const int kWidestBytes = find_widest_bytes();
const bool kPrefetchesStreams = is_intel();

#else

const bool kPrefetchesStreams = false;

#endif

}  // namespace glass::cpu
