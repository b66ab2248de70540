"""``scan``: a Python loop, or inside ``fuse`` a loop in the kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map, tree_map_only, tree_unflatten

from glass_torch._fusion.loops import can_open_loop, close_loop, open_loop, reopens_for


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any, *, reverse: bool = False
) -> tuple[Any, Any]:
    """Runs ``carry, y = step(carry, x)`` for each ``x`` along the first dimension of ``xs``.

    Returns the last carry, and each ``y`` stacked at the place of its ``x``. All of these are pytrees, in
    which ``None`` stays ``None``. Inside :func:`fuse` the loop runs in the kernel, and its carry must keep
    its shapes.

    Args:
        init: The first carry.
        reverse: Whether to start from the last ``x``.
    """
    sequences = [leaf for leaf in tree_flatten(xs)[0] if leaf is not None]
    if not sequences or not all(isinstance(leaf, Tensor) and leaf.dim() > 0 for leaf in sequences):
        raise ValueError(
            "scan: xs must hold at least one tensor, and only tensors that have a first dimension"
        )
    length = sequences[0].shape[0]
    if any(leaf.shape[0] != length for leaf in sequences):
        raise ValueError(
            f"scan: the tensors of xs must have one length, but have {[leaf.shape[0] for leaf in sequences]}"
        )

    if length == 0:
        # Only a step can tell what the ys look like.
        _, y = step(init, tree_map_only(Tensor, lambda leaf: leaf.new_zeros(leaf.shape[1:]), xs))
        return init, tree_map_only(Tensor, lambda leaf: leaf.new_zeros(0, *leaf.shape), y)
    if can_open_loop():
        return _as_loop(step, init, xs, reverse)

    carry, ys = init, []
    leaves, structure = tree_flatten(xs)
    rows = list(zip(*([None] * length if leaf is None else leaf.unbind() for leaf in leaves), strict=True))
    for row in reversed(rows) if reverse else rows:
        carry, y = step(carry, tree_unflatten(row, structure))
        ys.append(y)
    return carry, tree_map(_stack, *(ys[::-1] if reverse else ys))


def _stack(*rows: Any) -> Tensor | None:
    return (
        None
        if rows[0] is None
        else torch.stack([row if isinstance(row, Tensor) else torch.tensor(row) for row in rows])
    )


def _tensors_of(tree: Any) -> tuple[list[Tensor], Callable[[Sequence[Tensor]], Any], Any]:
    """Its tensors, a function that puts others in their places, and its structure."""
    leaves, structure = tree_flatten(tree)

    def put_back(tensors: Sequence[Tensor]) -> Any:
        remaining = iter(tensors)
        return tree_unflatten([None if leaf is None else next(remaining) for leaf in leaves], structure)

    tensors = [
        leaf if isinstance(leaf, Tensor) else torch.tensor(leaf) for leaf in leaves if leaf is not None
    ]
    return tensors, put_back, (structure, [leaf is None for leaf in leaves])


def _as_loop(
    step: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any, reverse: bool
) -> tuple[Any, Any]:
    firsts, as_carry, structure = _tensors_of(init)
    sequences, as_x, _ = _tensors_of(xs)
    # A number takes the dtype of the tensors that it is combined with, as it would in a Python loop.
    dtype = next((tensor.dtype for tensor in sequences if tensor.is_floating_point()), None)
    given = [leaf for leaf in tree_flatten(init)[0] if leaf is not None]
    firsts = [
        torch.tensor(leaf, dtype=dtype) if isinstance(leaf, float) else first
        for leaf, first in zip(given, firsts, strict=True)
    ]
    carries, rows = open_loop(firsts, sequences)
    carry, y = step(as_carry(carries), as_x(rows))
    nexts, _, next_structure = _tensors_of(carry)
    if next_structure != structure:
        raise ValueError("scan: inside fuse, a step must return a carry with the structure of init")
    if reopens_for(firsts, nexts):
        promoted = [first.to(each.dtype) for first, each in zip(firsts, nexts, strict=True)]
        return _as_loop(step, as_carry(promoted), xs, reverse)
    ys, as_y, _ = _tensors_of(y)
    lasts, stacks = close_loop(nexts, ys, sequences[0], reverse)
    return as_carry(lasts), as_y(stacks)
