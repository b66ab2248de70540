"""The transpose and the dense products."""

from functools import partial

import torch
from torch import Tensor

import glass_torch as glass
from benchmarks.operators import cublas
from benchmarks.operators.workload import TRIANGLE_FLAGS, Implementation, Operator, Problem, Traffic, Workload

# Beyond this inner size nobody writes a matrix product as a multiply and a sum.
_LARGEST_FUSED_MATMUL = 128


def times_vector(A: Tensor, x: Tensor) -> Tensor:
    """``A @ x`` as one writes it in PyTorch: a shared matrix makes it one matrix product."""
    return x @ A.mT if A.dim() == 2 else (A @ x.unsqueeze(-1)).squeeze(-1)


def summed_gemv(A: Tensor, x: Tensor) -> Tensor:
    return (A * x.unsqueeze(-2)).sum(-1)


def summed_matmul(A: Tensor, B: Tensor) -> Tensor:
    return (A.unsqueeze(-1) * B.unsqueeze(-3)).sum(-2)


@Operator(
    "transpose",
    {
        "f32 1": {"7000x6000": 1.10, "8191x8193": 1.15, "16000000x3": 1.07, "3x16000000": 1.07},
        "f64 1": {6000: 1.10},
        "bf16 1": {"14336x8192": 1.10},
        "u8 1": {16384: 1.15},
        "f32 auto": {3: 1.07, 6: 1.06, 64: 1.07},
        "bf16 auto": {"197x768": 1.15},
    },
)
def transpose(p: Problem) -> Workload:
    """MxN: the matrix"""

    def copy(A: Tensor) -> Tensor:
        # contiguous() would copy nothing if A is column-major.
        return A.mT.clone(memory_format=torch.contiguous_format)

    size = p.batch * p.m * p.n * p.itemsize
    return Workload(
        operands=lambda make: (make.matrix(p.batch, p.m, p.n),),
        glass=glass.transpose,
        eager=copy,
        fusable=copy,
        cublas=cublas.transpose,
        traffic=Traffic(2 * size, 2 * size),
    )


@Operator(
    "gemv",
    {
        "f32 auto": {3: 1.04, 4: 1.04, 6: 1.05, 12: 1.06, 16: 1.06, 32: 1.06, 64: 1.06, 128: 1.06},
        "f64 auto": {6: 1.06, 14: 1.06},
        "bf16 auto": {16: 1.06, 128: 1.06},
        "f32 1": {8192: 1.03, "4000000x16": 1.07},
        "bf16 1": {"14336x4096": 1.08},
    },
    ("shared", "transpose"),
)
def gemv(p: Problem) -> Workload:
    """MxN: the matrix"""

    def mv(A: Tensor, x: Tensor) -> Tensor:
        return torch.mv(p.op(A.squeeze(0)), x.squeeze(0)).unsqueeze(0)

    inputs = (p.matrices * p.m * p.n + p.batch * p.x) * p.itemsize
    return Workload(
        operands=lambda make: (make.matrix(*p.matrix_batch, p.m, p.n), make.dense(p.batch, p.x)),
        glass=lambda A, x: glass.gemv(A, x, transpose=p.transpose),
        eager=lambda A, x: times_vector(p.op(A), x),
        fusable=lambda A, x: summed_gemv(p.op(A), x),
        mv=mv if p.batch == 1 and not p.shared else None,
        traffic=Traffic.usual(inputs, p.batch * p.y * p.itemsize, inputs),
    )


@Operator(
    "gemv_t",
    {
        "f32 auto": {6: 1.06, 32: 1.06},
        "bf16 auto": {128: 1.06},
        "f32 1": {8192: 1.06, "4000000x16": 1.08},
        "bf16 1": {"14336x4096": 1.08},
    },
    ("shared", "transpose"),
)
def gemv_t(p: Problem) -> Workload:
    """MxN: the matrix, before transpose=True"""
    p.transpose, p.x, p.y = True, p.m, p.n
    return gemv(p)


@Operator(
    "ger", {"f32 auto": {6: 1.04, 128: 1.04}, "f32 1": {8192: 1.04}, "bf16 auto": {128: 1.04}}, ("shared",)
)
def ger(p: Problem) -> Workload:
    """MxN: the matrix, updated out of place"""
    matrix, vectors = p.m * p.n * p.itemsize, p.batch * (p.m + p.n) * p.itemsize
    return Workload(
        operands=lambda make: (
            make.matrix(*p.matrix_batch, p.m, p.n),
            *(make.dense(p.batch, length) for length in (p.m, p.n)),
        ),
        glass=glass.ger,
        eager=lambda A, x, y: torch.addcmul(A, x.unsqueeze(-1), y.unsqueeze(-2)),
        fusable=lambda A, x, y: A + x.unsqueeze(-1) * y.unsqueeze(-2),
        # The backward pass does not read A, and A's gradient is the result's own.
        traffic=Traffic((p.matrices + p.batch) * matrix + vectors, p.batch * matrix + 2 * vectors),
    )


@Operator(
    "trmv",
    {"f32 auto": {6: 1.05, 32: 1.25, 128: 1.25}, "f32 1": {8192: 1.25}},
    ("shared", *TRIANGLE_FLAGS),
    "square",
)
def trmv(p: Problem) -> Workload:
    """NxN: the matrix"""

    def by(product: Implementation, A: Tensor, x: Tensor) -> Tensor:
        skip = int(p.unitriangular)
        result = product(p.op(A.triu(skip) if p.upper else A.tril(-skip)), x)
        return result + x if p.unitriangular else result

    return Workload(
        operands=lambda make: (make.matrix(*p.matrix_batch, p.m, p.m), make.dense(p.batch, p.m)),
        glass=partial(glass.trmv, **p.flags),
        eager=partial(by, times_vector),
        fusable=lambda A, x: by(summed_gemv, A, x),
        traffic=p.triangular_traffic(columns=1),
    )


@Operator(
    "matmul",
    {
        "f32 auto": {3: 1.10, 4: 1.03, 6: 1.10, 12: 1.10, 16: 1.10, 32: 1.10, 64: 1.25},
        "f64 auto": {6: 1.08, 14: 1.10},
        "bf16 auto": {8: 1.10, 32: 1.10},
        "f32 1": {4096: 40.47},
    },
    ("shared",),
    swept_dims=lambda m, n: (m, n, m),
)
def matmul(p: Problem) -> Workload:
    """MxK or MxKxN: A is MxK and B is KxN, or square"""
    columns = p.dims[-1]
    inputs = (p.matrices * p.m + p.batch * columns) * p.n * p.itemsize
    return Workload(
        operands=lambda make: (make.matrix(*p.matrix_batch, p.m, p.n), make.matrix(p.batch, p.n, columns)),
        glass=glass.matmul,
        eager=lambda A, B: A @ B,
        fusable=summed_matmul if p.n <= _LARGEST_FUSED_MATMUL else None,
        traffic=Traffic.usual(inputs, p.batch * p.m * columns * p.itemsize, inputs),
    )
