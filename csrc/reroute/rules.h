// A rule takes the arguments of an ATen operator. It returns that operator's result, computed by one of ours
// with ATen's strides, or nothing if the call is left to ATen.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>
#include <tuple>

namespace glass::reroute::rules {

using at::Scalar;
using at::Tensor;

// These run below autograd, so PyTorch's own derivatives and vmap rules apply.
std::optional<Tensor> mv(const Tensor& A, const Tensor& x);
std::optional<Tensor> mm(const Tensor& A, const Tensor& B);
std::optional<Tensor> bmm(const Tensor& A, const Tensor& B);
std::optional<Tensor> addmm(const Tensor& C, const Tensor& A, const Tensor& B, const Scalar& beta,
                            const Scalar& alpha);
std::optional<Tensor> baddbmm(const Tensor& C, const Tensor& A, const Tensor& B, const Scalar& beta,
                              const Scalar& alpha);
std::optional<Tensor> solve_triangular(const Tensor& A, const Tensor& B, bool upper, bool left,
                                       bool unitriangular);
std::optional<Tensor> cholesky_solve(const Tensor& B, const Tensor& L, bool upper);
std::optional<std::tuple<Tensor, Tensor>> cholesky_ex(const Tensor& A, bool upper, bool check_errors);
std::optional<Tensor> cholesky_inverse(const Tensor& L, bool upper);
std::optional<std::tuple<Tensor, Tensor, Tensor>> lu_factor_ex(const Tensor& A, bool pivot,
                                                               bool check_errors);
std::optional<Tensor> lu_solve(const Tensor& LU, const Tensor& pivots, const Tensor& B, bool left,
                               bool adjoint);
std::optional<std::tuple<Tensor, Tensor>> inv_ex(const Tensor& A, bool check_errors);
std::optional<std::tuple<Tensor, Tensor, Tensor, Tensor>> solve_ex(const Tensor& A, const Tensor& B,
                                                                   bool left, bool check_errors);
std::optional<std::tuple<Tensor, Tensor, Tensor>> det(const Tensor& A);
std::optional<std::tuple<Tensor, Tensor, Tensor, Tensor>> slogdet(const Tensor& A);
std::optional<std::tuple<Tensor, Tensor>> eigh(const Tensor& A, std::string_view UPLO, bool compute_v);
std::optional<std::tuple<Tensor, Tensor, Tensor>> svd(const Tensor& A, bool full_matrices, bool compute_uv,
                                                      std::optional<std::string_view> driver);
std::optional<std::tuple<Tensor, Tensor>> qr(const Tensor& A, std::string_view mode);

// This runs above autograd, before ATen expands and copies a broadcast operand, and records our derivative.
std::optional<Tensor> matmul(const Tensor& A, const Tensor& B);

}  // namespace glass::reroute::rules
