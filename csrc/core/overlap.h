// Whether strided tensors share memory. The answers are exact, except that strides so tangled that a bounded
// search cannot decide count as overlapping.
#pragma once

#include <cstdint>

namespace glass {

// The bytes that a tensor's elements occupy. Strides count elements and are never negative.
struct Footprint {
  int64_t address = 0;
  int64_t element_bytes = 0;
  int64_t rank = 0;
  const int64_t* sizes = nullptr;
  const int64_t* strides = nullptr;
};

bool overlaps(const Footprint& a, const Footprint& b);
bool overlaps_itself(const Footprint& footprint);

}  // namespace glass
