// What glass_torch/_fusion/draft.py calls. Each text that is returned lasts until this thread asks for
// another, and an error is one that starts with '!'.
#include "fusion/passes.h"
#include "fusion/primitive.h"
#include "fusion/text.h"
#include "ops/fused/compiled.h"

namespace glass::binding {
namespace {

template <class Make>
const char* text_or_error(Make make) {
  thread_local std::string text;
  try {
    text = make();
  } catch (const std::exception& error) {
    text = std::string("!") + error.what();
  }
  return text.c_str();
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

fusion::Parser* glass_draft_open() { return new fusion::Parser; }

void glass_draft_close(fusion::Parser* draft) { delete draft; }

// Returns the shapes of the line's results.
const char* glass_draft_read(fusion::Parser* draft, const char* line) {
  return text_or_error([&] {
    std::string shapes;
    if (const fusion::NodeRef node = draft->read(line)) {
      for (const fusion::ValueType& type : node->results) shapes += fusion::describe(type.shape);
    }
    return shapes;
  });
}

// Returns the program. An error about one node has "%<number> " after its '!'.
const char* glass_draft_finish(fusion::Parser* draft, bool in_float64, bool is_limited) {
  return text_or_error([&] {
    draft->program.computed_in = in_float64 ? fusion::Stored::Float64 : fusion::Stored::Float32;
    try {
      return Fused::of(fusion::simplify(fusion::find_steps(draft->program, !is_limited))).text;
    } catch (const fusion::DraftError& error) {
      const auto& nodes = draft->nodes;
      return fusion::concat("!%", std::find(nodes.begin(), nodes.end(), error.node) - nodes.begin(), ' ',
                            error.what());
    }
  });
}

int glass_draft_most_operations() { return fusion::kMostTracedOperations; }

// Only the tests call this.
void glass_force_fusion_target(int lanes, int host_warp_size) { force_fusion_target(lanes, host_warp_size); }

}  // extern "C"
#pragma GCC visibility pop

}  // namespace glass::binding
