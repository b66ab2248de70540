// PyTorch holds back an operator's warnings until it returns, and only prints those of one in torch.ops.
#pragma once

#include <string>

namespace glass::binding {

// Goes to Python's `warnings` at once, if there is a Python. Throws if a filter there makes it an error.
void warn_now(const std::string& text);

}  // namespace glass::binding
