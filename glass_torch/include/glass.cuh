// Small-matrix linear algebra for use inside your own kernels. Header-only C++17.
//
// A routine's namespace says who works together on one problem:
//
//   glass::, glass::block::   all threads of a block, of any size and shape
//   glass::warp::             the lanes of a warp, without block barriers: warps may hold different problems
//   glass::thread::           one thread, on the device or the host; operands may be register arrays
//   glass::cgrps::            a cooperative group, passed last (include <glass-cgrps.cuh>)
//
// Synchronisation: all threads of the scope make the call, with the same arguments. A routine expects its
// inputs to be visible to the whole scope and ends on the scope's barrier, so calls chain with nothing in
// between. TRAILING_SYNC = false drops that last barrier: synchronise before any thread reads the output or
// overwrites an input.
//
// Matrices are dense and column-major unless a flag says otherwise. An output must not overlap an input.
#pragma once

#include "glass/gemm.cuh"
#include "glass/gemv.cuh"
#include "glass/gemv_reduced.cuh"
#include "glass/gemv_segmented.cuh"
#include "glass/gemv_strided.cuh"
#include "glass/ger.cuh"
#include "glass/lu.cuh"
#include "glass/potrf.cuh"
#include "glass/scopes.cuh"
#include "glass/spectral.cuh"
#include "glass/stage.cuh"
#include "glass/transpose.cuh"
#include "glass/triangle.cuh"
#include "glass/trmv.cuh"
#include "glass/trsm.cuh"
#include "glass/trsv.cuh"
