// Large matrices are decomposed by ATen. Its results are made to keep the promises of our own kernels: any
// scale and any batch work, NaN spreads through its own item, and the vectors' signs follow our rule.
#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include "ops/spectral/tasks.h"

#include <ATen/Context.h>
#include <ATen/ops/_linalg_eigh.h>
#include <ATen/ops/_linalg_svd.h>
#include <ATen/ops/linalg_qr.h>

#include "binding/aten_call.h"
#include "binding/launch.h"
#include "binding/matrices.h"
#include "glass/detail/jacobi.cuh"
#include "ops/product/op.h"
#include "ops/spectral/select.h"

namespace glass::binding {
namespace {

// cuSOLVER's eigh fails for a larger batch, or asks for gigabytes to work in.
constexpr int64_t kMostItems = 4096;

// As canonical_sign in the device library, for each column.
Tensor canonical_signs(const Tensor& vectors) {
  const Tensor magnitudes = vectors.abs();
  const Tensor is_large = magnitudes.ge(magnitudes.amax(-2, /*keepdim=*/true).mul_(kNearlyLargest));
  return vectors.gather(-2, is_large.to(at::kByte).argmax(-2, /*keepdim=*/true)).sign_();
}

// The results for a finite matrix of about unit size. `values` is a row.
SpectralOperands decompose(SpectralTask task, const Tensor& A, const SpectralOperands& wanted) {
  const bool has_left = wanted.left.defined(), is_full = has_left && wanted.left.size(-1) > A.size(-1);
  SpectralOperands found;
  if (task == SpectralTask::Qr) {
    std::tie(found.left, found.right) = at::linalg_qr(A, !has_left ? "r" : is_full ? "complete" : "reduced");
    return found;
  }
  if (task == SpectralTask::Eigh) {
    std::tie(found.values, found.left) = at::_linalg_eigh(A, "L", has_left);
    if (has_left) found.left.mul_(canonical_signs(found.left));
  } else {
    // gesvda finds only thin factors.
    std::optional<std::string_view> driver = is_full && wanted.driver == "gesvda" ? "gesvd" : wanted.driver;
    if (!goes_to_cusolver(A)) driver.reset();
    std::tie(found.left, found.values, found.right) = at::_linalg_svd(A, is_full, has_left, driver);
  }
  found.values = found.values.unsqueeze(-2);
  if (task == SpectralTask::Polar) {
    const Tensor H = matmul(found.right.mT().mul(found.values), found.right, {}, 0.5);
    found.left = matmul(found.left, found.right, {}, 1);
    found.right = H.add(H.mT());
  } else if (task == SpectralTask::Svd && has_left) {
    const Tensor signs = canonical_signs(found.right.mT());
    found.right = found.right.mT().mul(signs);
    found.left.slice(-1, 0, A.size(-1)).mul_(signs);
  }
  return found;
}

void run_piece_with_aten(SpectralTask task, const SpectralOperands& piece) {
  Tensor A = piece.A.to(compute_type(piece.A));
  if (task == SpectralTask::Eigh) A = A.tril();
  // The scale is a power of two. Each column of a QR factorisation has its own.
  const Tensor largest = A.abs().amax(-2, /*keepdim=*/true);
  const Tensor poison = largest.mul(0).sum(-1, /*keepdim=*/true);
  const Tensor exponent = (task == SpectralTask::Qr ? largest : largest.amax(-1, /*keepdim=*/true)).log2();
  const int most =
      A.scalar_type() == at::kDouble ? Limits<double>::kMostExponent : Limits<float>::kMostExponent;
  const Tensor scale = exponent.nan_to_num(0, 0, 0).floor_().clamp_(-most, most).exp2_();

  const SpectralOperands found = decompose(task, A.div(scale).nan_to_num_(0, 0, 0), piece);
  if (piece.left.defined()) piece.left.copy_(found.left.add_(poison));
  if (piece.values.defined()) piece.values.copy_(found.values.mul(scale).add_(poison).squeeze(-2));
  if (piece.right.defined())
    piece.right.copy_((task == SpectralTask::Svd ? found.right : found.right.mul(scale)).add_(poison));
}

void run_task_with_aten(SpectralTask task, const SpectralOperands& given) {
  const AtenCall aten_call;
  const at::NoTF32Guard no_tf32;
  const Tensor A = given.A.reshape({-1, given.A.size(-2), given.A.size(-1)});
  for (int64_t first = 0; first < A.size(0); first += kMostItems) {
    // The results' batch dimensions are dense, so they can be viewed as one.
    const auto piece_of = [&](const Tensor& tensor, int core_rank, bool transposes) {
      if (!tensor.defined()) return tensor;
      const Tensor items = tensor.unsqueeze(0).flatten(0, -1 - core_rank);
      return transposed_if(transposes, items.slice(0, first, first + kMostItems));
    };
    SpectralOperands piece{
        piece_of(A, kMatrix, given.transposes_A), piece_of(given.left, kMatrix, given.transposes_left),
        piece_of(given.values, kVector, false), piece_of(given.right, kMatrix, given.transposes_right)};
    piece.driver = given.driver;
    run_piece_with_aten(task, piece);
  }
}

}  // namespace

bool goes_to_cusolver(const Tensor& A) {
  return A.is_cuda() && at::globalContext().linalgPreferredBackend() != at::LinalgBackend::Magma;
}

void run_task(SpectralTask task, const SpectralOperands& given) {
  const Matrices A = Matrices(given.A, kMatrix).transposed_if(given.transposes_A);
  const Matrices left = Matrices(given.left, kMatrix).transposed_if(given.transposes_left);
  const Matrices values(given.values, kVector);
  const Matrices right = Matrices(given.right, kMatrix).transposed_if(given.transposes_right);
  SpectralProblem p{task, A.dtype(), {}, A.view, left.view, values.view, right.view};
  launch(p, A.device(), BatchAxes({&A, &left, &values, &right}), {&p.A, &p.left, &p.values, &p.right},
         [&] { run_task_with_aten(task, given); });
}

}  // namespace glass::binding
