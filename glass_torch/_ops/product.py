"""Matrix-vector, outer and matrix products."""

import torch
from torch import Tensor

from glass_torch._ops import _scalars
from glass_torch._ops._labels import SHARDING, Arguments, Labels, matrix_labels

__all__ = ["gemv", "gemv_", "ger", "ger_", "matmul"]

_gemv = torch.ops.glass.gemv.default
_gemv_ = torch.ops.glass.gemv_.default
_ger = torch.ops.glass.ger.default
_ger_ = torch.ops.glass.ger_.default
_matmul = torch.ops.glass.matmul.default

# Compared by identity, so that a tensor which holds 1 is still refused.
_ONE = 1


def gemv(
    A: Tensor,
    x: Tensor,
    y: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transpose: bool = False,
) -> Tensor:
    """Returns the matrix-vector product ``alpha * op(A) @ x + beta * y``.

    Args:
        A: ``(*, m, n)``.
        x: ``(*, n)``, or ``(*, m)`` when transposed.
        y: ``(*, m)``, or ``(*, n)`` when transposed. Not read when ``beta`` is 0; ``None`` drops the term.
    """
    if alpha is beta is _ONE and not transpose:
        return _gemv(A, x, y)
    return _scalars.call(_gemv, A, x, y, alpha=alpha, beta=beta, transpose=transpose)


def gemv_(
    y: Tensor, A: Tensor, x: Tensor, *, alpha: float = 1, beta: float = 1, transpose: bool = False
) -> Tensor:
    """Overwrites ``y`` with the result of :func:`gemv`, and returns it."""
    if alpha is beta is _ONE and not transpose:
        return _gemv_(y, A, x)
    return _scalars.call(_gemv_, y, A, x, alpha=alpha, beta=beta, transpose=transpose)


def ger(A: Tensor | None, x: Tensor, y: Tensor, *, alpha: float = 1) -> Tensor:
    """Returns the rank-one update ``A + alpha * outer(x, y)``.

    Args:
        A: ``(*, m, n)``, or ``None`` for the outer product alone.
        x: ``(*, m)``.
        y: ``(*, n)``.
    """
    return _scalars.call(_ger, A, x, y, alpha=alpha)


def ger_(A: Tensor, x: Tensor, y: Tensor, *, alpha: float = 1) -> Tensor:
    """Overwrites ``A`` with the result of :func:`ger`, and returns it."""
    return _scalars.call(_ger_, A, x, y, alpha=alpha)


def matmul(A: Tensor, B: Tensor, C: Tensor | None = None, *, alpha: float = 1, beta: float = 1) -> Tensor:
    """Returns the matrix product ``alpha * A @ B + beta * C``. For a vector operand, use :func:`gemv`.

    Args:
        A: ``(*, m, k)``.
        B: ``(*, k, n)``.
        C: ``(*, m, n)``. Not read when ``beta`` is 0; ``None`` drops the term.
    """
    if alpha is beta is _ONE:
        return _matmul(A, B, C)
    return _scalars.call(_matmul, A, B, C, alpha=alpha, beta=beta)


def _product_labels(arguments: Arguments) -> Labels:
    # A block of a triangle is not a triangle.
    i, j = ".." if arguments.get("keep") else "ij"
    return Labels({"A": f"{i}k", "B": f"k{j}", "C": i + j}, [i + j], () if "C" in arguments else ("A", "B"))


SHARDING.update(
    gemv=lambda arguments: Labels({"A": matrix_labels(arguments), "x": "j", "y": "i"}, ["i"]),
    ger=Labels({"A": "ij", "x": "i", "y": "j"}, ["ij"]),
    matmul=_product_labels,
    _product=_product_labels,
    _ger_gradients=Labels({"G": "ij", "x": "i", "y": "j"}, ["i", "j"]),
)
