// CUDA source to machine code, by the NVRTC that PyTorch has loaded. It needs no toolkit and no GPU.
#pragma once

#include <exception>
#include <string>
#include <utility>

namespace glass::jit {

// It is no std::runtime_error, so that the binding lets it through to callers that have another way.
class CompileError : public std::exception {
 public:
  explicit CompileError(std::string message) : message_(std::move(message)) {}
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

struct Binary {
  std::string code;  // a cubin, or PTX for a GPU that is newer than NVRTC
  std::string log;   // with each kernel's registers and spills
};

// `source` may include the device library and the *.jit.cuh files, which are embedded in this library.
// `architecture` is 90 for sm_90. The result comes from the disk cache if it can.
Binary compile(const std::string& source, int architecture);

}  // namespace glass::jit
