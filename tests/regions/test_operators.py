"""Each matrix operation, and each that its derivative calls, means in a region what it does alone."""

import pytest
import torch

import glass_torch as glass
from tests.fusion.support import draw
from tests.regions.support import check
from tests.support.optable.harness import over

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def regular(A):
    return A.tanh() + 4 * torch.eye(3, dtype=A.dtype)


def definite(A):
    return A @ A.mT + torch.eye(3, dtype=A.dtype)


def products(A, B, W):
    x, y = B[..., 0], B[..., 1]
    return (
        glass.ger(A, x, y, alpha=-2) @ glass.transpose(A),
        glass.gemv(A, x, W[0], alpha=3, beta=0, transpose=True) * glass.trmv(A, y, unitriangular=True),
        glass.matmul(A, B, W[:, :2], beta=-1).mT @ W,
        torch.baddbmm(W[0, :2], A, B, alpha=0.5).sin(),
        torch.addmm(W[0], x, W, beta=2).cos(),
    )


def triangles(A, B, W):
    T = regular(A)
    return (
        glass.trsm(T, B.mT, upper=True, left=False).sin(),
        glass.trsv(T, B[..., 0], transpose=True, unitriangular=True).sin(),
        torch.linalg.solve_triangular(T.triu(), B, upper=True).sin(),
        torch.linalg.solve_triangular(regular(W).tril(), T, upper=False).sin(),
    )


def positive_definite(A, B, W):
    L, U = glass.cholesky_ex(definite(A))[0], torch.linalg.cholesky_ex(definite(A.mT), upper=True).L
    return (
        glass.cholesky_solve(B, L).sin(),
        glass.cholesky_solve(W, U, upper=True).sin(),
        torch.cholesky_solve(B, U, upper=True).sin(),
        glass.cholesky_inverse(L).sin(),
        glass.solve_spd(definite(A.cos()), B).sin(),
    )


def general(A, B, W):
    A = regular(A)
    LU, pivots, info = torch.linalg.lu_factor_ex(A.flip(-1))
    return (
        torch.linalg.solve(A, B).sin(),
        glass.solve_ex(A, B.mT, left=False)[0].sin(),
        torch.linalg.inv(A) @ W,
        torch.linalg.det(A).sin() + torch.linalg.slogdet(A.mT @ W).logabsdet,
        torch.linalg.lu_solve(LU, pivots, B, adjoint=True).sin(),
        pivots,
        info,
    )


def spectral(A, B, W):
    values, vectors = glass.eigh(definite(A))
    U, S, Vh = glass.svd(A @ B, full_matrices=False)
    Q, R = torch.linalg.qr(regular(A))
    return (
        vectors * values.sqrt()[..., None, :] @ vectors.mT,
        U * S.square()[..., None, :] @ Vh,
        Q * R.diagonal(0, -2, -1)[..., None, :],
        glass.polar(regular(A))[0] @ W,
        glass.eigvalsh(definite(A.cos())) * glass.svdvals(A),
    )


@pytest.mark.parametrize("function", [products, triangles, positive_definite, general, spectral])
def test_it_is_fused_forward_and_backward(function):
    graphs = check(function, draw((600, 3, 3), (600, 3, 2), (3, 3)), tolerance=1e-9)
    assert graphs.unfused == []


def test_results_keep_their_strides():
    def function(A, B, W):
        X = torch.linalg.solve_triangular(regular(A @ W), B, upper=True)
        return X, (X.mT @ X).permute(1, 2, 0, 3).sin().contiguous(), (A @ B).movedim(0, -1).contiguous()

    inputs = draw((40, 15, 3, 3), (40, 15, 3, 2), (3, 3))
    assert check(function, inputs).programs
    torch.compiler.reset()
    with_strides = check(
        lambda *given: [y.as_strided([9], [7]) for y in function(*given)], inputs, trains=False
    )
    assert with_strides.programs


def test_a_sum_over_the_batch_counts_what_the_items_share():
    def function(A, W):
        same = W.expand(len(A), 3, 3)
        return (A @ same).sin() @ same, (same @ same).sin().sum(0), (same + A @ A).sum((0, 1))

    assert check(function, draw((600, 3, 3), (3, 3))).programs


@over("dtype", [torch.float32, torch.bfloat16])
def test_other_types(dtype):
    def function(A, W):
        product = (A @ W).tanh() @ A.mT
        return product, product.double().sum(-1) @ W.double(), A @ A > 100

    inputs = [x.div(4).to(dtype) for x in draw((600, 3, 3), (3, 3))]
    assert check(function, inputs, tolerance=2e-2 if dtype == torch.bfloat16 else 2e-5).programs
