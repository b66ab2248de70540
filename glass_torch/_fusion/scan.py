"""``scan``: a Python loop, or inside ``fuse`` a loop in the kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.wrap import dynamo_bypassing_wrapper
from torch.utils._pytree import tree_flatten, tree_map, tree_map_only, tree_unflatten

from glass_torch._fusion.graph_loop import loop_of_subgraph
from glass_torch._fusion.loops import (
    Step,
    can_open_loop,
    close_loop,
    open_loop,
    reopens_for,
    run_once,
    unrolled,
)

_FEWEST_STEPS_IN_LOOP, _MOST_FIRST_STEPS = 4, 4


def scan(step: Step, init: Any, xs: Any, *, reverse: bool = False) -> tuple[Any, Any]:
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
        # In a subgraph of its own, a step that changes Python state breaks the graph, and is then refused.
        if torch.compiler.is_dynamo_compiling():
            return dynamo_bypassing_wrapper(_unwrapped, _as_loop, step, init, xs, reverse)
        return _as_loop(step, init, xs, reverse)
    # Dynamo would unroll the loop. Under one of torch.func's transforms it still must.
    if torch.compiler.is_dynamo_compiling() and not torch._C._are_functorch_transforms_active():
        return _in_graph(step, init, xs, reverse, length)
    return unrolled(step, init, xs, reverse)


def _unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


def _in_graph(step: Step, carry: Any, xs: Any, reverse: bool, length: int) -> tuple[Any, Any]:
    """The first steps run alone, until the carry keeps its shapes. It may have started without a batch."""
    parts: list[Any] = []
    is_steady = False
    while not is_steady and length > _FEWEST_STEPS_IN_LOOP and len(parts) < _MOST_FIRST_STEPS:
        first, rest = (slice(-1, None), slice(-1)) if reverse else (slice(1), slice(1, None))
        before = _kind_of(carry)
        carry, ys = unrolled(step, carry, _steps_of(xs, first), reverse)
        parts.append(ys)
        xs, length, is_steady = (
            _steps_of(xs, rest),
            length - 1,
            before is not None and before == _kind_of(carry),
        )
    if is_steady:
        carry, ys = dynamo_bypassing_wrapper(loop_of_subgraph, _as_loop, step, carry, xs, reverse)
    else:
        carry, ys = unrolled(step, carry, xs, reverse)
    parts.append(ys)
    return carry, tree_map(
        lambda *ys: None if ys[0] is None else torch.cat(ys), *(parts[::-1] if reverse else parts)
    )


def _steps_of(xs: Any, steps: slice) -> Any:
    return tree_map(lambda x: None if x is None else x[steps], xs)


def _kind_of(carry: Any) -> Any:
    """What Dynamo's record of a step depends on, or None if the carry holds anything but tensors."""
    leaves, structure = tree_flatten(carry)
    if not all(leaf is None or isinstance(leaf, Tensor) for leaf in leaves):
        return None
    return structure, [
        None if leaf is None else (leaf.shape, leaf.dtype, leaf.device, leaf.requires_grad) for leaf in leaves
    ]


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


def _as_loop(step: Step, init: Any, xs: Any, reverse: bool) -> tuple[Any, Any]:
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
    carry, y = run_once(step, as_carry(carries), as_x(rows))
    nexts, _, next_structure = _tensors_of(carry)
    if next_structure != structure:
        raise ValueError("scan: inside fuse, a step must return a carry with the structure of init")
    if reopens_for(firsts, nexts):
        promoted = [first.to(each.dtype) for first, each in zip(firsts, nexts, strict=True)]
        return _as_loop(step, as_carry(promoted), xs, reverse)
    ys, as_y, _ = _tensors_of(y)
    lasts, stacks = close_loop(nexts, ys, sequences[0], reverse)
    return as_carry(lasts), as_y(stacks)
