// What lets one body compile under nvcc, under NVRTC and as plain C++17.
#pragma once

#include "std.cuh"

#ifdef __CUDACC__
#define GLASS_HOST_DEVICE __host__ __device__ __forceinline__
#define GLASS_DEVICE __device__ __forceinline__
#else
#define GLASS_HOST_DEVICE inline
#endif

// Host compilers warn about the pragma, so only the device pass sees it.
#ifdef __CUDA_ARCH__
#define GLASS_UNROLL _Pragma("unroll")
#define GLASS_NO_UNROLL _Pragma("unroll 1")
#else
#define GLASS_UNROLL
#define GLASS_NO_UNROLL
#endif
