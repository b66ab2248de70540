#pragma once

#include "core/backend.h"
#include "core/view.h"

namespace glass {

// out = in, bit for bit. `in` is the operand with its strides swapped, and `out` is contiguous.
struct TransposeProblem {
  int element_bytes = 0;  // 1, 2, 4, 8 or 16
  Batch batch;
  View in, out;
};

void run_on_cpu(const TransposeProblem& problem);
void run_on_cuda(const TransposeProblem& problem, CudaContext& context);

}  // namespace glass
