// The passes that take a program to an equal one. `print` shows the result of any.
#pragma once

#include "fusion/graph.h"

namespace glass::fusion {

// A traced function may have this many operations, on values of this many elements.
inline constexpr int kMostTracedOperations = 1000;
inline constexpr int64_t kMostTracedElements = 16384;

// What is wrong with one node of a draft.
struct DraftError : std::invalid_argument {
  DraftError(NodeRef where, const std::string& what) : std::invalid_argument(what), node(std::move(where)) {}
  NodeRef node;
};

// In a draft, as the tracer writes it, every size is a number. This finds the dimensions that count a scan's
// steps, and turns whatever runs along them into loops, so that the program serves any number of steps. A
// scan whose steps are also used in another way, as the rows of a factorisation for instance, is unrolled.
// A product with an extent above kMostOrder is seldom worth fusing, so only a caller that has weighed it may
// allow one.
Program find_steps(const Program& draft, bool allows_long_products);

// Drops the carries and sequences that nothing needs.
Program prune_loops(const Program& program);
// Also folds what is trivial, computes equal nodes once, and merges loops that can run as one.
Program simplify(const Program& program);

// Replaces composite primitives by those that have code. The result has the wrong derivatives.
Program expand_composites(const Program& program);

// Makes each sequence that is an output the result of a loop, and each that a later loop reads an output.
Program with_sequences_stored(const Program& program);

// Whether a node does more than name or view a value.
bool is_operation(const Node& node);
// About how many scalar operations a node takes, or a scan for one step.
int64_t work_of(const Node& node);

}  // namespace glass::fusion
