"""Operators that copy elements. Views need no rule."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from glass_torch._fusion.draft import RefusedError, Value, dense_strides
from glass_torch._fusion.rules.table import Dtype, define, rule

# Each element of the result is one of an operand's, or 0.
ONLY_MOVE = {
    *("index", "index_select", "gather", "take", "roll", "repeat", "block_diag", "index_copy"),
    *(f"{view}_{use}" for view in ("slice", "select", "diagonal") for use in ("scatter", "backward")),
}


def cat(tensors: Sequence[Value], dim: int = 0) -> Value:
    shape = list(tensors[0].shape)
    shape[dim] = sum(part.shape[dim] for part in tensors)
    whole, strides, first = tensors[0].zeros(shape), dense_strides(shape), 0
    for part in tensors:
        if part.rank != len(shape) or any(
            a != b for i, (a, b) in enumerate(zip(part.shape, shape, strict=True)) if i != dim % len(shape)
        ):
            raise RefusedError(f"the shapes {tensors[0].shape} and {part.shape} cannot be joined")
        whole = whole.embed(part, strides, first * strides[dim])
        first += part.shape[dim]
    return whole


def tril(A: Value, diagonal: int = 0) -> Value:
    m, n = A.mT.shape[:-3:-1]
    return A.draft.band(m, n, -diagonal, m).where(A, 0)


def triu(A: Value, diagonal: int = 0) -> Value:
    m, n = A.mT.shape[:-3:-1]
    return A.draft.band(m, n, -n, -diagonal).where(A, 0)


def _diag_embed(x: Value, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    whole = torch.empty(()).expand(x.shape).diag_embed(offset, dim1, dim2).contiguous()
    diagonal = whole.diagonal(offset, dim1, dim2)
    return x.zeros(whole.shape).embed(x, diagonal.stride(), int(diagonal.storage_offset()))


def _scatter_into(view: Callable[..., Tensor], x: Value, src: Value, *args: Any, **kwargs: Any) -> Value:
    window = view(torch.empty(x.shape), *args, **kwargs)
    if window.shape != src.shape:
        raise RefusedError(f"a tensor of shape {src.shape} cannot fill a part of shape {tuple(window.shape)}")
    return x.embed(src, window.stride(), int(window.storage_offset()))


def _pad(x: Value, pad: Sequence[int], value: float = 0) -> Value:
    for dim, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), start=1):
        shape = list(x.shape)
        shape[-dim] += max(before, 0) + max(after, 0)
        strides = dense_strides(shape)
        x = x.draft.constant([value]).expand(shape).embed(x, strides, max(before, 0) * strides[-dim])
        # Cropping first could leave nothing, and no value is empty.
        x = x.narrow(-dim, max(-before, 0), shape[-dim] + min(before, 0) + min(after, 0))
    return x


def _as_window(positions: Tensor, leading: Value | None = None) -> tuple[list[int], int] | None:
    """The strides and the offset that give these positions, if any do, or those along a last dimension."""
    offset = int(positions.flatten()[0])
    steps = [
        int(positions.diff(dim=dim).flatten()[0]) if n > 1 else 0 for dim, n in enumerate(positions.shape)
    ]
    is_linear = all((positions.diff(dim=dim) == step).all() for dim, step in enumerate(steps))
    outer = dense_strides(leading.shape)[:-1] if leading else ()
    return ([*outer, *steps], offset) if is_linear and positions.min() >= 0 else None


def gather(x: Value, positions: Tensor) -> Value:
    """``x[..., positions]``, with 0 for a position of -1."""
    shape = (*x.shape[:-1], *positions.shape)
    # A window that overlaps itself is refused.
    with contextlib.suppress(RefusedError):
        if window := _as_window(positions, x):
            return x.view(shape, *window)
    return x.draft.apply("take", [x], positions.flatten().tolist())[0].reshape(*shape)


def scatter(base: Value, part: Value, positions: Tensor, accumulate: bool) -> Value:
    """``base``, with ``part`` written at or added to ``base[..., positions]``. The last write counts."""
    with contextlib.suppress(RefusedError):
        if window := _as_window(positions, base):
            return base.embed(base.view(part.shape, *window) + part if accumulate else part, *window)
    writers: list[list[int]] = [[] for _ in range(base.shape[-1])]
    for source, position in enumerate(positions.flatten().tolist()):
        writers[position].append(source)
    part = part.reshape(*base.shape[:-1], positions.numel())
    if not accumulate:
        last = torch.tensor([sources[-1] if sources else -1 for sources in writers])
        return base.draft.constant((last >= 0).tolist(), (len(last),)).where(gather(part, last), base)
    most = max(map(len, writers))
    terms = gather(part, torch.tensor([sources + [-1] * (most - len(sources)) for sources in writers]))
    return base + base.draft.apply("sum", [terms])[0]


def _places(x: Value) -> Tensor:
    return torch.arange(math.prod(x.shape)).view(x.shape)


def _flat(x: Value) -> Value:
    return x.reshape(math.prod(x.shape))


@rule("any_movement", Dtype.COMMON, indices="index indices")
def _move(operator: Any, arguments: dict[str, Any]) -> Value:
    """Finds where each element goes by running the operator on their numbers."""
    operands: list[Value] = []

    def numbered(x: Value) -> Tensor:
        numbers = _places(x) + 1 + sum(math.prod(earlier.shape) for earlier in operands)
        operands.append(x)
        return numbers

    positions = operator(**tree_map_only(Value, numbered, arguments)) - 1
    if positions.numel() == 0:
        raise RefusedError("its result is empty")
    x, kept = operands[0], 0
    if len(operands) > 1:
        return gather(cat(list(map(_flat, operands))), positions)
    with contextlib.suppress(RefusedError):
        if window := _as_window(positions):
            return x.view(positions.shape, *window)
    # Leading dimensions that it leaves alone may be the steps of a scan.
    while kept < x.rank - 1 and positions.shape[:1] == x.shape[kept : kept + 1]:
        size = math.prod(x.shape[kept + 1 :])
        within = positions - size * torch.arange(len(positions)).view(-1, *[1] * (positions.dim() - 1))
        if not ((within == within[0]) & (within >= 0) & (within < size)).all():
            break
        positions, kept = within[0], kept + 1
    return gather(x.reshape(*x.shape[:kept], math.prod(x.shape[kept:])), positions)


def _write_at(x: Value, positions: Tensor, values: Value, accumulate: bool) -> Value:
    if positions.numel() == 0:
        return x
    values = values.reshape(*values.shape[max(values.rank - positions.dim(), 0) :])
    return scatter(_flat(x), values.expand(positions.shape), positions, accumulate).reshape(*x.shape)


@rule("index_put _index_put_impl", Dtype.COMMON, indices="indices")
def _index_put(
    x: Value, indices: Sequence[Tensor | None], values: Value, accumulate: bool = False, *_: Any
) -> Value:
    return _write_at(x, torch.ops.aten.index(_places(x), indices), values, accumulate)


@rule("index_add", Dtype.COMMON, indices="index")
def _index_add(x: Value, dim: int, index: Tensor, source: Value, alpha: float = 1) -> Value:
    return _write_at(x, _places(x).index_select(dim, index), source * alpha, accumulate=True)


define(
    Dtype.ASKED,
    cat=cat,
    stack=lambda tensors, dim=0: cat([part.unsqueeze(dim) for part in tensors], dim),
)
define(
    Dtype.COMMON,
    clone=lambda x, **_: x,
    flip=lambda x, dims: x.flip(*dims),
    tril=tril,
    triu=triu,
    diag_embed=_diag_embed,
    constant_pad_nd=_pad,
    slice_scatter=functools.partial(_scatter_into, torch.ops.aten.slice),
    select_scatter=functools.partial(_scatter_into, torch.select),
    diagonal_scatter=functools.partial(_scatter_into, torch.diagonal),
)
