#include "reroute/scope.h"

#include <ATen/SequenceNumber.h>
#include <ATen/ThreadLocalPythonObjects.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/function.h>

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <vector>

#include "binding/aten_call.h"

namespace glass::reroute {
namespace {

// PyTorch copies these named slots to the threads that run a backward pass or a TorchScript fork. Its other
// such store, ThreadLocalDebugInfo, is a stack, on which we would bury a profiler that stops inside a block.
using Slots = at::impl::ThreadLocalPythonObjects;

const std::string& slot_name() {
  static const std::string name = "glass.reroute";
  return name;
}

bool is_on_in_thread() { return Slots::contains(slot_name()) && Slots::get(slot_name()) != nullptr; }

// The slot is on when it is not null. It holds no Python object, so it needs no interpreter.
void set_on_in_thread(bool on) {
  Slots::set(slot_name(), on ? std::make_shared<c10::SafePyObject>(nullptr, nullptr) : nullptr);
}

// The autograd nodes that were made while rerouting was on. A thread numbers its nodes consecutively, so one
// span describes a whole block, hand-written functions and checkpoints included, and no node is touched.
class NodeSpans {
 public:
  // The calling thread's nodes from number `first` until now.
  void add_since(uint64_t first) {
    const Place end{at::RecordFunction::currentThreadId(), at::sequence_number::peek()};
    if (first >= end.second) return;
    const std::lock_guard<std::mutex> lock(mutex_);
    if (first_by_end_.emplace(end, first).second) oldest_first_.push_back(end);
    if (oldest_first_.size() > kMostSpans) {
      first_by_end_.erase(oldest_first_.front());
      oldest_first_.pop_front();
    }
  }

  bool contains(const torch::autograd::Node& node) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto span = first_by_end_.upper_bound({node.thread_id(), node.sequence_nr()});
    return span != first_by_end_.end() && span->first.first == node.thread_id() &&
           span->second <= node.sequence_nr();
  }

 private:
  using Place = std::pair<uint64_t, uint64_t>;  // a thread, and a node's number in it

  // A graph that outlives this many later blocks gets PyTorch's kernels, and the same values.
  static constexpr size_t kMostSpans = 1 << 14;

  std::mutex mutex_;
  std::map<Place, uint64_t> first_by_end_;
  std::deque<Place> oldest_first_;
};

// Never destroyed, because autograd's threads may outlive this library's statics.
NodeSpans& rerouted_nodes() {
  static auto* spans = new NodeSpans;
  return *spans;
}

struct Block {
  bool was_on;
  uint64_t first_node;
};

thread_local std::vector<Block> open_blocks;
std::atomic<bool> on_everywhere = false;

}  // namespace

bool is_on() {
  if (binding::AtenCall::is_active()) return false;
  if (on_everywhere.load(std::memory_order_relaxed) || is_on_in_thread()) return true;
  const auto node = torch::autograd::get_current_node();
  return node && rerouted_nodes().contains(*node);
}

void set_on_everywhere(bool on) { on_everywhere = on; }

void enter_block() {
  open_blocks.push_back({is_on_in_thread(), at::sequence_number::peek()});
  set_on_in_thread(true);
}

void leave_block() {
  // A generator may be closed by another thread than the one that ran it into a block.
  if (open_blocks.empty()) return;
  const Block block = open_blocks.back();
  open_blocks.pop_back();
  set_on_in_thread(block.was_on);
  if (open_blocks.empty()) rerouted_nodes().add_since(block.first_node);
}

int count_open_blocks() { return static_cast<int>(open_blocks.size()); }

void keep_on_for_next_derivative() {
  if (c10::GradMode::is_enabled() && open_blocks.empty() && torch::autograd::get_current_node())
    rerouted_nodes().add_since(at::sequence_number::peek() - 1);
}

}  // namespace glass::reroute
