"""The LU family. The forms that report failure in a tensor are timed, because the others wait for the GPU."""

from collections.abc import Callable

import torch
from torch import Tensor, linalg

import glass_torch as glass
from benchmarks.operators.workload import Operator, Problem, Traffic, Workload
from benchmarks.operators.workloads.solves import like, widened

Function = Callable[[Tensor], Tensor]


def _of_one_matrix(p: Problem, ours: Function, pytorchs: Function, written: int) -> Workload:
    """``written`` counts the elements of one item's result."""
    matrices = p.batch * p.m * p.m * p.itemsize
    return Workload(
        operands=lambda make: (make.invertible(p.matrix_batch, p.m),),
        glass=ours,
        eager=lambda A: like(pytorchs(widened(A)), A),
        traffic=Traffic.usual(matrices, p.batch * written * p.itemsize, matrices),
        # Above this order, PyTorch gives some batches to MAGMA.
        captures_eager=p.m <= 16,
    )


@Operator(
    "solve",
    {
        # These batches are 256 MB of matrices.
        "f32 7111111": {"3x1": 1.10},
        "f32 4000000": {"4x1": 1.10},
        "f32 1777777": {"6x1": 1.10},
        "f32 1000000": {"8x1": 1.20},
        "f32 250000": {"16x1": 2.50},
        "f32 62500": {"32x1": 4.50},
        "f64 3555555": {"3x1": 1.26},
        "f64 888888": {"6x1": 1.26},
    },
    ("shared",),
    "order and right-hand sides",
)
def solve(p: Problem) -> Workload:
    """NxK: the matrix's size, and the number of right-hand sides"""
    matrices, sides = p.matrices * p.m * p.m * p.itemsize, p.batch * p.m * p.n * p.itemsize
    return Workload(
        operands=lambda make: (make.invertible(p.matrix_batch, p.m), make.matrix(p.batch, p.m, p.n)),
        glass=lambda A, B: glass.solve_ex(A, B).result,
        eager=lambda A, B: like(linalg.solve_ex(widened(A), widened(B)).result, B),
        traffic=Traffic.usual(matrices + sides, sides, matrices + sides),
    )


@Operator(
    "inv",
    {"f32 auto": {3: 1.10, 4: 1.10, 6: 1.10, 8: 1.35, 16: 2.00, 32: 4.00}, "f64 auto": {3: 1.27, 6: 1.27}},
    dims="square",
)
def inv(p: Problem) -> Workload:
    """NxN: the matrix"""
    return _of_one_matrix(p, lambda A: glass.inv_ex(A).inverse, lambda A: linalg.inv_ex(A).inverse, p.m * p.m)


@Operator(
    "det",
    {"f32 auto": {3: 1.15, 4: 1.15, 6: 1.15, 8: 1.25, 16: 2.50, 32: 4.50}, "f64 auto": {3: 1.32, 6: 1.32}},
    dims="square",
)
def det(p: Problem) -> Workload:
    """NxN: the matrix"""
    return _of_one_matrix(p, glass.det, linalg.det, 1)


@Operator("slogdet", {}, dims="square")
def slogdet(p: Problem) -> Workload:
    """NxN: the matrix"""
    logs = _of_one_matrix(p, lambda A: glass.slogdet(A).logabsdet, lambda A: linalg.slogdet(A).logabsdet, 2)
    # A logarithm's error does not shrink with it, so one near 0 cannot be checked relative to its size.
    return logs._replace(comparable=Tensor.exp)


@Operator("lu_factor", {}, dims="square")
def lu_factor(p: Problem) -> Workload:
    """NxN: the matrix"""
    return _of_one_matrix(
        p, lambda A: glass.lu_factor_ex(A).LU, lambda A: linalg.lu_factor_ex(A).LU, p.m * (p.m + 1)
    )


@Operator("cholesky_inverse", {}, dims="square")
def cholesky_inverse(p: Problem) -> Workload:
    """NxN: the lower factor"""
    workload = _of_one_matrix(
        p, glass.cholesky_inverse, lambda L: torch.cholesky_inverse(L.tril()), p.m * p.m
    )
    return workload._replace(operands=lambda make: (make.well_conditioned(p.matrix_batch, p.m),))


@Operator("lu_solve", {}, ("shared",), "order and right-hand sides")
def lu_solve(p: Problem) -> Workload:
    """NxK: the factors' size, and the number of right-hand sides"""

    def pivots(LU: Tensor) -> Tensor:
        """One list serves the batch, so that the operands are those of `solve`.

        No pivot of a factorisation is above its own row, and PyTorch's CUDA solve can be wrong if one is.
        """
        return torch.full((p.m,), p.m, dtype=torch.int32, device=LU.device)

    def eager(LU: Tensor, B: Tensor) -> Tensor:
        return like(
            linalg.lu_solve(widened(LU), pivots(LU).expand(LU.shape[:-1]).contiguous(), widened(B)), B
        )

    return solve(p)._replace(
        operands=lambda make: (make.well_conditioned(p.matrix_batch, p.m), make.matrix(p.batch, p.m, p.n)),
        glass=lambda LU, B: glass.lu_solve(LU, pivots(LU), B),
        eager=eager,
    )
