"""Many small matrix-vector products, addressed by offsets or by indices."""

import torch
from torch import Tensor

from glass_torch._ops import _scalars
from glass_torch._ops._labels import SHARDING, Arguments, Labels, matrix_labels

__all__ = ["gemv_indexed", "gemv_segmented", "gemv_segmented_"]

_gemv_segmented = torch.ops.glass.gemv_segmented.default
_gemv_segmented_ = torch.ops.glass.gemv_segmented_.default
_gemv_indexed = torch.ops.glass.gemv_indexed.default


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


def _indexed_labels(arguments: Arguments) -> Labels:
    return Labels({"A": "." + matrix_labels(arguments), "x": ".j", "y": ".i"}, [".i"])


def _indexed_adjoint_labels(arguments: Arguments) -> Labels:
    operands = _indexed_labels(arguments).operands
    return Labels(operands, [labels for name, labels in operands.items() if name not in arguments])


_SEGMENTED_LABELS = Labels(dict.fromkeys(["A", "x", "y", "s", "s_scale"], "."), ["."])

SHARDING.update(
    gemv_segmented=_SEGMENTED_LABELS,
    gemv_indexed=_indexed_labels,
    _segmented_adjoint=_SEGMENTED_LABELS,
    _indexed_adjoint=_indexed_adjoint_labels,
)
