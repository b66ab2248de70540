// Which kernels run a program, and with how many lanes for each item.
#pragma once

#include "core/backend.h"
#include "fusion/source.h"

namespace glass::fusion {

struct Target {
  DeviceLimits device;
  int warp_size = 1;
  // Tests may ask for a thread for each item with 1, or for at least this many lanes.
  int lanes = 0;
};

// What the compiler says of a kernel.
struct Resources {
  int registers = 0, spilled_bytes = 0;
};

struct Kernel {
  Program program;
  KernelSource source;
  Resources resources;
  const char* reason;
  // The numbers of the tensors that it reads and writes, as in Stage.
  std::vector<int> inputs = {}, outputs = {};
};

struct Selection {
  // Empty if a part of the program is too large for one warp, so that it must run on the operators.
  std::vector<Kernel> kernels;
  int tensors = 0;
};

// `measure` compiles a kernel for the device. Only a thread's kernel has its resources set.
Selection select(const Program& program, const Target& target,
                 const std::function<Resources(const jit::Source&)>& measure);

}  // namespace glass::fusion
