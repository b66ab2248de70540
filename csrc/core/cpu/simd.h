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

// Does what memcpy would, but as one access: GCC may cut a copy of a wide vector into narrow ones.
template <class T>
struct __attribute__((packed, may_alias)) Unaligned {
  T value;
};

template <class To>
GLASS_INLINE To load_bits(const void* address) {
  return static_cast<const Unaligned<To>*>(address)->value;
}

template <class From>
GLASS_INLINE void store_bits(void* address, const From& value) {
  static_cast<Unaligned<From>*>(address)->value = value;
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

// A hint, so the address may lie outside any object.
template <class T>
GLASS_INLINE void prefetch(const T* address, int64_t elements_ahead) {
  const uintptr_t ahead = reinterpret_cast<uintptr_t>(address) + elements_ahead * sizeof(T);
  __builtin_prefetch(reinterpret_cast<const void*>(ahead));  // NOLINT(performance-no-int-to-ptr)
}

// Whether to give such hints for a plain run of memory too. Intel's cores stop their own at each page, and
// gain a tenth. AMD's lose as much.
extern const bool kPrefetchesStreams;

// Within each run of kRun lanes, alternates units of kUnit lanes from the same half of a and of b.
template <size_t kUnit, size_t kRun, size_t kHalf, class V, size_t... kLane>
GLASS_INLINE V zip(const V& a, const V& b, std::index_sequence<kLane...>) {
  constexpr auto source = [](size_t lane) {
    const size_t unit = lane % kRun / kUnit;
    return lane / kRun * kRun + kHalf * kRun / 2 + unit / 2 * kUnit + lane % kUnit +
           unit % 2 * sizeof...(kLane);
  };
#ifdef __clang__
  return __builtin_shufflevector(a, b, source(kLane)...);
#else
  return __builtin_shuffle(a, b, decltype(a == b){Constant<source(kLane)>::value...});
#endif
}

// Transposes the squares of units that the runs of rows[0], rows[kUnit], ... make.
template <size_t kUnit, size_t kRun, class V>
GLASS_INLINE void transpose_units(V* rows) {
  constexpr size_t kSide = kRun / kUnit;
  constexpr auto kLanes = std::make_index_sequence<sizeof(V) / sizeof(V{}[0])>{};
#pragma GCC unroll 4
  for (size_t round = kSide; round > 1; round /= 2) {
    V zipped[kSide];
    for (size_t i = 0; i < kSide / 2; ++i) {
      const V &a = rows[i * kUnit], &b = rows[(i + kSide / 2) * kUnit];
      zipped[2 * i] = zip<kUnit, kRun, 0>(a, b, kLanes);
      zipped[2 * i + 1] = zip<kUnit, kRun, 1>(a, b, kLanes);
    }
    for (size_t i = 0; i < kSide; ++i) rows[i * kUnit] = zipped[i];
  }
}

// Transposes the square matrix that has these rows: narrow blocks first, as shuffles within one are cheaper.
template <class V, size_t kCount>
GLASS_INLINE void transpose_square(V (&rows)[kCount]) {
  constexpr size_t kBlock = kCount * kNarrowBytes / sizeof(V);
#pragma GCC unroll 4
  for (size_t first = 0; first < kCount; first += kBlock) transpose_units<1, kBlock>(rows + first);
  if constexpr (kCount > kBlock) {
#pragma GCC unroll 4
    for (size_t first = 0; first < kBlock; ++first) transpose_units<kBlock, kCount>(rows + first);
  }
}

// Each of these inlines the whole kernel, which compiles it for that instruction set and nothing else for it.
template <class Kernel>
__attribute__((flatten, noinline)) void run_narrow(const Kernel& kernel) {
  kernel(Constant<kNarrowBytes>{});
}

#ifdef __x86_64__

template <class Kernel>
__attribute__((flatten, target("avx2,fma,f16c"))) void run_avx2(const Kernel& kernel) {
  kernel(Constant<32>{});
}

template <class Kernel>
__attribute__((flatten, target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl"))) void run_avx512(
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
