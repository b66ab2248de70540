// What the host and the spectral kernels, which are compiled at run time, both know.
#pragma once

#include "core/gpu/teams.jit.cuh"

namespace glass {

// A is m x n. A task that has no `left` to write skips the work on it, and for Svd on `right` too.
enum class SpectralTask : uint8_t {
  Eigh,   // A = left @ diag(values) @ left.T, from the lower triangle of A
  Svd,    // A = left[:, :n] @ diag(values) @ right.T, where m >= n
  Qr,     // A = left @ right
  Polar,  // A = left @ right, where m >= n
};

}  // namespace glass

namespace glass::gpu {

// The elements of shared memory that a tile of lanes needs beside its operands: the reflectors, and for Polar
// V and the singular values. They are an odd number of packs, so that the tiles of a warp use different
// banks.
GLASS_HOST_DEVICE constexpr int spectral_work_elements(SpectralTask task, int m, int n, bool has_left,
                                                       int element_bytes) {
  if (task == SpectralTask::Eigh || (task == SpectralTask::Svd && !has_left)) return 0;
  const int reflectors = (m < n ? m : n) * odd_packs(m, element_bytes);
  return odd_packs(reflectors + (task == SpectralTask::Polar ? (n + 1) * odd_packs(n, element_bytes) : 0),
                   element_bytes);
}

struct SpectralArguments {
  enum Result : uint8_t { kLeft, kValues, kRight, kResultCount };

  Batch batch;
  int items_per_block = 0;
  Staged A, results[kResultCount];
  // The result that has no tile of its own, if any. It may run across the lines of A.
  Result in_place_of_A = kResultCount;
  bool transposes_in_place = false;
};

}  // namespace glass::gpu
