"""Eigenvalues, singular values, and the QR and polar decompositions."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from glass_torch._ops._labels import SHARDING, Labels
from glass_torch._results import result_of

__all__ = ["eigh", "eigvalsh", "polar", "qr", "svd", "svdvals"]

_eigh = torch.ops.glass.eigh.default
_eigvalsh = torch.ops.glass.eigvalsh.default
_polar = torch.ops.glass.polar.default
_qr = torch.ops.glass.qr.default
_svd = torch.ops.glass.svd.default
_svdvals = torch.ops.glass.svdvals.default


@result_of("eigh")
class Eigh(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


@result_of("svd")
class Svd(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


@result_of("qr")
class Qr(NamedTuple):
    Q: Tensor
    R: Tensor


@result_of("polar")
class Polar(NamedTuple):
    U: Tensor
    H: Tensor


def eigh(A: Tensor, UPLO: Literal["L", "U"] = "L") -> Eigh:
    """Returns the eigenvalues of the symmetric matrix ``A``, ascending, and its eigenvectors as columns.

    In each eigenvector, the first element whose magnitude is within 1% of the largest is positive.

    Args:
        A: ``(*, n, n)``. Its gradient is symmetric.
        UPLO: Whether the lower or the upper triangle is read.
    """
    results = _eigh(A, UPLO)
    return Eigh(results[0], results[1])


def eigvalsh(A: Tensor, UPLO: Literal["L", "U"] = "L") -> Tensor:
    """Like :func:`eigh`, but finds only the eigenvalues."""
    return _eigvalsh(A, UPLO)


def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> Svd:
    """Returns a named tuple ``(U, S, Vh)`` with ``A = U[..., :k] @ diag(S) @ Vh[..., :k, :]``.

    ``S`` descends. The rows of ``Vh``, or the columns of ``U`` if ``A`` is wide, have the signs of
    :func:`eigh`'s vectors.

    Args:
        A: ``(*, m, n)``, with ``k = min(m, n)``.
        full_matrices: Whether ``U`` and ``Vh`` are square. Otherwise each has ``k`` vectors.
        driver: cuSOLVER's method for a matrix that is too large for our kernels. The default is ``"gesvd"``.
    """
    results = _svd(A, full_matrices) if driver is None else _svd(A, full_matrices, driver=driver)
    return Svd(results[0], results[1], results[2])


def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """Like :func:`svd`, but finds only the singular values."""
    return _svdvals(A) if driver is None else _svdvals(A, driver=driver)


def qr(A: Tensor, mode: Literal["reduced", "complete", "r"] = "reduced") -> Qr:
    """Returns a named tuple ``(Q, R)`` with ``A = Q @ R``, with the signs that LAPACK gives them.

    Args:
        A: ``(*, m, n)``.
        mode: ``Q`` has ``min(m, n)`` columns if this is ``"reduced"``, and ``m`` if it is ``"complete"``. If
            it is ``"r"``, ``Q`` is empty and ``R`` is the reduced one.
    """
    results = _qr(A, mode)
    return Qr(results[0], results[1])


def polar(A: Tensor) -> Polar:
    """Returns a named tuple ``(U, H)`` with ``A = U @ H``. Its derivatives hold at tied singular values too.

    ``U`` is the nearest matrix to ``A`` that has orthonormal columns, and ``H`` is symmetric and positive
    semidefinite. A square ``U`` is a reflection if ``det(A)`` is negative.

    Args:
        A: ``(*, m, n)``, with ``m >= n``.
    """
    results = _polar(A)
    return Polar(results[0], results[1])


SHARDING.update(
    eigh=Labels({"A": ".."}, [".", ".."]),
    eigvalsh=Labels({"A": ".."}, ["."]),
    polar=Labels({"A": ".."}, ["..", ".."]),
    svd=Labels({"A": ".."}, ["..", ".", ".."]),
    svdvals=Labels({"A": ".."}, ["."]),
    _qr=Labels({"A": ".."}, ["..", ".."]),
    _qr_triangle=Labels({"A": ".."}, [".."]),
    _solve_skew=Labels({"H": "..", "C": ".."}, [".."]),
)
