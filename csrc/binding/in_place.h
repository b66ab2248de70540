// An in-place target may share an element neither with itself nor with an input.
#pragma once

#include "binding/tensor.h"

namespace glass::binding {

void check_target_is_distinct(const char* name, const Tensor& target);
void check_target_is_apart(const char* name, const Tensor& target, const char* input_name,
                           const Tensor& input);

}  // namespace glass::binding
