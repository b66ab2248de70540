#pragma once

namespace glass::reroute {

// Puts the rules into PyTorch's dispatcher, the first time that it is called. They stay there, and pass every
// call on while rerouting is off.
void install();

}  // namespace glass::reroute
