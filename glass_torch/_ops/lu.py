"""General solves, inverses and determinants, by LU with partial pivoting."""

from typing import NamedTuple

import torch
from torch import Tensor

from glass_torch._ops._labels import SHARDING, Labels, side_labels
from glass_torch._results import result_of

__all__ = [
    "cholesky_inverse",
    "det",
    "inv",
    "inv_ex",
    "lu_factor",
    "lu_factor_ex",
    "lu_solve",
    "slogdet",
    "solve",
    "solve_ex",
]

_cholesky_inverse = torch.ops.glass.cholesky_inverse.default
_det = torch.ops.glass.det.default
_inv = torch.ops.glass.inv.default
_inv_ex = torch.ops.glass.inv_ex.default
_lu_factor = torch.ops.glass.lu_factor.default
_lu_factor_ex = torch.ops.glass.lu_factor_ex.default
_lu_solve = torch.ops.glass.lu_solve.default
_slogdet = torch.ops.glass.slogdet.default
_solve = torch.ops.glass.solve.default
_solve_ex = torch.ops.glass.solve_ex.default

# A compiler must keep these calls for their errors, even if nothing uses their results.
for _name in "inv", "lu_factor", "solve", "_solve":
    torch.fx.node.has_side_effect(getattr(torch.ops.glass, _name))
    torch.fx.node.has_side_effect(getattr(torch.ops.glass, _name).default)


@result_of("solve_ex")
class SolveEx(NamedTuple):
    result: Tensor
    info: Tensor


@result_of("inv_ex")
class InvEx(NamedTuple):
    inverse: Tensor
    info: Tensor


@result_of("slogdet")
class Slogdet(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


@result_of("lu_factor")
class LuFactor(NamedTuple):
    LU: Tensor
    pivots: Tensor


@result_of("lu_factor_ex")
class LuFactorEx(NamedTuple):
    LU: Tensor
    pivots: Tensor
    info: Tensor


def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """Returns the solution of ``A @ X = B``, or of ``X @ A = B`` unless ``left``. It waits for the GPU.

    Args:
        A: ``(*, n, n)``.
        B: ``(*, n, k)``, or ``(*, k, n)`` unless ``left``. As in :func:`torch.linalg.solve`, it holds vectors
            if its shape is ``(n,)`` or ``A.shape[:-1]``.

    Raises:
        torch.linalg.LinAlgError: Names the first batch item that is singular.
    """
    return _solve(A, B) if left is True else _solve(A, B, left=left)


def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> SolveEx:
    """Like :func:`solve`, but reports failure in a tensor. It waits for the GPU only with ``check_errors``.

    Returns:
        A named tuple ``(result, info)``. ``info`` is int32 of the shape of ``A``'s batch: 0, or the number of
        the first pivot that is zero.
    """
    if left is True and check_errors is False:
        results = _solve_ex(A, B)
    else:
        results = _solve_ex(A, B, left=left, check_errors=check_errors)
    return SolveEx(results[0], results[1])


def inv(A: Tensor) -> Tensor:
    """Returns the inverse of ``A``, which is ``(*, n, n)``. It waits for the GPU.

    Raises:
        torch.linalg.LinAlgError: Names the first batch item that is singular.
    """
    return _inv(A)


def inv_ex(A: Tensor, *, check_errors: bool = False) -> InvEx:
    """Like :func:`inv`, but returns a named tuple ``(inverse, info)``, as :func:`solve_ex` does."""
    results = _inv_ex(A) if check_errors is False else _inv_ex(A, check_errors=check_errors)
    return InvEx(results[0], results[1])


def det(A: Tensor) -> Tensor:
    """Returns the determinant of ``A``, which is ``(*, n, n)``. Its gradient is right at any rank."""
    return _det(A)


def slogdet(A: Tensor) -> Slogdet:
    """Returns a named tuple ``(sign, logabsdet)``, which is ``(0, -inf)`` for a singular matrix."""
    results = _slogdet(A)
    return Slogdet(results[0], results[1])


def lu_factor(A: Tensor, *, pivot: bool = True) -> LuFactor:
    """Returns the LU factorisation of ``A``, which is ``(*, m, n)``, as LAPACK does. It waits for the GPU.

    Returns:
        A named tuple ``(LU, pivots)``. ``LU`` has ``L`` below its diagonal and ``U`` on and above it. Step
        ``k`` exchanged row ``k`` with row ``pivots[k]``, which is int32 and counts from 1.

    Raises:
        torch.linalg.LinAlgError: Names the first batch item that has a pivot of zero.
    """
    results = _lu_factor(A, pivot=pivot)
    return LuFactor(results[0], results[1])


def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> LuFactorEx:
    """Like :func:`lu_factor`, but returns a named tuple ``(LU, pivots, info)``, as :func:`solve_ex` does."""
    if pivot is True and check_errors is False:
        results = _lu_factor_ex(A)
    else:
        results = _lu_factor_ex(A, pivot=pivot, check_errors=check_errors)
    return LuFactorEx(results[0], results[1], results[2])


def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """Returns the solution of ``A @ X = B``, or of ``X @ A = B`` unless ``left``, given ``lu_factor(A)``.

    Args:
        LU: ``(*, n, n)``.
        pivots: ``(*, n)``, int32 from 1 to ``n``.
        B: ``(*, n, k)``, or ``(*, k, n)`` unless ``left``.
        adjoint: Whether to solve with ``A.mT``.
    """
    if left is True and adjoint is False:
        return _lu_solve(LU, pivots, B)
    return _lu_solve(LU, pivots, B, left=left, adjoint=adjoint)


def cholesky_inverse(L: Tensor, upper: bool = False) -> Tensor:
    """Returns the inverse of ``L @ L.mT``, or of ``L.mT @ L`` when ``upper`` is set.

    Args:
        L: ``(*, n, n)``. The other triangle is not read, and its gradient is zero.
    """
    return _cholesky_inverse(L, upper)


SHARDING.update(
    cholesky_inverse=Labels({"L": ".."}, [".."]),
    det=Labels({"A": ".."}, [""]),
    inv=Labels({"A": ".."}, [".."]),
    inv_ex=Labels({"A": ".."}, ["..", ""]),
    lu_factor=Labels({"A": ".."}, ["..", "."]),
    lu_factor_ex=Labels({"A": ".."}, ["..", ".", ""]),
    lu_solve=lambda given: Labels({"LU": "..", "pivots": ".", "B": side_labels(given)}, [side_labels(given)]),
    slogdet=Labels({"A": ".."}, ["", ""]),
    _solve=lambda given: Labels({"A": "..", "B": side_labels(given)}, [side_labels(given)]),
    # `info` is no sum over the right-hand sides, so they stay together.
    _solve_ex=Labels({"A": "..", "B": ".."}, ["..", ""]),
    _sandwich=Labels({"X": "..", "M": ".."}, [".."]),
    _det_gradient=Labels({"A": "..", "weight": ""}, [".."]),
)
