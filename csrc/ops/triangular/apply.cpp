#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/triangular/apply.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/linalg_solve_triangular.h>

#include "binding/aten_call.h"
#include "binding/launch.h"
#include "ops/triangular/select.h"

namespace glass::binding {
namespace {

// The order of the operands in an Axis.
enum Operand { kA, kIn, kOut };

// Makes columns of the items that share a matrix, where strides allow. A matrix that all items share needs no
// help: the backends see that for themselves.
void fold_sharing_items(View& B, View& out, BatchAxes& batch) {
  const auto shares_A = [](const Axis& axis) { return axis.strides[kA] == 0; };
  if (std::all_of(batch.begin(), batch.end(), shares_A)) return;
  for (int axis = 0; axis < batch.rank();) {
    const Axis columns{out.cols, false, {0, B.col_stride, out.col_stride}};
    if (const auto merged = shares_A(batch[axis]) ? merge_axes(columns, batch[axis]) : std::nullopt) {
      B.cols = out.cols = merged->size;
      B.col_stride = merged->strides[kIn];
      out.col_stride = merged->strides[kOut];
      batch.erase(axis);
    } else {
      ++axis;
    }
  }
}

// PyTorch 2.11's batched solve on CUDA is silently wrong beyond half a million right-hand sides, so no call
// gets more than this many columns, or matrices.
constexpr int64_t kAtenSolveChunk = 1 << 15;

// Overwrites X, of shape (matrices, order, columns), with the solution.
void solve_in_chunks(const Tensor& A, Triangle part, const Tensor& X) {
  const AtenCall aten_call;
  const at::NoTF32Guard no_tf32;
  for (int64_t first = 0; first < A.size(0); first += kAtenSolveChunk) {
    const int64_t end = first + kAtenSolveChunk;
    for (Tensor& chunk : X.slice(0, first, end).split(kAtenSolveChunk, -1)) {
      at::linalg_solve_triangular_out(chunk, A.slice(0, first, end), chunk, is_upper(part), /*left=*/true,
                                      /*unitriangular=*/is_strict(part));
    }
  }
}

// ATen would expand a broadcast A, so every item that shares a matrix becomes more columns for it.
void solve_with_aten(const Tensor& A, Triangle part, const Tensor& B, const Tensor& out) {
  const int64_t order = A.size(-1), columns = out.size(-1);
  const Tensor triangles = A.to(compute_type(A)).reshape({-1, order, order});
  const int64_t matrices = triangles.size(0);
  // A CPU's BLAS vectorises a row-major solution along its rows, so short ones are better transposed first.
  constexpr int64_t kFewestColumnsOnCpu = 64;
  const bool suits_solver =
      out.mT().is_contiguous() || (out.is_contiguous() && (out.is_cuda() || columns >= kFewestColumnsOnCpu));
  if (suits_solver && out.numel() == matrices * order * columns) {
    const bool widens = out.dtype() != triangles.dtype();
    const Tensor work = widens ? at::empty_like(out, triangles.options()) : out;
    if (B.const_data_ptr() != work.const_data_ptr()) work.copy_(B);
    solve_in_chunks(triangles, part, work.view({matrices, order, columns}));
    if (widens) out.copy_(work);
    return;
  }

  const int64_t rank = out.dim();
  c10::DimVector columns_first, shared_dims;
  for (int64_t dim = 0; dim < rank - kMatrix; ++dim) {
    const bool is_shared = dim < rank - A.dim() || A.size(dim - rank) == 1;
    (is_shared ? shared_dims : columns_first).push_back(dim);
  }
  columns_first.append(shared_dims.begin(), shared_dims.end());
  columns_first.append({rank - 1, rank - 2});

  const Tensor target = out.permute(columns_first);
  const Tensor work = at::empty(target.sizes(), triangles.options());
  work.copy_(B.expand_as(out).permute(columns_first));
  solve_in_chunks(triangles, part, work.view({matrices, -1, order}).mT());
  target.copy_(work);
}

}  // namespace

void solve_triangle(const Matrices& A, Triangle part, const Matrices& B, const Matrices& out) {
  // From this order on, loading A costs enough that the items which share it are best made its columns.
  constexpr int64_t kSmallestOrderToFold = 17;
  BatchAxes batch({&A, &B, &out});
  SolveProblem problem{out.dtype(), {}, A.view, B.view, out.view, part};
  if (A.view.rows >= kSmallestOrderToFold && A.view.rows <= kLargestResidentOrder)
    fold_sharing_items(problem.B, problem.out, batch);
  launch(problem, out.device(), batch, {&problem.A, &problem.B, &problem.out},
         [&] { solve_with_aten(A.distinct(), part, B.distinct(), out.distinct()); });
}

}  // namespace glass::binding
