// Where rerouting is on: in the whole process, in a thread's block, and in the backward pass of such a block.
#pragma once

namespace glass::reroute {

// Whether a call that this thread makes now may be rerouted.
bool is_on();

void set_on_everywhere(bool on);

// Blocks nest, and belong to the calling thread.
void enter_block();
void leave_block();
int count_open_blocks();

// Called for each rerouted call. If a backward pass is recording it for a higher derivative, that derivative
// will be rerouted too.
void keep_on_for_next_derivative();

}  // namespace glass::reroute
