"""Products, solves and factorisations, PyTorch's and ours. Parameters are named as in our schemas."""

from collections.abc import Callable
from typing import Any

import torch

from glass_torch._fusion.draft import RefusedError, Value, batched
from glass_torch._fusion.rules.movement import cat, tril, triu
from glass_torch._fusion.rules.reductions import sum_of
from glass_torch._fusion.rules.table import UNAVAILABLE, Dtype, Function, Typed, define, rule


def ours(names: str) -> Callable[[Function], Function]:
    return rule(" ".join(f"glass.{name}" for name in names.split()), Dtype.COMMON)


def on_matrices(primitive: str, *matrices: Value, flag: bool | None = None) -> list[Value]:
    return batched(primitive, [(A, 2) for A in matrices], *([] if flag is None else [flag]))


def _op(A: Value, transpose: bool) -> Value:
    return A.mT if transpose else A


def _identity(A: Value) -> Value:
    return A.draft.band(A.mT.shape[-1], A.mT.shape[-1], 0, 0)


def _info(value: Value) -> Typed:
    return Typed(value, torch.int32)


def blend(product: Value, addend: Value | None, alpha: float = 1, beta: float = 1) -> Value:
    """With a beta of 0, the addend is not read."""
    if addend is None:
        return product * alpha
    return product * alpha + (addend * beta if beta != 0 else addend.zeros(addend.shape))


@ours("matmul")
def matmul(A: Value, B: Value, C: Value | None = None, alpha: float = 1, beta: float = 1) -> Value:
    return blend(on_matrices("matmul", A, B)[0], C, alpha, beta)


@ours("gemv")
def gemv(
    A: Value, x: Value, y: Value | None = None, alpha: float = 1, beta: float = 1, transpose: bool = False
) -> Value:
    return blend(matmul(_op(A, transpose), x.unsqueeze(-1)).squeeze(-1), y, alpha, beta)


@ours("ger")
def _ger(A: Value | None, x: Value, y: Value, alpha: float = 1) -> Value:
    return blend(x.unsqueeze(-1) * y.unsqueeze(-2), A, alpha)


@ours("transpose")
def _transpose(A: Value) -> Value:
    return A.mT


@ours("trmv")
def _trmv(
    A: Value, x: Value, upper: bool = False, transpose: bool = False, unitriangular: bool = False
) -> Value:
    triangle = triu(A, unitriangular) if upper else tril(A, -unitriangular)
    return gemv(triangle, x, x if unitriangular else None, transpose=transpose)


@ours("trsm")
def trsm(
    A: Value,
    B: Value,
    upper: bool = False,
    transpose: bool = False,
    unitriangular: bool = False,
    left: bool = True,
) -> Value:
    if not left:
        return trsm(A, B.mT, upper, not transpose, unitriangular).mT
    A = _op(A, transpose)
    if upper == transpose:
        return on_matrices("solve_lower", A, B, flag=unitriangular)[0]
    return on_matrices("solve_lower", A.flip(-2, -1), B.flip(-2), flag=unitriangular)[0].flip(-2)


@ours("trsv")
def _trsv(A: Value, b: Value, **flags: bool) -> Value:
    return trsm(A, b.unsqueeze(-1), **flags).squeeze(-1)


@ours("cholesky_ex")
def _cholesky_ex(A: Value, upper: bool = False, **_: Any) -> tuple[Value, Typed]:
    L, info = on_matrices("cholesky", _op(A, upper))
    return _op(L, upper), _info(info)


@ours("cholesky")
def _cholesky(A: Value, upper: bool = False) -> Value:
    return _cholesky_ex(A, upper)[0]


@ours("cholesky_solve")
def cholesky_solve(B: Value, L: Value, upper: bool = False) -> Value:
    return trsm(L, trsm(L, B, upper, transpose=upper), upper, transpose=not upper)


@ours("cholesky_inverse")
def _cholesky_inverse(L: Value, upper: bool = False) -> Value:
    W = trsm(L, _identity(L), upper, transpose=upper)
    return matmul(W.mT, W)


@ours("solve_spd _solve_spd")
def _solve_spd(A: Value, B: Value, upper: bool = False) -> Value:
    if upper:
        A = A.mT.map("with_derivative", A)
    return on_matrices("solve_spd", A, B)[0]


@ours("lu_factor_ex")
def _lu_factor_ex(A: Value, pivot: bool = True, **_: Any) -> tuple[Value, Typed, Typed]:
    LU, pivots, info = on_matrices("lu", A, flag=pivot)
    return LU, _info(pivots + 1), _info(info)


@ours("lu_factor")
def _lu_factor(A: Value, pivot: bool = True) -> tuple[Value, Typed]:
    LU, pivots, info = _lu_factor_ex(A, pivot)
    return info.value.unsqueeze(-1).unsqueeze(-1).where(torch.nan, LU), pivots


@ours("lu_solve")
def _lu_solve(LU: Value, pivots: Value, B: Value, left: bool = True, adjoint: bool = False) -> Value:
    if not left:
        return _lu_solve(LU, pivots, B.mT, adjoint=not adjoint).mT
    if adjoint:
        X = trsm(LU, trsm(LU, B, upper=True, transpose=True), transpose=True, unitriangular=True)
        return batched("exchange", [(pivots - 1, 1), (X, 2)], True)[0]
    X = batched("exchange", [(pivots - 1, 1), (B, 2)], False)[0]
    return trsm(LU, trsm(LU, X, unitriangular=True), upper=True)


@ours("_solve")
def _solve(A: Value, B: Value, left: bool = True) -> Value:
    return _op(on_matrices("solve", _op(A, not left), _op(B, not left), flag=False)[0], not left)


@ours("_solve_ex")
def _solve_ex(A: Value, B: Value, left: bool = True) -> tuple[Value, Typed]:
    return _solve(A, B, left), _info(on_matrices("lu", _op(A, not left), flag=True)[2])


def _linalg_solve_ex(A: Value, B: Value, left: bool = True, **_: Any) -> tuple[Value | Typed, ...]:
    has_vectors = B.rank == 1 or B.shape == A.shape[:-1]
    X, info = _solve_ex(A, B.unsqueeze(-1) if has_vectors else B, left)
    return X.squeeze(-1) if has_vectors else X, UNAVAILABLE, _info(UNAVAILABLE), info


@ours("inv")
def inv(A: Value) -> Value:
    return _solve(A, _identity(A))


@ours("inv_ex")
def _inv_ex(A: Value, **_: Any) -> tuple[Value, Typed]:
    return _solve_ex(A, _identity(A))


@ours("det")
def _det(A: Value) -> Value:
    return on_matrices("det", A)[0]


@ours("slogdet")
def _slogdet(A: Value) -> list[Value]:
    return on_matrices("slogdet", A)[::-1]


@ours("eigh")
def _eigh(A: Value, UPLO: str = "L", *_: Any) -> list[Value]:
    if UPLO not in ("L", "l", "U", "u"):
        raise RefusedError("UPLO must be 'L' or 'U'")
    return on_matrices("eigh", _op(A, UPLO in "Uu"))


@ours("eigvalsh")
def _eigvalsh(A: Value, UPLO: str = "L") -> Value:
    return _eigh(A, UPLO)[0]


@ours("svd")
def _svd(A: Value, full_matrices: bool = True, **_: Any) -> tuple[Value, Value, Value]:
    n, m = A.mT.shape[-2:]
    U, S, V = on_matrices("full_svd" if full_matrices and m != n else "svd", _op(A, m < n))
    return (V, S, U.mT) if m < n else (U, S, V.mT)


@ours("svdvals")
def _svdvals(A: Value, **_: Any) -> Value:
    return _svd(A, full_matrices=False)[1]


@ours("_qr")
def _qr(A: Value, complete: bool = False) -> list[Value]:
    n, m = A.mT.shape[-2:]
    return on_matrices("full_qr" if complete and m > n else "qr", A)


@ours("_qr_triangle")
def _qr_triangle(A: Value) -> Value:
    return _qr(A)[1]


def _linalg_qr(A: Value, mode: str = "reduced") -> tuple[Value | None, Value]:
    if mode not in ("reduced", "complete", "r"):
        raise RefusedError("mode must be 'reduced', 'complete' or 'r'")
    Q, R = _qr(A, mode == "complete")
    return None if mode == "r" else Q, R


@ours("polar")
def _polar(A: Value) -> list[Value]:
    return on_matrices("polar", A)


def _dot(x: Value, y: Value) -> Value:
    if x.shape != y.shape or x.rank != 1:
        raise RefusedError(f"it needs two vectors of one length, but the shapes are {x.shape} and {y.shape}")
    return sum_of(x * y)


def _cross(a: Value, b: Value, dim: int = -1) -> Value:
    if a.rank != b.rank or a.shape[dim] != 3 or b.shape[dim] != 3:
        raise RefusedError(f"it needs vectors of length 3, but the shapes are {a.shape} and {b.shape}")
    x, y = ([each.narrow(dim, i, 1) for i in range(3)] for each in (a, b))
    return cat([x[i - 2] * y[i - 1] - x[i - 1] * y[i - 2] for i in range(3)], dim)


def _addmm(C: Value, A: Value, B: Value, beta: float = 1, alpha: float = 1) -> Value:
    return matmul(A, B, C, alpha, beta)


define(
    Dtype.COMMON,
    mm=matmul,
    bmm=matmul,
    mv=gemv,
    addmm=_addmm,
    baddbmm=_addmm,
    addmv=lambda y, A, x, beta=1, alpha=1: gemv(A, x, y, alpha, beta),
    addr=lambda A, x, y, beta=1, alpha=1: blend(_ger(None, x, y), A, alpha, beta),
    dot=_dot,
    vdot=_dot,
    linalg_cross=_cross,
    linalg_solve_triangular=trsm,
    linalg_cholesky_ex=_cholesky_ex,
    cholesky_solve=cholesky_solve,
    cholesky_inverse=_cholesky_inverse,
    linalg_lu_factor_ex=_lu_factor_ex,
    linalg_lu_solve=_lu_solve,
    linalg_inv_ex=_inv_ex,
    _linalg_solve_ex=_linalg_solve_ex,
    _linalg_det=lambda A: (_det(A), UNAVAILABLE, _info(UNAVAILABLE)),
    _linalg_slogdet=lambda A: (*_slogdet(A), UNAVAILABLE, _info(UNAVAILABLE)),
    _linalg_check_errors=lambda *_, **__: None,
    _linalg_eigh=_eigh,
    _linalg_svd=lambda A, full_matrices=False, *_, **__: _svd(A, full_matrices),
    linalg_qr=_linalg_qr,
)
