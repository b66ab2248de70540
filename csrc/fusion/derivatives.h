// The derivatives of a program are programs. They compute again all that they need of it, except the results
// of its loops.
#pragma once

#include "fusion/graph.h"

namespace glass::fusion {

// Some of a program's inputs, or of its outputs.
using Mask = std::vector<bool>;

struct Derivative {
  Program program;
  // For each of its outputs, the input that it is the gradient of, or the output that it is the tangent of.
  std::vector<int> of;
};

// It takes the program's inputs, and then the tangents of those that have one.
Derivative forward_mode(const Program& program, const Mask& has_tangent);

class ReverseMode {
 public:
  ReverseMode(const Program& program, const Mask& wanted);

  // The program, with the values that the backward pass is to be given as further outputs.
  const Program& forward() const { return forward_; }
  // The outputs of `forward` that depend on a wanted input.
  const Mask& differentiable() const { return differentiable_; }
  // It takes the program's inputs, those further outputs, and the cotangents of `forward` that are given.
  // Fewer inputs may be wanted by now.
  Derivative backward(const Mask& wanted, const Mask& given) const;

 private:
  Derivative gradients(const Mask& wanted, const Mask& given, const Values& saved) const;

  Program exposed_, forward_;
  Mask differentiable_;
  Values saved_;
};

}  // namespace glass::fusion
