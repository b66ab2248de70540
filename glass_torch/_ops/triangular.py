"""Triangular solves and products."""

import torch
from torch import Tensor

from glass_torch._ops._labels import SHARDING, Labels, side_labels

__all__ = ["trmv", "trmv_", "trsm", "trsv", "trsv_"]

_trsv = torch.ops.glass.trsv.default
_trsv_ = torch.ops.glass.trsv_.default
_trmv = torch.ops.glass.trmv.default
_trmv_ = torch.ops.glass.trmv_.default
_trsm = torch.ops.glass.trsm.default


def trsv(
    A: Tensor, b: Tensor, *, upper: bool = False, transpose: bool = False, unitriangular: bool = False
) -> Tensor:
    """Returns the solution of ``op(tri(A)) @ x = b``. A zero on the diagonal gives inf or NaN.

    Args:
        A: ``(*, n, n)``.
        b: ``(*, n)``.
    """
    if not (upper or transpose or unitriangular):
        return _trsv(A, b)
    return _trsv(A, b, upper=upper, transpose=transpose, unitriangular=unitriangular)


def trsv_(
    b: Tensor, A: Tensor, *, upper: bool = False, transpose: bool = False, unitriangular: bool = False
) -> Tensor:
    """Overwrites ``b`` with the result of :func:`trsv`, and returns it."""
    if not (upper or transpose or unitriangular):
        return _trsv_(b, A)
    return _trsv_(b, A, upper=upper, transpose=transpose, unitriangular=unitriangular)


def trmv(
    A: Tensor, x: Tensor, *, upper: bool = False, transpose: bool = False, unitriangular: bool = False
) -> Tensor:
    """Returns the triangular product ``op(tri(A)) @ x``.

    Args:
        A: ``(*, n, n)``.
        x: ``(*, n)``.
    """
    if not (upper or transpose or unitriangular):
        return _trmv(A, x)
    return _trmv(A, x, upper=upper, transpose=transpose, unitriangular=unitriangular)


def trmv_(
    x: Tensor, A: Tensor, *, upper: bool = False, transpose: bool = False, unitriangular: bool = False
) -> Tensor:
    """Overwrites ``x`` with the result of :func:`trmv`, and returns it."""
    if not (upper or transpose or unitriangular):
        return _trmv_(x, A)
    return _trmv_(x, A, upper=upper, transpose=transpose, unitriangular=unitriangular)


def trsm(
    A: Tensor,
    B: Tensor,
    *,
    upper: bool = False,
    transpose: bool = False,
    unitriangular: bool = False,
    left: bool = True,
) -> Tensor:
    """Returns the solution of ``op(tri(A)) @ X = B``, or with ``left=False`` of ``X @ op(tri(A)) = B``.

    Args:
        A: ``(*, n, n)``.
        B: ``(*, n, k)``, or ``(*, k, n)`` with ``left=False``.
    """
    if left and not (upper or transpose or unitriangular):
        return _trsm(A, B)
    return _trsm(A, B, upper=upper, transpose=transpose, unitriangular=unitriangular, left=left)


SHARDING.update(
    trsv=Labels({"A": "..", "b": "."}, ["."]),
    trmv=Labels({"A": "..", "x": "."}, ["."]),
    trsm=lambda given: Labels({"A": "..", "B": side_labels(given)}, [side_labels(given)]),
)
