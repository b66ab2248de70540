"""The Cholesky factorisation, and solves with symmetric positive-definite matrices."""

from typing import NamedTuple

import torch
from torch import Tensor

from glass_torch._ops._labels import SHARDING, Labels
from glass_torch._results import result_of

__all__ = ["cholesky", "cholesky_ex", "cholesky_solve", "solve_spd"]

_cholesky = torch.ops.glass.cholesky.default
_cholesky_ex = torch.ops.glass.cholesky_ex.default
_cholesky_solve = torch.ops.glass.cholesky_solve.default
_solve_spd = torch.ops.glass.solve_spd.default

# A compiler must keep the call for its error, even if nothing uses the factor.
torch.fx.node.has_side_effect(_cholesky)
torch.fx.node.has_side_effect(torch.ops.glass.cholesky)


@result_of("cholesky_ex")
class CholeskyEx(NamedTuple):
    L: Tensor
    info: Tensor


def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """Returns the lower-triangular ``L`` with ``L @ L.mT = A``, or ``L.mT`` when ``upper`` is set.

    The gradient is symmetric, as that of :func:`torch.linalg.cholesky` is. It waits for the GPU;
    :func:`cholesky_ex` does not.

    Args:
        A: ``(*, n, n)``, symmetric positive-definite.

    Raises:
        torch.linalg.LinAlgError: Names the first batch item that is not positive-definite.
    """
    return _cholesky(A, upper=upper)


def cholesky_ex(A: Tensor, *, upper: bool = False) -> CholeskyEx:
    """Like :func:`cholesky`, but reports failure in a tensor, and so never waits for the GPU.

    Returns:
        A named tuple ``(L, info)``. ``info`` is int32 of the batch's shape: 0 where the factorisation
        succeeded, and otherwise the order of the first leading minor that is not positive-definite.
    """
    results = _cholesky_ex(A, upper=upper)
    return CholeskyEx(results[0], results[1])  # torch.fx cannot unpack it


def cholesky_solve(B: Tensor, L: Tensor, *, upper: bool = False) -> Tensor:
    """Returns the solution of ``A @ X = B``, given the Cholesky factor of ``A``.

    Args:
        B: ``(*, n, k)``.
        L: ``(*, n, n)``, with ``A = L @ L.mT``, or ``A = L.mT @ L`` when ``upper`` is set. The other triangle
            is not read, and its gradient is zero.
    """
    return _cholesky_solve(B, L, upper=upper)


def solve_spd(A: Tensor, B: Tensor) -> Tensor:
    """Returns the solution of ``A @ X = B`` for symmetric positive-definite ``A``, factored on the way.

    A batch item that is not positive-definite gives NaN. The gradient is that of :func:`torch.linalg.solve`.

    Args:
        A: ``(*, n, n)``. Only the lower triangle is read.
        B: ``(*, n, k)``.
    """
    return _solve_spd(A, B)


_SOLVE_LABELS = Labels({"A": "..", "L": "..", "B": ".j"}, [".j"])

SHARDING.update(
    cholesky=Labels({"A": ".."}, [".."]),
    cholesky_ex=Labels({"A": ".."}, ["..", ""]),
    cholesky_solve=_SOLVE_LABELS,
    solve_spd=_SOLVE_LABELS,
    _solve_spd=_SOLVE_LABELS,
    _cholesky_gradient=Labels({"L": "..", "G": ".."}, [".."]),
    _solve_gradients=Labels({"L": "..", "X": ".j", "G": ".j"}, [".j", ".."]),
    _factor_gradient=Labels({"L": "..", "P": ".j", "Q": ".j"}, [".."]),
)
