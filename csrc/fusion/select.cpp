#include "fusion/select.h"

#include <algorithm>
#include <numeric>

#include "fusion/device/factoring.jit.cuh"
#include "fusion/passes.h"
#include "fusion/primitive.h"
#include "fusion/split.h"

namespace glass::fusion {
namespace {

// A thread's values are counted whole, though the compiler folds zeros and frees each element after its last
// use. So more may be tried than the 255 that a thread has, and the compiler's spills decide. On an H100, a
// thread beats a tile 6 times over for a chain of 4 x 4 poses at 450 words, and for Cholesky 12 at 576.
constexpr int64_t kMostRegisterWords = 640;
// With 232 bytes spilled a Gauss-Newton step is 1.8 times as fast as by a tile. With 2,152 its backward pass
// is 2.7 times as slow.
constexpr int kMostSpilledBytes = 256;
// These keep a kernel's compiling to a few seconds.
constexpr int64_t kMostCodeSize = 12000;
constexpr int kMostStatements = 400;
// A kernel's parameters must fit in 32 KB.
constexpr size_t kMostParameters = 128;
// With this much shared memory for each warp, an H100's multiprocessor holds 15 warps, or 6. Fewer lanes for
// an item share each instruction among more items: at 13.6 KB, that gains 27% for the quadruped's backward
// pass.
constexpr int64_t kGoodSharedBytes = 14 << 10, kMostSharedBytes = 36 << 10;

// What the largest factorisation holds beside its operand and its results.
int64_t scratch_words(const Nodes& nodes, Stored computed_in) {
  int64_t elements = 0;
  for (const NodeRef& node : nodes) {
    if (node->primitive->is_factorisation && node->operands.size() == 1)
      elements = std::max(elements, node->operands[0].extent(-2) * node->operands[0].extent(-1));
  }
  return elements * size_of(computed_in) / 4;
}

// The length of a node's code when it is unrolled, in multiply-adds.
int64_t code_size_of(const Node& node) {
  if (!node.is("scan")) return work_of(node) * node.primitive->cost;
  int64_t size = 0;
  for (const NodeRef& inner : Scan::of(node).body()) size += code_size_of(*inner);
  return size;
}

int fewest_lanes(const Nodes& nodes) {
  int64_t lanes = 4;
  for (const NodeRef& node : nodes) {
    if (!node->primitive->is_factorisation || node->operands.size() > 1) continue;
    const int64_t m = node->operands[0].extent(-2), n = node->operands[0].extent(-1);
    if (!device::is_factored_by_one_lane(/*lanes=*/2, m, n))
      lanes = std::max(lanes, detail::next_power_of_two(std::min(m, n)));
  }
  return static_cast<int>(lanes);
}

class Selector {
 public:
  Selector(const Target& target, const std::function<Resources(const jit::Source&)>& measure)
      : target_(target), measure_(measure) {}

  Selection selection;

  // Returns whether it could.
  bool add(const Stage& stage) {
    if (const std::optional<Stages> stages = hoist_shared_work(stage.program)) return add(stage, *stages);
    const Program program = with_sequences_stored(stage.program);
    const Nodes nodes = program.nodes();
    int64_t code_size = 0;
    for (const NodeRef& node : nodes) code_size += node->in_loop ? 0 : code_size_of(*node);

    const KernelSource by_thread = write_kernel(program, {target_.warp_size, 1, /*in_registers=*/true});
    const bool is_short =
        by_thread.statements <= kMostStatements && by_thread.parameters.size() <= kMostParameters;
    const bool is_small =
        by_thread.memory.register_words + scratch_words(nodes, program.computed_in) <= kMostRegisterWords &&
        by_thread.memory.shared_bytes <= kMostSharedBytes;
    const bool wants_thread =
        target_.lanes == 1 || (target_.lanes == 0 && (program.has_batch() || target_.warp_size == 1));
    if (wants_thread && is_short && is_small && code_size <= kMostCodeSize) {
      const Resources resources = measure_(by_thread.source);
      if (resources.spilled_bytes <= kMostSpilledBytes)
        return add(stage, {program, by_thread, resources, "an item fits in a thread's registers"});
    }

    int lanes = std::min(std::max(fewest_lanes(nodes), target_.lanes), target_.warp_size);
    // With one item, nothing is gained by leaving lanes for others.
    if (!program.has_batch()) lanes = target_.warp_size;
    KernelSource by_tile = write_kernel(program, {target_.warp_size, lanes, false});
    while (lanes < target_.warp_size && by_tile.memory.shared_bytes > kGoodSharedBytes)
      by_tile = write_kernel(program, {target_.warp_size, lanes *= 2, false});
    const int64_t most_bytes = target_.device.is_cuda() ? target_.device.shared_bytes_per_block : INT32_MAX;
    const bool shares_multiprocessor = target_.warp_size > 1 && program.has_batch();
    const bool is_large =
        by_tile.memory.shared_bytes > (shares_multiprocessor ? kMostSharedBytes : most_bytes);
    if (!is_short || is_large) {
      if (const std::optional<Stages> stages = halve(stage.program)) return add(stage, *stages);
    }
    if (by_tile.memory.shared_bytes > most_bytes || by_tile.parameters.size() > kMostParameters) return false;
    return add(stage, {program,
                       by_tile,
                       {},
                       program.has_batch() ? "an item is too large for a thread's registers"
                                           : "this work is the same for every item"});
  }

 private:
  bool add(const Stage& stage, Kernel kernel) {
    kernel.inputs = stage.inputs;
    kernel.outputs = stage.outputs;
    while (kernel.outputs.size() < kernel.program.outputs.size())
      kernel.outputs.push_back(selection.tensors++);
    selection.kernels.push_back(std::move(kernel));
    return true;
  }

  bool add(const Stage& whole, Stages stages) {
    std::vector<int> numbers = whole.inputs;
    numbers.insert(numbers.end(), whole.outputs.begin(), whole.outputs.end());
    while (static_cast<int>(numbers.size()) < stages.tensors) numbers.push_back(selection.tensors++);
    for (Stage* stage : {&stages.first, &stages.second}) {
      for (auto* tensors : {&stage->inputs, &stage->outputs}) {
        for (int& tensor : *tensors) tensor = numbers[tensor];
      }
      if (!stage->outputs.empty() && !add(*stage)) return false;
    }
    return true;
  }

  const Target& target_;
  const std::function<Resources(const jit::Source&)>& measure_;
};

}  // namespace

Selection select(const Program& program, const Target& target,
                 const std::function<Resources(const jit::Source&)>& measure) {
  Stage whole{simplify(expand_composites(program)), std::vector<int>(program.inputs.size()),
              std::vector<int>(program.outputs.size())};
  std::iota(whole.inputs.begin(), whole.inputs.end(), 0);
  std::iota(whole.outputs.begin(), whole.outputs.end(), whole.inputs.size());
  Selector selector(target, measure);
  selector.selection.tensors = static_cast<int>(whole.inputs.size() + whole.outputs.size());
  return selector.add(whole) ? selector.selection : Selection();
}

}  // namespace glass::fusion
