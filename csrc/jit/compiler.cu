#include <nvrtc.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "jit/cache.h"
#include "jit/compiler.h"
#include "jit/headers.h"

namespace glass::jit {
namespace {

std::string extra_option;

void check(nvrtcResult status) {
  if (status != NVRTC_SUCCESS) throw CompileError(std::string("glass_torch: ") + nvrtcGetErrorString(status));
}

int nvrtc_version() {
  int major = 0, minor = 0;
  check(nvrtcVersion(&major, &minor));
  return 100 * major + minor;
}

// The newest that NVRTC knows and that this GPU can run.
int nearest_architecture(int architecture) {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  check(nvrtcGetSupportedArchs(known.data()));
  const auto newer = std::upper_bound(known.begin(), known.end(), architecture);
  return newer == known.begin() ? architecture : newer[-1];
}

std::string output_of(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, size_t*),
                      nvrtcResult (*get)(nvrtcProgram, char*)) {
  size_t size = 0;
  check(get_size(program, &size));
  std::string output(size, '\0');
  check(get(program, output.data()));
  return output;
}

Binary run_nvrtc(const std::string& source, const std::vector<std::string>& options, bool to_cubin) {
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", kHeaderCount, kHeaderTexts, kHeaderNames));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program, nvrtcDestroyProgram);
  std::vector<const char*> words;
  for (const std::string& option : options) words.push_back(option.c_str());
  const nvrtcResult status = nvrtcCompileProgram(program, static_cast<int>(words.size()), words.data());
  const std::string log = output_of(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str();
  if (status != NVRTC_SUCCESS)
    throw CompileError("glass_torch could not compile a kernel with NVRTC:\n" + log);
  return {to_cubin ? output_of(program, nvrtcGetCUBINSize, nvrtcGetCUBIN)
                   : output_of(program, nvrtcGetPTXSize, nvrtcGetPTX),
          log};
}

}  // namespace

Binary compile(const std::string& source, int architecture) {
  const int target = nearest_architecture(architecture), version = nvrtc_version();
  const bool to_cubin = target == architecture;
  std::vector<std::string> options{"-std=c++17", "-default-device", "-Xptxas=-v",
                                   (to_cubin ? "-arch=sm_" : "-arch=compute_") + std::to_string(target)};
  // NVRTC's own cache, from 12.9 on, would start CUDA and lose the log.
  if (version >= 1209) options.emplace_back("-no-cache");
  if (!extra_option.empty()) options.push_back(extra_option);

  std::string inputs = std::to_string(version) + '\n' + kHeadersDigest + '\n';
  for (const std::string& option : options) inputs += option + '\n';
  const std::string key = digest(inputs + source);
  if (const std::optional<std::string> entry = read_cached(key)) {
    const size_t log_size = entry->find('\0');
    return {entry->substr(log_size + 1), entry->substr(0, log_size)};
  }
  Binary binary = run_nvrtc(source, options, to_cubin);
  write_cached(key, binary.log + '\0' + binary.code);
  return binary;
}

// What glass_torch/_jit.py calls.
#pragma GCC visibility push(default)
extern "C" {

// The log or the error lasts until this thread asks again.
const char* glass_jit_compile(const char* source, int architecture, bool* succeeded) {
  thread_local std::string text;
  try {
    text = compile(source, architecture).log;
    *succeeded = true;
  } catch (const std::exception& error) {
    text = error.what();
    *succeeded = false;
  }
  return text.c_str();
}

// For tests and profiling, before any kernel is compiled.
void glass_jit_set_option(const char* option) { extra_option = option; }

}  // extern "C"
#pragma GCC visibility pop

}  // namespace glass::jit
