// Wide loads and stores.
#pragma once

#include "dtype.cuh"

namespace glass::detail {

inline constexpr int kWarpSize = 32;
inline constexpr int kPackBytes = 16;  // the widest load or store
inline constexpr int kVec4 = 4;        // the elements of a vec4, and so the side of a register tile

#ifdef __CUDACC__

template <int kBytes>
using Word =
    std::conditional_t<kBytes == 1, uint8_t,
                       std::conditional_t<kBytes == 2, uint16_t,
                                          std::conditional_t<kBytes == 4, uint32_t,
                                                             std::conditional_t<kBytes == 8, uint2, uint4>>>>;

template <class T>
inline constexpr int kPackSize = kPackBytes / sizeof(T);

// Consecutive elements that move in as few instructions as their size allows, and must be aligned for that.
template <class T, int kSize = kPackSize<T>>
struct Pack {
  static constexpr int kWordBytes = kSize * sizeof(T) < kPackBytes ? kSize * sizeof(T) : kPackBytes;
  static constexpr int kWords = kSize * sizeof(T) / kWordBytes;

  GLASS_DEVICE static Pack load(const T* source) {
    Word<kWordBytes> words[kWords];
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] = reinterpret_cast<const Word<kWordBytes>*>(source)[i];
    Pack pack;
    memcpy(static_cast<void*>(&pack), words, sizeof(pack));
    return pack;
  }

  // For bytes that no thread reads again: they bypass the L1 cache, and the L2 fetches their neighbours.
  GLASS_DEVICE static Pack stream(const T* source) {
    static_assert(sizeof(Pack) == kPackBytes);
#if __CUDA_ARCH__ >= 800
    uint4 word;
    asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w)
                 : "l"(source));
    Pack pack;
    memcpy(static_cast<void*>(&pack), &word, sizeof(pack));
    return pack;
#else
    return load(source);
#endif
  }

  // For elements that are not adjacent or not aligned.
  GLASS_DEVICE static Pack gather(const T* source, int64_t stride) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < kSize; ++i) pack.values[i] = source[i * stride];
    return pack;
  }

  GLASS_DEVICE void store(T* target) const {
    Word<kWordBytes> words[kWords];
    memcpy(words, this, sizeof(words));
#pragma unroll
    for (int i = 0; i < kWords; ++i) reinterpret_cast<Word<kWordBytes>*>(target)[i] = words[i];
  }

  GLASS_DEVICE T& operator[](int i) { return values[i]; }
  GLASS_DEVICE T operator[](int i) const { return values[i]; }

  T values[kSize];
};

GLASS_DEVICE int misalignment(const void* address) {
  return static_cast<int>(reinterpret_cast<uintptr_t>(address) % kPackBytes);
}

GLASS_DEVICE char* shared_memory() {
  extern __shared__ __align__(kPackBytes) char bytes[];
  return bytes;
}

#endif  // __CUDACC__

}  // namespace glass::detail
