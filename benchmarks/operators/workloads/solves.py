"""The triangular solves and the Cholesky family."""

from functools import partial

import torch
from torch import Tensor

import glass_torch as glass
from benchmarks.operators import cublas
from benchmarks.operators.workload import TRIANGLE_FLAGS, Operator, Problem, Traffic, Workload


def widened(tensor: Tensor) -> Tensor:
    """PyTorch's solvers refuse the 16-bit types."""
    return tensor.float() if tensor.itemsize < 4 else tensor


def like(result: Tensor, operand: Tensor) -> Tensor:
    return result if result.dtype == operand.dtype else result.to(operand.dtype)


def _solve_triangular(p: Problem, A: Tensor, B: Tensor) -> Tensor:
    X = torch.linalg.solve_triangular(
        p.op(widened(A)), widened(B), upper=p.upper != p.transpose, unitriangular=p.unitriangular
    )
    return like(X, B)


@Operator(
    "trsv",
    {
        "f32 auto": {3: 1.10, 6: 1.10, 12: 1.10, 16: 1.15, 32: 1.40, 64: 1.60, 128: 1.60, 256: 1.60},
        "f64 auto": {6: 1.10, 14: 1.26, 32: 1.54},
        "f32 1": {1024: 48.50, 8192: 5.54},
        "f64 1": {8192: 3.36},
        "f32 16": {2048: 7.97},
    },
    ("shared", *TRIANGLE_FLAGS),
    "square",
)
def trsv(p: Problem) -> Workload:
    """NxN: the matrix"""

    def eager(A: Tensor, b: Tensor) -> Tensor:
        if p.shared:
            return _solve_triangular(p, A, b.mT).mT
        return _solve_triangular(p, A, b.unsqueeze(-1)).squeeze(-1)

    return Workload(
        operands=lambda make: (make.well_conditioned(p.matrix_batch, p.m), make.dense(p.batch, p.m)),
        glass=lambda A, b: glass.trsv(A, b, **p.flags),
        eager=eager,
        cublas=partial(cublas.trsv, **p.flags),
        traffic=p.triangular_traffic(columns=1),
    )


@Operator(
    "trsm",
    {"f32 auto": {6: 1.15, 16: 1.15, 64: 2.00}},
    ("shared", *TRIANGLE_FLAGS),
    "order and right-hand sides",
)
def trsm(p: Problem) -> Workload:
    """NxK: the matrix's size, and the number of right-hand sides"""
    return Workload(
        operands=lambda make: (make.well_conditioned(p.matrix_batch, p.m), make.matrix(p.batch, p.m, p.n)),
        glass=partial(glass.trsm, **p.flags),
        eager=partial(_solve_triangular, p),
        traffic=p.triangular_traffic(columns=p.n),
    )


@Operator(
    "cholesky",
    {"f32 auto": {3: 1.10, 6: 1.10, 12: 1.35, 32: 1.65, 64: 3.00}, "f64 auto": {6: 1.10, 14: 1.35}},
    ("upper",),
    "square",
)
def cholesky(p: Problem) -> Workload:
    """NxN: the matrix, factored by cholesky_ex"""
    triangles, squares = p.batch * p.triangle_bytes(), p.batch * p.m * p.m * p.itemsize
    return Workload(
        operands=lambda make: (make.positive_definite(p.matrix_batch, p.m),),
        glass=lambda A: glass.cholesky_ex(A, upper=p.upper)[0],
        eager=lambda A: like(torch.linalg.cholesky_ex(widened(A), upper=p.upper).L, A),
        # The backward pass reads only a triangle of the factor and of its gradient.
        traffic=Traffic(triangles + squares, 2 * triangles + squares),
    )


@Operator(
    "cholesky_solve",
    {"f32 1777777": {"6x1": 1.10}, "f32 62500": {"32x1": 1.65}, "f32 auto": {12: 1.35}},
    ("shared", "upper"),
    "order and right-hand sides",
)
def cholesky_solve(p: Problem) -> Workload:
    """NxK: the factor's size, and the number of right-hand sides"""

    def eager(L: Tensor, B: Tensor) -> Tensor:
        lower = widened(L.mT if p.upper else L)
        halfway = torch.linalg.solve_triangular(lower, widened(B), upper=False)
        return like(torch.linalg.solve_triangular(lower.mT, halfway, upper=True), B)

    return trsm(p)._replace(glass=lambda L, B: glass.cholesky_solve(B, L, upper=p.upper), eager=eager)


@Operator("solve_spd", {}, ("shared",), "order and right-hand sides")
def solve_spd(p: Problem) -> Workload:
    """NxK: the matrix's size, and the number of right-hand sides"""
    return Workload(
        operands=lambda make: (make.positive_definite(p.matrix_batch, p.m), make.matrix(p.batch, p.m, p.n)),
        glass=glass.solve_spd,
        eager=lambda A, B: like(torch.linalg.solve_ex(widened(A), widened(B)).result, B),
        traffic=p.triangular_traffic(columns=p.n),
    )
