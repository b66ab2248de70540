// Writes a program as the source of one kernel.
#pragma once

#include "fusion/buffers.h"
#include "jit/source.h"

namespace glass::fusion {

struct Schedule {
  int warp_size;
  int lanes;          // for each item
  bool in_registers;  // which takes one lane

  int items() const { return warp_size / lanes; }
};

struct KernelSource {
  // One of the kernel's tensors. For an output that is summed, it has each block's partial sums.
  struct Parameter {
    bool is_output;
    int index;
    TileLayout layout;
  };

  Schedule schedule;
  jit::Source source = {};
  std::vector<Parameter> parameters = {};
  MemoryUse memory = {};
  int statements = 0;
};

// `program` has its sequences stored, and has no composite primitives.
KernelSource write_kernel(const Program& program, const Schedule& schedule);

}  // namespace glass::fusion
