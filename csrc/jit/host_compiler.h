// C++ source to machine code in this process, by the machine's own compiler.
#pragma once

#include "jit/compiler.h"
#include "jit/source.h"

namespace glass::jit {

// Returns the source's function, from the disk cache if it can, and never unloads it. The compiler is $CXX or
// else c++, and is also given $CXXFLAGS. Throws CompileError.
void* load_on_host(const Source& source);

}  // namespace glass::jit
