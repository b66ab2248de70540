#include "jit/headers.h"

namespace glass::jit {

#include "embedded_headers.inc"

}  // namespace glass::jit
