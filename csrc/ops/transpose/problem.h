#pragma once

#include "core/plan.h"

namespace glass {

// out = in, bit for bit. `in` is the operand with its strides swapped, and `out` is contiguous.
// No extent is 0.
struct TransposeProblem {
  enum class Kernel : uint8_t {
    Cpu,
    Staged,  // small matrices, whole, through shared memory
    Tiled,   // a block for each tile of a large matrix
    Copy,    // the operand was stored transposed, so nothing need change places
  };

  int element_bytes = 0;  // 1, 2, 4, 8 or 16
  Batch batch;
  View in, out;
};

void run_on_cpu(const TransposeProblem& problem);
void run_on_cuda(const Step<TransposeProblem>& step, CudaContext& context);

}  // namespace glass
