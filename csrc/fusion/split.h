// Cuts a program into two that run one after the other.
#pragma once

#include "fusion/graph.h"

namespace glass::fusion {

// A program's tensors are numbered: first its inputs, then its outputs, and then what passes between stages.
struct Stage {
  Program program;
  std::vector<int> inputs = {}, outputs = {};
};

struct Stages {
  Stage first, second;
  int tensors = 0;
};

// The first stage computes once what is the same for every item. Empty if that would save little.
std::optional<Stages> hoist_shared_work(const Program& program);

// Cuts in the middle third of the operations, where the fewest elements pass. Empty if there is only one.
std::optional<Stages> halve(const Program& program);

}  // namespace glass::fusion
