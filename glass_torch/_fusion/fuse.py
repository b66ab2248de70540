"""``fuse``: maps a function over a batch, as one call of ``torch.ops.glass.fused``."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, overload

import torch
from torch import Tensor
from torch.utils._pytree import _broadcast_to_and_flatten, tree_flatten

from glass_torch._fusion.call import Call
from glass_torch._fusion.dynamo import call_in_graph
from glass_torch._fusion.trace import checked_axis
from glass_torch._fusion.tracer import current_tracer

Function = Callable[..., Any]


@overload
def fuse(function: Function, in_dims: Any = 0, out_dims: Any = 0) -> Function: ...
@overload
def fuse(*, in_dims: Any = 0, out_dims: Any = 0) -> Callable[[Function], Function]: ...
def fuse(function: Function | None = None, in_dims: Any = 0, out_dims: Any = 0) -> Function:
    """Returns what ``torch.vmap`` would, but as generated kernels that keep each item's values on the chip.

    It is also a decorator, with or without arguments. The function is traced and compiled at the first call
    for each set of item shapes, dtypes and other arguments. docs/fusion.md lists what it may use.

    Args:
        function: A function of one item.
        in_dims: The batch dimension of each positional argument, or ``None`` for one that all items share.
            It may be one value for all, or a pytree. Keyword arguments are shared.
        out_dims: Where the batch dimension goes in each result.
    """
    if function is None:
        return functools.partial(fuse, in_dims=in_dims, out_dims=out_dims)
    if not callable(function):
        raise TypeError(f"fuse: the function must be callable, but is {type(function)}")
    if not isinstance(in_dims, int | tuple):
        raise ValueError(f"fuse: in_dims must be an int or a tuple, but is {type(in_dims)}")
    has_flat_dims = isinstance(in_dims, int) or all(dim is None or isinstance(dim, int) for dim in in_dims)

    def fused(*args: Any, **kwargs: Any) -> Any:
        # Pytrees would double the host's time for a call, so plain tensors do without.
        if has_flat_dims and not kwargs and all(isinstance(arg, Tensor) for arg in args):
            leaves, structure = list(args), None
            dims: Any = [in_dims] * len(args) if isinstance(in_dims, int) else in_dims
            dims = dims if len(dims) == len(args) else None
        else:
            leaves, structure = tree_flatten((args, kwargs))
            dims = _broadcast_to_and_flatten(in_dims, tree_flatten(args)[1])
        if dims is None:
            raise ValueError(f"fuse: in_dims is {in_dims}, which does not fit the {len(args)} arguments")
        axes = _batch_axes(dims, leaves)
        if torch.compiler.is_dynamo_compiling():
            return call_in_graph(function, leaves, structure, axes, out_dims)
        if current_tracer() is not None:
            return torch.vmap(function, in_dims, out_dims)(*args, **kwargs)
        return Call(function, leaves, structure, axes, out_dims).run()

    return fused if torch.compiler.is_dynamo_compiling() else functools.wraps(function, updated=())(fused)


def _batch_axes(dims: Sequence[Any], leaves: list[Any]) -> list[int | None]:
    """For each leaf. Those of keyword arguments come last, and have no dims."""
    axes: list[int | None] = [None] * len(leaves)
    sizes = []
    for index, (leaf, dim) in enumerate(zip(leaves, dims, strict=False)):
        if dim is None:
            continue
        if not isinstance(dim, int) or not isinstance(leaf, Tensor):
            raise ValueError(
                f"fuse: in_dims has {dim} for {type(leaf)}; give an int for a tensor, and None for others"
            )
        axes[index] = checked_axis(dim, leaf.dim(), "in_dims")
        sizes.append(leaf.shape[dim])
    if not sizes:
        raise ValueError("fuse: at least one argument must have a batch dimension")
    if any(size != sizes[0] for size in sizes):
        raise ValueError(f"fuse: the arguments must have one batch size, but have {sizes}")
    return axes
