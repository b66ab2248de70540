"""Typed wrappers of ``torch.ops.glass.*``.

In the docstrings, ``op(A)`` is ``A.mT`` when ``transpose`` is set, else ``A``. ``tri(A)`` is the lower
triangle of ``A``, or the upper when ``upper`` is set, with ones on the diagonal when ``unitriangular`` is
set; ``upper`` names the stored triangle, before ``op``. What ``tri`` leaves out is never read, and its
gradient is zero.

``*`` stands for batch dimensions, which broadcast as in :func:`torch.matmul`. Operands may have any strides
and share one dtype: float32, float64, float16 or bfloat16. Results are contiguous. Every function is
differentiable to any order, in reverse and forward mode. ``alpha`` and ``beta`` are Python numbers.
"""

import torch
from torch import Tensor

from glass_torch import _library, _scalars
from glass_torch._results import CholeskyEx

_library.load()

# On small problems a call's time is the host's. Looking an overload up would add a fifth to it, and each
# keyword a tenth, so overloads are looked up here, and keywords that all have their defaults are left out.
_transpose = torch.ops.glass.transpose.default
_gemv = torch.ops.glass.gemv.default
_gemv_ = torch.ops.glass.gemv_.default
_ger = torch.ops.glass.ger.default
_ger_ = torch.ops.glass.ger_.default
_trsv = torch.ops.glass.trsv.default
_trsv_ = torch.ops.glass.trsv_.default
_trmv = torch.ops.glass.trmv.default
_trmv_ = torch.ops.glass.trmv_.default
_gemv_segmented = torch.ops.glass.gemv_segmented.default
_gemv_segmented_ = torch.ops.glass.gemv_segmented_.default
_gemv_indexed = torch.ops.glass.gemv_indexed.default
_matmul = torch.ops.glass.matmul.default
_trsm = torch.ops.glass.trsm.default
_cholesky = torch.ops.glass.cholesky.default
_cholesky_ex = torch.ops.glass.cholesky_ex.default
_cholesky_solve = torch.ops.glass.cholesky_solve.default
_solve_spd = torch.ops.glass.solve_spd.default

# A compiler must keep the call for its error, even if nothing uses the factor.
torch.fx.node.has_side_effect(_cholesky)
torch.fx.node.has_side_effect(torch.ops.glass.cholesky)

# Compared by identity, so that a tensor which holds 1 is still refused.
_ONE = 1


def transpose(A: Tensor) -> Tensor:
    """Returns a new contiguous tensor equal to ``A.mT``, bit for bit.

    Args:
        A: ``(*, m, n)``, of any dtype.
    """
    return _transpose(A)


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


def gemv_segmented(
    A: Tensor,
    x: Tensor,
    y: Tensor,
    a_offsets: Tensor,
    x_offsets: Tensor,
    y_offsets: Tensor,
    s: Tensor | None = None,
    s_offsets: Tensor | None = None,
    s_scale: Tensor | None = None,
    *,
    m: int,
    n: int,
    ld: int | None = None,
    row_major: bool = False,
    transpose: bool = False,
    alpha: float = 1,
    beta: float | None = None,
    accumulate: bool = False,
) -> Tensor:
    """Runs many ``m x n`` matrix-vector products that are addressed by element offset into flat buffers.

    Returns ``y`` with the run of each segment ``k`` replaced by::

        alpha * op(A_k) @ x_k + beta * y_k + s_scale[k] * s_k

    Elements that no segment addresses keep their value. Reads may overlap freely. Output runs must be
    disjoint unless ``accumulate`` is set; CUDA cannot verify that without waiting, so validate a new set of
    offsets once with :func:`~glass_torch.check_segments`.

    Args:
        A, x, y, s: Buffers ``(*, length)``.
        a_offsets, x_offsets, y_offsets, s_offsets: ``(S,)``, int32 or int64, shared by the whole batch: where
            each segment's matrix and contiguous vectors start.
        s_scale: ``(*, S)``. ``s``, ``s_offsets`` and ``s_scale`` come all together or not at all.
        m, n: The rows and columns of every ``A_k``, before ``op``.
        ld: The leading dimension; by default ``m``, or ``n`` with ``row_major``.
        row_major: Element ``(i, j)`` of ``A_k`` is at ``a_offsets[k] + i * ld + j`` if set. The default is
            **column-major**: ``a_offsets[k] + i + j * ld``.
        beta: ``None`` overwrites the run.
        accumulate: Every segment adds to ``y``, and runs may overlap. Excludes ``beta``.
    """
    return _scalars.call(
        _gemv_segmented, A, x, y, a_offsets, x_offsets, y_offsets, s, s_offsets, s_scale,
        m=m, n=n, ld=ld, row_major=row_major, transpose=transpose,
        alpha=alpha, beta=beta, accumulate=accumulate,
    )  # fmt: skip


def gemv_segmented_(
    y: Tensor,
    A: Tensor,
    x: Tensor,
    a_offsets: Tensor,
    x_offsets: Tensor,
    y_offsets: Tensor,
    s: Tensor | None = None,
    s_offsets: Tensor | None = None,
    s_scale: Tensor | None = None,
    *,
    m: int,
    n: int,
    ld: int | None = None,
    row_major: bool = False,
    transpose: bool = False,
    alpha: float = 1,
    beta: float | None = None,
    accumulate: bool = False,
) -> Tensor:
    """Overwrites ``y`` with the result of :func:`gemv_segmented`, and returns it.

    ``x`` and ``y`` may be one buffer as long as no element is both read as ``x`` and written, which is how
    a tree is walked level by level.
    """
    return _scalars.call(
        _gemv_segmented_, y, A, x, a_offsets, x_offsets, y_offsets, s, s_offsets, s_scale,
        m=m, n=n, ld=ld, row_major=row_major, transpose=transpose,
        alpha=alpha, beta=beta, accumulate=accumulate,
    )  # fmt: skip


def gemv_indexed(
    A: Tensor,
    x: Tensor,
    a_index: Tensor | None = None,
    x_index: Tensor | None = None,
    y_index: Tensor | None = None,
    y: Tensor | None = None,
    *,
    out_rows: int | None = None,
    alpha: float = 1,
    transpose: bool = False,
) -> Tensor:
    """Gathers, multiplies and scatters in one pass. For each segment ``k``::

        out[y_index[k]] += alpha * op(A[a_index[k]]) @ x[x_index[k]]

    Args:
        A: ``(*, R, m, n)``.
        x: ``(*, X, n)``, or ``(*, X, m)`` when transposed.
        a_index, x_index, y_index: ``(S,)``, int32 or int64; ``None`` means ``0, 1, 2, ...``. A segment with
            ``-1`` in any index is skipped.
        y: What ``out`` starts as; zeros if ``None``.
        out_rows: The rows of ``out``; ``S`` when there is no ``y_index``. With a ``y_index``, one of ``y``
            and ``out_rows`` is required, so that nothing waits for the GPU.
    """
    return _scalars.call(
        _gemv_indexed, A, x, a_index, x_index, y_index, y, out_rows=out_rows, alpha=alpha, transpose=transpose
    )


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


def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """Returns the lower-triangular ``L`` with ``L @ L.mT = A``, or ``L.mT`` when ``upper`` is set.

    The gradient is symmetric, as that of :func:`torch.linalg.cholesky` is. This is the one operator that
    waits for the GPU; :func:`cholesky_ex` does not.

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
