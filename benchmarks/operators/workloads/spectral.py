"""The spectral family. PyTorch fails or takes minutes at these batches, so it gets fewer matrices."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, linalg

import glass_torch as glass
from benchmarks.operators.operands import OperandMaker
from benchmarks.operators.workload import Operator, Problem, Traffic, Workload
from benchmarks.operators.workloads.solves import like, widened


def _draw(make: OperandMaker, p: Problem, symmetric: bool) -> Tensor:
    A = make.matrix(p.batch, p.m, p.n)
    if "backward" not in p.variants:
        return A.copy_(A + A.mT) if symmetric else A
    # A gradient can be checked only if the values are well apart.
    U, _, Vh = glass.svd(A, full_matrices=False)
    values = torch.linspace(1, 2, min(p.m, p.n), dtype=A.dtype, device=A.device)
    spread = glass.matmul(U * values, U.mT if symmetric else Vh)
    return A.copy_((spread + spread.mT) / 2 if symmetric else spread)


def _workload(
    p: Problem,
    ours: Callable[[Tensor], Any],
    pytorchs: Callable[[Tensor], Any],
    written: int,
    comparable: Callable[[Any], Tensor] = lambda values: values,
    symmetric: bool = False,
    most_eager_items: int = 4096,
) -> Workload:
    """``written`` counts the elements of one item's results."""

    def eager(A: Tensor) -> Tensor | tuple[Tensor, ...]:
        results = pytorchs(widened(A))
        return like(results, A) if isinstance(results, Tensor) else tuple(like(each, A) for each in results)

    matrices = p.batch * p.m * p.n * p.itemsize
    return Workload(
        operands=lambda make: (_draw(make, p, symmetric),),
        glass=ours,
        eager=eager,
        traffic=Traffic.usual(matrices, p.batch * written * p.itemsize, matrices),
        comparable=comparable,
        captures_eager=False,
        most_eager_items=most_eager_items,
    )


def _values_and_product(left: Tensor, values: Tensor, right: Tensor) -> Tensor:
    """These do not depend on the vectors' signs."""
    product = (widened(left) * values.unsqueeze(-2)) @ widened(right)
    return torch.cat([values, like(product, values).flatten(-2)], -1)


def _square_and_product(factors: Sequence[Tensor]) -> Tensor:
    """For QR and polar: R.mT @ R does not depend on signs, and Q @ R then shows that Q is orthogonal."""
    left, right = map(widened, factors)
    return like(torch.cat([left @ right, right.mT @ right / right.shape[-1] ** 0.5], -2), factors[0])


@Operator(
    "eigh",
    {"f32 auto": {3: 1.6, 4: 2.3, 6: 4.5, 8: 9.0, 16: 30.0, 32: 65.0}, "f64 auto": {3: 3.2, 6: 9.0}},
    dims="square",
    largest_swept=(32, 32),
)
def eigh(p: Problem) -> Workload:
    """NxN: the matrix"""

    def comparable(results: Sequence[Tensor]) -> Tensor:
        return _values_and_product(results[1], results[0], results[1].mT)

    return _workload(p, glass.eigh, linalg.eigh, p.m * (p.m + 1), comparable, symmetric=True)


@Operator("eigvalsh", {}, dims="square", largest_swept=(32, 32))
def eigvalsh(p: Problem) -> Workload:
    """NxN: the matrix"""
    return _workload(p, glass.eigvalsh, linalg.eigvalsh, p.m, symmetric=True)


@Operator(
    "svd",
    {"f32 auto": {3: 1.8, 4: 2.5, 6: 5.0, 8: 9.0, 16: 28.0, 32: 60.0}, "f64 auto": {3: 3.6, 6: 10.0}},
    largest_swept=(64, 32),
)
def svd(p: Problem) -> Workload:
    """MxN: the matrix, whose factors are thin"""
    return _workload(
        p,
        lambda A: glass.svd(A, full_matrices=False),
        lambda A: linalg.svd(A, full_matrices=False),
        (p.m + 1 + p.n) * min(p.m, p.n),
        lambda results: _values_and_product(*results),
        most_eager_items=_most_eager_svds(p),
    )


def _most_eager_svds(p: Problem) -> int:
    """Above 32 rows or columns, cuSOLVER takes the items one at a time."""
    return 65536 if max(p.m, p.n) <= 32 else 256


@Operator("svdvals", {}, largest_swept=(64, 32))
def svdvals(p: Problem) -> Workload:
    """MxN: the matrix"""
    return _workload(p, glass.svdvals, linalg.svdvals, min(p.m, p.n), most_eager_items=_most_eager_svds(p))


@Operator(
    "qr",
    {"f32 auto": {3: 1.10, 4: 1.10, 6: 1.15, 8: 1.30, 16: 2.0, 32: 4.0}, "f64 auto": {3: 1.26, 6: 1.32}},
    largest_swept=(64, 32),
)
def qr(p: Problem) -> Workload:
    """MxN: the matrix, whose factors are reduced"""
    written = (p.m + p.n) * min(p.m, p.n)
    return _workload(p, glass.qr, linalg.qr, written, _square_and_product, most_eager_items=256)


@Operator("polar", {}, dims="square", largest_swept=(32, 32))
def polar(p: Problem) -> Workload:
    """MxN: the matrix, with M >= N"""

    def by_svd(A: Tensor) -> tuple[Tensor, Tensor]:
        U, S, Vh = linalg.svd(A, full_matrices=False)
        return U @ Vh, Vh.mT @ (S.unsqueeze(-1) * Vh)

    def by_lapack(items: Tensor, A: Tensor) -> tuple[Tensor, ...]:
        """From about order 20, cuSOLVER's own error is as large as the tolerance."""
        return tuple(factor.to(A.device) for factor in by_svd(A[items].double().cpu()))

    written = (p.m + p.n) * p.n
    workload = _workload(
        p, glass.polar, by_svd, written, _square_and_product, most_eager_items=_most_eager_svds(p)
    )
    return workload._replace(reference=by_lapack)
