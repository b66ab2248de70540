// When the gradients of both vectors come from one kernel.
#pragma once

#include "core/gpu/launch_size.h"
#include "ger/problem.h"

namespace glass::routing {

// One pass over `G`, which is dense, saves a quarter of the memory traffic of the forward and backward passes
// together. But smaller matrices would give each warp too little to do, and 16-bit ones too much.
inline bool fuses_ger_gradients(const View& G, int element_bytes) {
  constexpr int64_t kFewestRows = 16;
  const int64_t row_bytes = G.cols * element_bytes;
  return element_bytes >= 4 && G.rows >= kFewestRows && row_bytes / gpu::kPackBytes >= kFewestGradientPacks &&
         (reinterpret_cast<intptr_t>(G.data) | row_bytes) % gpu::kPackBytes == 0;
}

}  // namespace glass::routing
