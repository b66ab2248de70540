// The one choice among the gemv kernels that its callers must know of.
#pragma once

#include "core/gpu/launch_size.h"

namespace glass {

inline constexpr int kMaxResidentColumns = 8;

namespace routing {

// Several small matrices with many vectors each. The staged kernels would copy a matrix again for every few
// vectors, which they avoid only when the whole batch shares one.
constexpr bool keeps_matrix_in_registers(const View& A, int64_t consecutive_sharing_vectors, int batch_rank) {
  constexpr int64_t kFewestVectors = 64, kMostRows = 64;
  return batch_rank > 1 && consecutive_sharing_vectors >= kFewestVectors && A.rows <= kMostRows &&
         A.cols <= kMaxResidentColumns;
}

// That is faster than a tall product only when the vectors move four elements at a time.
constexpr bool beats_tall_product(const View& A, int64_t consecutive_sharing_vectors, int batch_rank) {
  return keeps_matrix_in_registers(A, consecutive_sharing_vectors, batch_rank) && A.rows % gpu::kQuad == 0 &&
         A.cols % gpu::kQuad == 0;
}

}  // namespace routing
}  // namespace glass
