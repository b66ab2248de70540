// Lends PyTorch's intra-op threads to the CPU backend.
#include <ATen/Parallel.h>

#include "core/backend.h"

namespace glass {

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  at::parallel_for(0, count, grain, body);
}

int thread_count() { return at::get_num_threads(); }

}  // namespace glass
