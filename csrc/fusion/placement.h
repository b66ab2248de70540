// Which values of a region are kept in a buffer. The rest are computed inside the one statement that reads
// them. A region is the body of a loop, or all that is outside loops.
#pragma once

#include "fusion/graph.h"

namespace glass::fusion {

struct Placement {
  // The region gives out `kept` values, which need a buffer, and `summed` ones, whose elements are each read
  // once. Both go out as soon as they are ready. Those `at_end` need a buffer until after all of its nodes.
  Placement(const Nodes& region, const Values& kept, const Values& summed, const Values& at_end);

  // Whether this is the last statement to read `value`.
  bool is_last_reader(const Node& statement, const Value& value) const;

  std::set<const Node*> stored;
  // The routine, such as a product, that computes a stored pointwise node as it writes its own result.
  std::map<const Node*, NodeRef> routine_of;
  // The serial number of the last statement that reads each value that is read.
  std::map<Value, int64_t> last_read;
};

}  // namespace glass::fusion
