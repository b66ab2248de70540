"""A 16-bit derivative that is in range is right, even if a sum on the way to it is not in range."""

import pytest
import torch
from torch.testing import assert_close

import glass_torch as glass
from tests.support.optable.harness import over

ITEMS = 100_000


def first(like):
    return torch.zeros(1, dtype=torch.long, device=like.device)


def segmented(A, x, y, beta):
    return glass.gemv_segmented(A, x, y, *[first(A)] * 3, m=2, n=2, beta=beta)


def full(value, *shape):
    return torch.full(shape, value, dtype=torch.float64)


def identity(scale, *batch, n=3):
    return (scale * torch.eye(n, dtype=torch.float64)).repeat(*batch, 1, 1)


def cancelling(scale):
    return torch.stack([identity(scale), identity(-scale), identity(1)])


# The function, its operands, and the value of every element of the cotangent. The first operand is tested.
GRADIENTS = {
    "gemv's y": (
        lambda y, A, x: glass.gemv(A, x, y, beta=1e-3),
        [full(0, 3), full(0, 3, 3), full(0, ITEMS, 3)],
        1,
    ),
    "matmul's C": (
        lambda C, A: glass.matmul(A, A, C, beta=1e-3),
        [full(0, 1, 2, 2), full(0, ITEMS, 2, 2)],
        1,
    ),
    "a segment's y": (
        lambda y, A, x: segmented(A, x, y, 1e-3),
        [full(0, 2), full(0, 4), full(0, ITEMS, 2)],
        1,
    ),
    "a segment's y, underflow": (
        lambda y, A, x: segmented(A, x, y, 1e-5),
        [full(0, 2), full(0, 4), full(0, ITEMS, 2)],
        2**-10,
    ),
    "gemv's A": (lambda A, x: glass.gemv(A, x, alpha=1e-3), [full(0, 3, 3), full(1, ITEMS, 3)], 1),
    "ger's x": (lambda x, y: glass.ger(None, x, y, alpha=1e-3), [full(0, 3), full(1, ITEMS, 3)], 1),
    "an indexed A": (
        lambda A, x: glass.gemv_indexed(A, x, first(A), alpha=1e-3),
        [full(0, 1, 2, 2), full(1, ITEMS, 1, 2)],
        1,
    ),
    "a shared factor": (
        lambda L, B: glass.cholesky_solve(B, L),
        [identity(2**-4), full(2**-8, 1000, 3, 1)],
        1,
    ),
    "a factor of many columns": (
        lambda L, B: glass.cholesky_solve(B, L),
        [identity(2**-4, 2), full(2**-8, 2, 3, 1000)],
        1,
    ),
    "trsv's A": (glass.trsv, [identity(2**-8), full(2**-14, 3)], 2**10),
    "trsm's A": (glass.trsm, [identity(2**-8), full(2**-14, 3, 2)], 2**10),
    "solve_spd's A": (glass.solve_spd, [identity(2**-8), full(2**-14, 3, 2)], 2**10),
    "cholesky_solve's L": (
        lambda L, B: glass.cholesky_solve(B, L),
        [identity(2**-4), full(2**-18, 3, 1)],
        2**10,
    ),
    "trmv's shared x": (lambda x, A: glass.trmv(A, x), [full(1, 3), cancelling(2**8)], 2**10),
    "trsv's shared b": (lambda b, A: glass.trsv(A, b), [full(1, 3), cancelling(2**-8)], 2**10),
    "a large factorisation": (glass.cholesky, [identity(2**14, n=70)], 2**12),
}

# The function, its operands, and the value of every element of each one's tangent.
TANGENTS = {
    "gemv": (
        lambda A, x, y: glass.gemv(A, x, y, beta=4),
        [full(1, 2, 2), full(1, 2), full(0, 2)],
        [-(2**15), 0, 2**14 + 16],
    ),
    "trsv": (glass.trsv, [identity(2**4), full(2**12, 3)], [2**9, 0]),
    "solve_spd": (glass.solve_spd, [identity(2**4), full(2**12, 3, 1)], [2**9, 0]),
    "cholesky_solve": (glass.cholesky_solve, [full(2**14, 3, 1), identity(2**7)], [0, 2**10]),
    "cholesky": (glass.cholesky, [identity(2**-6)], [2**11]),
}


def assert_rounded_once(derivative, operands, dtype, device):
    (expected, *_), (actual, *_) = (
        derivative([each.to(device, kind) for each in operands]) for kind in (torch.float64, dtype)
    )
    assert 0 < expected.abs().max() < torch.finfo(torch.float16).max
    assert_close(actual, expected.to(dtype), rtol=torch.finfo(dtype).eps, atol=0)


@over("dtype", [torch.float16, torch.bfloat16])
@over("name", GRADIENTS)
def test_gradient(name, dtype, device):
    function, operands, cotangent = GRADIENTS[name]

    def gradient(tensors):
        result = function(tensors[0].requires_grad_(), *tensors[1:])
        return torch.autograd.grad(result, tensors[0], torch.full_like(result, cotangent))

    assert_rounded_once(gradient, operands, dtype, device)


@over("name", TANGENTS)
def test_tangent(name, device):
    function, operands, values = TANGENTS[name]

    def tangent(tensors):
        return torch.func.jvp(function, tuple(tensors), tuple(map(torch.full_like, tensors, values)))[1:]

    assert_rounded_once(tangent, operands, torch.float16, device)


@pytest.mark.parametrize(
    "function", [glass.matmul, lambda A, x, y, beta: glass.gemv(A[:, None], x, y, beta=beta)]
)
def test_an_unread_addend_has_a_second_derivative_of_zero(function, device):
    A, C = (
        torch.randn(4, 3, 3, device=device),
        torch.full((3, 3), torch.nan, device=device, requires_grad=True),
    )
    A.requires_grad_()
    (gradient,) = torch.autograd.grad(function(A, A, C, beta=0).sin().sum(), C, create_graph=True)
    assert not any(each.any() for each in (gradient, *torch.autograd.grad(gradient.sum(), (A, C))))
