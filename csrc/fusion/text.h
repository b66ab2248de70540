// The stored form of a program, which docs/fusion-internals.md describes. Text is only ever parsed into a
// graph whose every node has been checked, and source is made from the graph. It has no line breaks, because
// Inductor quotes an operator's arguments in comments.
#pragma once

#include "fusion/graph.h"

namespace glass::fusion {

std::string print(const Program& program);
// Throws std::invalid_argument, naming the statement, unless this is a whole and valid program.
Program parse(std::string_view text);

// The shortest text that reads back as `number`.
std::string text_of(double number);

// Reads the statements after the first, one at a time.
class Parser {
 public:
  // Returns the statement's node, or null for an output.
  NodeRef read(std::string_view line);

  Program program;
  Nodes nodes;
};

}  // namespace glass::fusion
