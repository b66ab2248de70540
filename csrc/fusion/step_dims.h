// Which dimensions of a draft's values count the steps of a scan.
#pragma once

#include "fusion/graph.h"

namespace glass::fusion {

// How a window runs along one dimension of its source.
struct WindowAxis {
  // Empty unless it takes one index there, or consecutive ones along a dimension of its own.
  static std::optional<WindowAxis> of(const Window& window, const Shape& source, int source_dim);

  int dim;  // of the window, or -1 if it takes one index
  int64_t first;
  bool backwards;
  Window rest;  // the window without `dim`, onto the source without its dimension
};

// Dimensions that must have related sizes form a class. A class counts steps if a scan runs along it, and
// every use of it can be done a step at a time.
class StepDims {
 public:
  explicit StepDims(const Program& draft);

  // Or -1 if the value has none.
  int dim_of(const Value& value) const;
  // `size` in terms of the symbol of the value's steps, if any input has those.
  Length length(const Value& value, int64_t size) const;
  Length length_of(const Value& value) const { return length(value, value.extent(dim_of(value))); }
  // Empty if the scan must be unrolled.
  std::optional<Length> length_of_scan(const NodeRef& scan) const;

 private:
  struct Class {
    int parent;
    bool is_scanned = false, is_fixed = false;
    int64_t symbol = -1, size = 0;
  };

  int root(int label) const;
  int label(const Value& value, int dim) const { return root(first_labels_.at(value) + dim); }
  int label_of_scan(const NodeRef& scan) const { return root(scan_labels_.at(scan)); }
  bool counts_steps(int label) const { return classes_[label].is_scanned && !classes_[label].is_fixed; }
  Length length_in(int label, int64_t size) const;

  int add_labels(int count);
  void join(int a, int b);
  void fix(const Value& value, int first_dim = 0);
  void relate(const NodeRef& node);
  void relate_window(const Value& source, const Value& part, const Window& window, bool may_broadcast);
  void relate_by_signature(const NodeRef& node);

  std::vector<Class> classes_;
  std::map<Value, int> first_labels_;
  std::map<NodeRef, int> scan_labels_;
};

}  // namespace glass::fusion
