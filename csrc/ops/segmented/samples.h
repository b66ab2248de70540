// Joins the samples of a vmap over index lists into one call. Each sample's operands are laid end to end, and
// its indices are moved on to match. An operand that is not mapped is shared as it is.
#pragma once

#include "binding/declaration.h"

namespace glass::binding {

class SampleJoiner {
 public:
  explicit SampleJoiner(Samples& samples);

  // An operand that is read through `list`. A segment takes `span` steps along its dimension `dim`.
  void input(const char* name, int64_t dim, const char* list, int64_t span = 1);
  // Every sample needs its own copy of this operand, mapped or not.
  void separate(const char* name, int64_t dim);
  // The list that addresses the result, along its dimension `dim`. Returns the joined result's extent.
  SymInt output(int64_t dim, const char* list, int64_t span = 1);

 private:
  void join_list(const char* name, bool moves_on, const SymInt& extent, int64_t span);

  Samples& samples_;
  SymInt segments_;  // of one sample
  at::TensorOptions index_options_;
};

}  // namespace glass::binding
