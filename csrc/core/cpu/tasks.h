// How work is cut up for threads. A sum is cut by its shape alone, so no result depends on the thread count.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/backend.h"
#include "core/cpu/simd.h"
#include "core/view.h"

namespace glass::cpu {

// Work is counted in elements touched. Less than this does not repay waking a thread.
inline constexpr int64_t kTaskWork = 1 << 15;

// A sum is cut into slices, which cost a second pass, only to reach about this many tasks.
inline constexpr int64_t kEnoughTasks = 64;

// Runs body(begin, end) over `count` tasks that each cost `work`.
template <class Body>
void run_tasks(int64_t count, int64_t work, const Body& body) {
  const int64_t grain = ceil_div(kTaskWork, std::max<int64_t>(work, 1));
  if (count <= grain) return body(int64_t{0}, count);
  parallel_for(count, grain, [&body](int64_t begin, int64_t end) { body(begin, end); });
}

// run_tasks, cutting only at multiples of `block`, so that each block holds the same items on any threads.
template <class Body>
void run_blocks(int64_t count, int64_t block, int64_t work, const Body& body) {
  run_tasks(ceil_div(count, block), work * block,
            [&](int64_t begin, int64_t end) { body(begin * block, std::min(end * block, count)); });
}

// run_tasks for items whose bodies each run up to `parts` tasks of their own. Only the outer of two nested
// loops is threaded, so a few large items are taken in turn.
template <class Body>
void run_items(int64_t count, int64_t parts, int64_t work, const Body& body) {
  if (count < std::min<int64_t>(parts, thread_count())) return body(int64_t{0}, count);
  run_tasks(count, work, body);
}

// How many slices to cut each of `sums` into, when each costs `work`.
inline int64_t slice_count(int64_t sums, int64_t work) {
  return std::clamp<int64_t>(work / kTaskWork, 1, ceil_div(kEnoughTasks, std::max<int64_t>(sums, 1)));
}

// Adds consecutive slices' partial sums, `size` of them each, into the first slice's, and returns those.
template <class Sum>
Sum* add_slices(Sum* sums, int64_t slices, int64_t size) {
  for (int64_t slice = 1; slice < slices; ++slice) {
    for (int64_t i = 0; i < size; ++i) sums[i] += sums[slice * size + i];
  }
  return sums;
}

// Calls visit(outer, inner) for the tasks numbered outer * inners + inner in [begin, end).
template <class Visit>
GLASS_INLINE void for_each_pair(int64_t begin, int64_t end, int64_t inners, const Visit& visit) {
  int64_t outer = begin / inners, inner = begin % inners;
  for (int64_t task = begin; task < end; ++task) {
    visit(outer, inner);
    if (++inner == inners) {
      inner = 0;
      ++outer;
    }
  }
}

}  // namespace glass::cpu
