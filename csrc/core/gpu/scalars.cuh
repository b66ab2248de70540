// The element types on the GPU, and wide accesses to them.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>
#include <type_traits>

#include "core/dtype.h"
#include "core/gpu/launch_size.h"
#include "glass/detail/size.cuh"

namespace glass::gpu {

template <class T>
using Compute = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class To, class From>
GLASS_DEVICE To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, __half>) {
    return __half2float(value);
  } else if constexpr (std::is_same_v<From, __nv_bfloat16>) {
    return __bfloat162float(value);
  } else if constexpr (std::is_same_v<To, __half>) {
    return __float2half_rn(value);
  } else {
    return __float2bfloat16_rn(value);
  }
}

template <class T>
GLASS_DEVICE Compute<T> widen(T value) {
  return convert<Compute<T>>(value);
}

template <class Body>
void with_type(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::Float32:
      return body(Tag<float>{});
    case DType::Float64:
      return body(Tag<double>{});
    case DType::Float16:
      return body(Tag<__half>{});
    case DType::BFloat16:
      return body(Tag<__nv_bfloat16>{});
  }
}

// Calls `body` with `size`, which is between 1 and kMax, as a compile-time constant.
template <int kMax, int kMin = 1, class Body>
GLASS_DEVICE void with_static_size(int size, Body body) {
  if constexpr (kMin == kMax) {
    body(detail::StaticSize<kMin>{});
  } else if (constexpr int kMiddle = (kMin + kMax) / 2; size <= kMiddle) {
    with_static_size<kMiddle, kMin>(size, body);
  } else {
    with_static_size<kMax, kMiddle + 1>(size, body);
  }
}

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

}  // namespace glass::gpu
