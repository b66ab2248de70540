// Usage: one_pass NAME. Reads a program, and prints each program that one pass makes of it on its own line.
#include <functional>
#include <iostream>
#include <map>

#include "fusion/derivatives.h"
#include "fusion/passes.h"
#include "fusion/split.h"
#include "fusion/text.h"

namespace {

using namespace glass::fusion;
using Programs = std::vector<Program>;

Programs both(const std::optional<Stages>& stages) {
  return stages ? Programs{stages->first.program, stages->second.program} : Programs{};
}

Mask all_inputs(const Program& program) { return Mask(program.inputs.size(), true); }

Programs reverse(const Program& program) {
  const ReverseMode mode(program, all_inputs(program));
  return {mode.forward(), mode.backward(all_inputs(program), mode.differentiable()).program};
}

const std::map<std::string, std::function<Programs(const Program&)>> kPasses = {
    {"simplify", [](const Program& program) { return Programs{simplify(program)}; }},
    {"expand", [](const Program& program) { return Programs{expand_composites(program)}; }},
    {"forward",
     [](const Program& program) { return Programs{forward_mode(program, all_inputs(program)).program}; }},
    {"reverse", reverse},
    {"hoist", [](const Program& program) { return both(hoist_shared_work(program)); }},
    {"halve", [](const Program& program) { return both(halve(program)); }},
};

}  // namespace

int main(int, char** arguments) {
  std::string text;
  std::getline(std::cin, text);
  for (const Program& program : kPasses.at(arguments[1])(parse(text))) std::cout << print(program) << '\n';
}
