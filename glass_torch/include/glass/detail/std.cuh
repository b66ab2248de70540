// The few parts of the standard library that these headers use. NVRTC has none of it, so there they are
// defined inside our own namespace, where they cannot clash with a program's own substitutes.
#pragma once

#ifndef __CUDACC_RTC__

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#else

namespace glass {

using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned int;
using uint64_t = unsigned long;
using uintptr_t = unsigned long;
using int32_t = int;
using int64_t = long;

namespace std {

using ::copysign, ::fabs, ::fma, ::frexp, ::ldexp, ::log, ::sqrt;

template <class T, T VALUE>
struct integral_constant {
  static constexpr T value = VALUE;
  __device__ constexpr operator T() const { return VALUE; }
};

template <class...>
using void_t = void;

template <bool, class = void>
struct enable_if {};
template <class T>
struct enable_if<true, T> {
  using type = T;
};
template <bool CONDITION, class T = void>
using enable_if_t = typename enable_if<CONDITION, T>::type;

template <bool, class Then, class>
struct conditional : enable_if<true, Then> {};
template <class Then, class Else>
struct conditional<false, Then, Else> : enable_if<true, Else> {};
template <bool CONDITION, class Then, class Else>
using conditional_t = typename conditional<CONDITION, Then, Else>::type;

template <class, class>
inline constexpr bool is_same_v = false;
template <class T>
inline constexpr bool is_same_v<T, T> = true;
template <class T>
inline constexpr bool is_void_v = is_same_v<T, void>;
template <class T>
inline constexpr bool is_floating_point_v = is_same_v<T, float> || is_same_v<T, double>;

template <class T>
__device__ T&& declval();
template <class T>
__device__ T by_value(T);
template <class T>
using decay_t = decltype(by_value(declval<T>()));

// For arithmetic types, which are all that it is asked about.
template <class... Ts>
using common_type_t = decltype((Ts{} + ...));

template <class From, class To, class = void>
inline constexpr bool is_convertible_v = false;
template <class From, class To>
inline constexpr bool is_convertible_v<From, To, void_t<decltype(by_value<To>(declval<From>()))>> = true;

}  // namespace std
}  // namespace glass

#endif  // __CUDACC_RTC__
