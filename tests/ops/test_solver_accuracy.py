"""The solvers are backward stable: on ill-conditioned and badly scaled systems, as good as LAPACK."""

import functools
import math

import numpy as np
import pytest
import torch

import glass_torch
from tests.support.optable.harness import for_each, over

ALLOWED_RATIO = 4
CONDITIONS = {torch.float32: (1e2, 1e6), torch.float64: (1e6, 1e13)}
# (order, batch): the worst of many items is compared, because one item's residual is a matter of luck.
SHAPES = ((3, 400), (6, 200), (12, 64), (32, 16), (64, 8), (100, 4), (200, 2))


@functools.cache
def square_roots(n, count, condition):
    """Dense matrices whose singular values are spread evenly, in logarithm, from 1 to 1 / condition."""
    generator = torch.Generator().manual_seed(n)
    left, right = torch.linalg.qr(torch.randn(2, count, n, n, dtype=torch.float64, generator=generator)).Q
    return left * torch.logspace(0, -math.log10(condition), n, dtype=torch.float64) @ right


def triangular(n, count, condition, scale):
    return scale * torch.linalg.qr(square_roots(n, count, condition)).R.mT


def positive_definite(n, count, condition, scale):
    root = square_roots(n, count, math.sqrt(condition))
    product = scale * root @ root.mT
    return (product + product.mT) / 2


def factor(n, count, condition, scale):
    return triangular(n, count, math.sqrt(condition), math.sqrt(scale))


def extended(tensor):
    """A residual must be computed more precisely than the solution was."""
    return tensor.cpu().numpy().astype(np.longdouble if tensor.dtype == torch.float64 else np.float64)


def norm(matrices):
    return np.sqrt((matrices**2).sum((-2, -1)))


def backward_error(A, X, B):
    return float((norm(B - A @ X) / (norm(A) * norm(X))).max())


def substitute(A, B):
    return torch.linalg.solve_triangular(A, B, upper=False)


# name: (the matrices, our solver, LAPACK's, right-hand sides)
SOLVERS = {
    "trsv": (triangular, lambda A, B: glass_torch.trsv(A, B[..., 0])[..., None], substitute, 1),
    "trsm": (triangular, glass_torch.trsm, substitute, 5),
    "cholesky_solve": (
        factor,
        lambda L, B: glass_torch.cholesky_solve(B, L),
        lambda L, B: torch.cholesky_solve(B, L),
        3,
    ),
    "solve_spd": (
        positive_definite,
        glass_torch.solve_spd,
        lambda A, B: torch.cholesky_solve(B, torch.linalg.cholesky(A)),
        3,
    ),
}


def problems(dtype, shapes=SHAPES):
    """(order, batch, condition number, scale)"""
    mild, worst = CONDITIONS[dtype]
    return [
        (*shape, *each) for shape in shapes for each in ((mild, 1), (worst, 1), (worst, 1e-18), (worst, 1e18))
    ]


def assert_as_good(ours, lapack):
    assert ours <= ALLOWED_RATIO * lapack, f"backward error {ours:.3g}, against LAPACK's {lapack:.3g}"


@over("dtype", CONDITIONS)
@over("name", SOLVERS)
def test_residual_of_a_solve(name, dtype, device):
    make, ours, lapack, columns = SOLVERS[name]

    def check(problem):
        n, count, _, _ = problem
        matrix = make(*problem).to(dtype)
        system = extended(matrix) @ extended(matrix.mT) if make is factor else extended(matrix)
        # A solution of ordinary size is the hard case: a huge one makes any residual look small.
        solution = torch.randn(count, n, columns, dtype=dtype, generator=torch.Generator().manual_seed(0))
        B = torch.from_numpy((system @ extended(solution)).astype(np.float64)).to(dtype)
        results = ours(matrix.to(device), B.to(device)), lapack(matrix, B)
        assert_as_good(*(backward_error(system, extended(X), extended(B)) for X in results))

    for_each(problems(dtype, SHAPES + (((300, 2),) if make is triangular else ())), check)


@over("dtype", CONDITIONS)
def test_residual_of_a_factor(dtype, device):
    def check(problem):
        matrix = positive_definite(*problem).to(dtype)
        factors = glass_torch.cholesky(matrix.to(device)), torch.linalg.cholesky(matrix)
        assert_as_good(*(backward_error(extended(L), extended(L.mT), extended(matrix)) for L in factors))

    for_each(problems(dtype), check)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("n", [3, 6, 32, 50, 200])
def test_a_subnormal_diagonal_is_divided_by(n, dtype, device):
    """Some kernels multiply by a pivot's reciprocal, which overflows here. Only some rows are that small."""
    scales = torch.tensor([torch.finfo(dtype).tiny / 1024, 1, 1], dtype=dtype).repeat(n)[:n, None]
    A = scales * (torch.eye(n, dtype=dtype) + torch.ones(n - 1, dtype=dtype).diag(-1))
    x = torch.arange(n, dtype=dtype)
    for batch in 1, 3000:
        actual = glass_torch.trsv(A.to(device).repeat(batch, 1, 1), (A @ x).to(device))
        assert torch.equal(actual.cpu(), x.expand(batch, n))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_solves_around_the_largest_order_on_chip(dtype, device):
    """They are factored in float32, which takes more shared memory."""
    for n in range(233, 241):
        A, B = torch.eye(n, dtype=dtype, device=device).repeat(2, 1, 1), torch.ones(2, n, 3).to(device, dtype)
        assert torch.equal(glass_torch.solve_spd(A, B), B)
