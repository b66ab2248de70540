// The few lines that instantiate a kernel's template.
#pragma once

#include <sstream>
#include <string>

#include "core/view.h"

namespace glass::jit {

struct Source {
  std::string name;  // of the `extern "C"` kernel that `code` defines
  std::string code;
};

// One kernel serves both 16-bit types.
struct StoredType {
  const char *in_source, *in_name;
};

inline StoredType stored_type(DType dtype) {
  if (size_of(dtype) == 2) return {"widening::Bits", "16bit"};
  return dtype == DType::Float32 ? StoredType{"float", "float32"} : StoredType{"double", "float64"};
}

// A kernel that passes its one parameter to `function`, which `header` declares. A team has `lanes` threads.
inline Source source_of_teams(const char* header, const std::string& name, const char* parameter_type,
                              const std::string& function, int lanes) {
  std::ostringstream code;
  code << "#include <" << header << ">\n"
       << "using namespace glass::gpu;\n"
       << "extern \"C\" __global__ void __launch_bounds__(kMostTeamThreads, least_blocks(" << lanes << "))\n"
       << name << "(const __grid_constant__ " << parameter_type << " arguments) {\n"
       << "  " << function << "(arguments);\n"
       << "}\n";
  return {name, code.str()};
}

}  // namespace glass::jit
