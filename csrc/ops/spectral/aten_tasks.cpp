// Large matrices are decomposed by ATen. Its results are made to keep the promises of our own kernels: any
// scale and any batch work, NaN spreads through its own item, and the vectors' signs follow our rule.
#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <ATen/Context.h>
#include <ATen/ops/_linalg_eigh.h>
#include <ATen/ops/_linalg_svd.h>
#include <ATen/ops/geqrf.h>
#include <ATen/ops/linalg_qr.h>
#include <ATen/ops/linalg_solve_triangular.h>

#include "binding/aten_call.h"
#include "binding/matrices.h"
#include "binding/rules.h"
#include "glass/detail/jacobi.cuh"
#include "ops/product/op.h"
#include "ops/spectral/tasks.h"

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

// cuSOLVER would form Q for one item at a time, and not reproducibly beside other streams. With the
// reflectors as the columns of Y, it is I - Y @ inv(triu(Y.mT @ Y, 1) + diag(1 / tau)) @ Y.mT.
std::tuple<Tensor, Tensor> batched_qr(const Tensor& A, bool is_full) {
  const auto [factors, tau] = at::geqrf(A);
  const int64_t m = A.size(-2), k = tau.size(-1), columns = is_full ? m : k;
  const Tensor R = factors.slice(-2, 0, columns).triu();
  Tensor E = A.new_zeros({m, columns});
  E.diagonal().fill_(1);
  const Tensor Y = factors.slice(-1, 0, k).tril(-1).add_(E.slice(-1, 0, k)).mul_(tau.ne(0).unsqueeze(-2));
  const Tensor triangle = Y.mT().matmul(Y);
  triangle.diagonal(0, -2, -1).copy_(tau.reciprocal().masked_fill_(tau.eq(0), 1));
  return {
      E.sub(Y.matmul(at::linalg_solve_triangular(triangle, Y.slice(-2, 0, columns).mT(), /*upper=*/true))),
      R};
}

// The batched reflections of cuBLAS and cuSOLVER are not scaled, and go wrong when what is left of dependent
// columns underflows.
bool needs_checking(SpectralTask task, const Tensor& A) {
  return A.is_cuda() && (task == SpectralTask::Qr || task == SpectralTask::Eigh);
}

// The results for a finite matrix of about unit size. `values` is a row.
SpectralOperands decompose(SpectralTask task, const Tensor& A, const SpectralOperands& wanted) {
  const bool has_left = wanted.left.defined() || needs_checking(task, A);
  const bool is_full = wanted.left.defined() && wanted.left.size(-1) > A.size(-1);
  SpectralOperands found;
  if (task == SpectralTask::Qr) {
    const char* mode = !has_left ? "r" : is_full ? "complete" : "reduced";
    std::tie(found.left, found.right) = A.is_cuda() ? batched_qr(A, is_full) : at::linalg_qr(A, mode);
    return found;
  }
  if (task == SpectralTask::Eigh) {
    std::tie(found.values, found.left) = at::_linalg_eigh(A, "L", has_left);
    // cuSOLVER leaves values that differ by rounding errors out of order.
    found.values = std::get<0>(found.values.sort());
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

// Whether each item of a QR factorisation or an eigendecomposition is backward stable.
Tensor is_accurate(SpectralTask task, const Tensor& A, const SpectralOperands& found) {
  const double epsilon = A.scalar_type() == at::kDouble ? Limits<double>::kEpsilon : Limits<float>::kEpsilon;
  const double bound = 5 * epsilon * static_cast<double>(std::max(A.size(-2), A.size(-1)));
  const auto norm = [](const Tensor& M) { return M.square().sum({-2, -1}).sqrt_(); };
  const Tensor& Q = found.left;
  const Tensor whole = task == SpectralTask::Qr ? A : A.add(A.tril(-1).mT());
  const Tensor product =
      task == SpectralTask::Qr ? Q.matmul(found.right) : Q.mul(found.values).matmul(Q.mT());
  const Tensor skew = Q.mT().matmul(Q).sub_(identity_like(A, Q.size(-1), A.scalar_type()));
  return norm(product.sub(whole)).le(norm(whole).mul_(bound)).logical_and_(norm(skew).le(bound));
}

// LAPACK does them on the CPU.
void redo_inaccurate_items(SpectralTask task, const Tensor& A, const SpectralOperands& wanted,
                           const SpectralOperands& found) {
  const Tensor items = is_accurate(task, A, found).logical_not_().nonzero().flatten();
  if (items.numel() == 0) return;
  const SpectralOperands redone = decompose(task, A.index_select(0, items).cpu(), wanted);
  for (const auto result : {&SpectralOperands::left, &SpectralOperands::values, &SpectralOperands::right}) {
    if ((wanted.*result).defined()) (found.*result).index_copy_(0, items, (redone.*result).to(A.device()));
  }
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

  A = A.div(scale).nan_to_num_(0, 0, 0);
  const SpectralOperands found = decompose(task, A, piece);
  if (needs_checking(task, A)) redo_inaccurate_items(task, A, piece, found);
  if (piece.left.defined()) piece.left.copy_(found.left.add_(poison));
  if (piece.values.defined()) piece.values.copy_(found.values.mul(scale).add_(poison).squeeze(-2));
  if (piece.right.defined())
    piece.right.copy_((task == SpectralTask::Svd ? found.right : found.right.mul(scale)).add_(poison));
}

}  // namespace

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

bool goes_to_cusolver(const Tensor& A) {
  // While a kernel runs on a fake tensor, only its keys tell its device.
  return A.key_set().has_backend(c10::BackendComponent::CUDABit) &&
         at::globalContext().linalgPreferredBackend() != at::LinalgBackend::Magma;
}

}  // namespace glass::binding
