// Copies from global to shared memory that the thread does not wait for.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "core/gpu/scalars.cuh"

namespace glass::gpu {

// cp.async cannot move fewer than 4 bytes, so those move at once.
template <int kBytes>
GLASS_DEVICE void copy_async(void* shared, const void* global) {
  if constexpr (kBytes >= 4) {
    __pipeline_memcpy_async(shared, global, kBytes);
  } else {
    *static_cast<Word<kBytes>*>(shared) = *static_cast<const Word<kBytes>*>(global);
  }
}

// The same, and the L2 cache fetches all of the aligned 256 bytes that these lie in.
template <int kBytes>
GLASS_DEVICE void copy_async_and_fetch_around(void* shared, const void* global) {
#if __CUDA_ARCH__ >= 800
  const auto target = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  asm volatile("cp.async.ca.shared.global.L2::256B [%0], [%1], %2;" ::"r"(target), "l"(global), "n"(kBytes)
               : "memory");
#else
  copy_async<kBytes>(shared, global);
#endif
}

// The same with a say in how the caches keep the bytes, which CUDA's own interface does not give.
template <int kBytes, bool kThroughL1>
class CachingCopy {
 public:
  GLASS_DEVICE explicit CachingCopy([[maybe_unused]] bool evict_first) {
#if __CUDA_ARCH__ >= 800
    if (evict_first) {
      asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy_));
    } else {
      asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy_));
    }
#endif
  }

  GLASS_DEVICE void operator()(const void* global, void* shared) const {
#if __CUDA_ARCH__ >= 800
    if constexpr (kBytes >= 4) {
      const auto target = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
      if constexpr (kThroughL1) {
        asm volatile("cp.async.ca.shared.global.L2::cache_hint [%0], [%1], %2, %3;" ::"r"(target),
                     "l"(global), "n"(kBytes), "l"(policy_)
                     : "memory");
      } else {
        asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], %2, %3;" ::"r"(target),
                     "l"(global), "n"(kBytes), "l"(policy_)
                     : "memory");
      }
    } else
#endif
    {
      copy_async<kBytes>(shared, global);
    }
  }

 private:
  uint64_t policy_ = 0;
};

// Asks the L2 cache for the aligned packs within a range, in one instruction. Before sm_90 it does nothing.
GLASS_DEVICE void prefetch([[maybe_unused]] const void* start, [[maybe_unused]] uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
  const uint32_t head = (kPackBytes - misalignment(start)) % kPackBytes;
  if (bytes < head + kPackBytes) return;
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(static_cast<const char*>(start) + head),
               "r"((bytes - head) / kPackBytes * kPackBytes));
#endif
}

// Waits for the copies of the whole block.
GLASS_DEVICE void finish_staging() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
}

}  // namespace glass::gpu
