// Vectors, and the choice of instruction set at run time.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

// Wide vectors pass only between functions compiled for one instruction set, so their ABI is moot.
#pragma GCC diagnostic ignored "-Wpsabi"

#define GLASS_INLINE inline __attribute__((always_inline))

namespace glass::cpu {

template <class T, int kCount>
struct VectorOf {
  typedef T type __attribute__((vector_size(kCount * sizeof(T))));
};

// One lane is the scalar itself, so that a loop and its tail can share a body.
template <class T>
struct VectorOf<T, 1> {
  using type = T;
};

template <class T, int kCount>
using Vector = typename VectorOf<T, kCount>::type;

inline constexpr int kNarrowBytes = 16;  // SSE2 and NEON, which need no check
inline constexpr int kCacheLineBytes = 64;

template <class T>
inline constexpr int kNarrowCount = kNarrowBytes / sizeof(T);

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

template <class To>
GLASS_INLINE To load_bits(const void* address) {
  To value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class From>
GLASS_INLINE void store_bits(void* address, const From& value) {
  std::memcpy(address, &value, sizeof value);
}

template <class To, class From>
GLASS_INLINE To bit_cast(const From& value) {
  static_assert(sizeof(To) == sizeof(From));
  return load_bits<To>(&value);
}

// static_cast, lane by lane.
template <class To, class From>
GLASS_INLINE To convert(const From& value) {
  if constexpr (std::is_arithmetic_v<From>) {
    return static_cast<To>(value);
  } else {
    return __builtin_convertvector(value, To);
  }
}

// Alternates the lanes of a and b, from lane kFirst of each.
template <size_t kFirst, class V, size_t... kLane>
GLASS_INLINE V zip(V a, V b, std::index_sequence<kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (kFirst + kLane / 2 + kLane % 2 * sizeof...(kLane))...);
#else
  return __builtin_shuffle(a, b, decltype(a == b){(kFirst + kLane / 2 + kLane % 2 * sizeof...(kLane))...});
#endif
}

// Transposes the square matrix that has these rows.
template <class V, size_t kCount>
GLASS_INLINE void transpose_square(V (&rows)[kCount]) {
  if constexpr (kCount > 1) {
    constexpr auto kLanes = std::make_index_sequence<kCount>{};
#pragma GCC unroll 4
    for (size_t round = kCount; round > 1; round /= 2) {
      V zipped[kCount];
      for (size_t i = 0; i < kCount / 2; ++i) {
        zipped[2 * i] = zip<0>(rows[i], rows[i + kCount / 2], kLanes);
        zipped[2 * i + 1] = zip<kCount / 2>(rows[i], rows[i + kCount / 2], kLanes);
      }
      for (size_t i = 0; i < kCount; ++i) rows[i] = zipped[i];
    }
  }
}

// Each of these inlines the whole kernel, which compiles it for that instruction set and nothing else for it.
template <class Kernel>
__attribute__((flatten, noinline)) void run_narrow(const Kernel& kernel) {
  kernel(Constant<kNarrowBytes>{});
}

#ifdef __x86_64__

template <class Kernel>
__attribute__((flatten, target("avx2,fma"))) void run_avx2(const Kernel& kernel) {
  kernel(Constant<32>{});
}

template <class Kernel>
__attribute__((flatten, target("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl"))) void run_avx512(
    const Kernel& kernel) {
  kernel(Constant<64>{});
}

// The widest vector that this processor has, in bytes.
extern const int kWidestBytes;

#endif

// Calls kernel(Constant<bytes>) for the widest vectors that the processor has and `useful_bytes` would fill.
template <class Kernel>
GLASS_INLINE void with_vectors([[maybe_unused]] int64_t useful_bytes, const Kernel& kernel) {
#ifdef __x86_64__
  if (useful_bytes >= 64 && kWidestBytes >= 64) return run_avx512(kernel);
  if (useful_bytes >= 32 && kWidestBytes >= 32) return run_avx2(kernel);
#endif
  run_narrow(kernel);
}

}  // namespace glass::cpu
