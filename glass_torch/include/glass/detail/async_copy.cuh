// Copies from global to shared memory that the thread does not wait for.
#pragma once

#include "pack.cuh"
#include "scope.cuh"

namespace glass::detail {

// cp.async moves 4, 8 or 16 aligned bytes, from sm_80 on. Other copies pass through a register at once.
template <int kBytes>
GLASS_DEVICE void copy_async(void* shared, const void* global) {
#if __CUDA_ARCH__ >= 800
  [[maybe_unused]] const auto target = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  if constexpr (kBytes == kPackBytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(global) : "memory");
  } else if constexpr (kBytes >= 4) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(target), "l"(global), "n"(kBytes)
                 : "memory");
  } else
#endif
  {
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

// Makes one group of this thread's copies since the last call.
GLASS_DEVICE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but the last kPending of this thread's groups.
template <int kPending = 0>
GLASS_DEVICE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

// Waits for the copies of the whole scope.
template <class Scope = BlockScope>
GLASS_DEVICE void finish_staging(const Scope& scope = {}) {
  commit_copies();
  wait_for_copies();
  scope.sync();
}

}  // namespace glass::detail
