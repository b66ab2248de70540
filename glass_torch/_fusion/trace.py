"""One run of a function on traced tensors, and the program that comes of it."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec, _broadcast_to_and_flatten, tree_flatten

from glass_torch._fusion.tracer import Tracer, on_new_thread


class Argument(NamedTuple):
    """A tensor that is an input. The shape is that of one item."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    batch_axis: int | None


class Result(NamedTuple):
    """One leaf of what the function returns."""

    batch_axis: int | None
    # Set if it is not among the program's outputs: a tensor with no elements, or something else.
    empty: Argument | None = None
    other: Any = None
    is_output: bool = False


def flat_output_dims(out_dims: Any, structure: TreeSpec) -> list[int | None]:
    if structure.is_leaf() and isinstance(out_dims, tuple) and len(out_dims) == 1:
        return list(out_dims)
    dims = _broadcast_to_and_flatten(out_dims, structure)
    if dims is None or not all(dim is None or isinstance(dim, int) for dim in dims):
        raise ValueError(
            f"fuse: out_dims is {out_dims}, which does not fit results of the structure {structure}"
        )
    return dims


def checked_axis(dim: int, rank: int, which: str) -> int:
    if not -rank <= dim < rank:
        raise (ValueError if which == "in_dims" else IndexError)(
            f"fuse: {which} has {dim} for a tensor of {rank} dimensions"
        )
    # Dynamo may hold `dim` as a symbol, and indexing makes it a number.
    return list(range(rank))[dim]


class Trace:
    def __init__(self, function: Callable[..., Any], leaves: Sequence[Any], out_dims: Any) -> None:
        """``function`` takes ``leaves``, with a traced tensor in the place of each Argument."""
        self._tracer = Tracer()
        on_new_thread(self._run, function, leaves, out_dims)
        self.further_inputs = self._tracer.further_inputs
        self.captured = [tensor for tensor, _ in self._tracer.captured.values()]
        self.largest_size_read = self._tracer.largest_size_read
        del self._tracer

    def _run(self, function: Callable[..., Any], leaves: Sequence[Any], out_dims: Any) -> None:
        tracer, name = self._tracer, "its function"
        tracer.draft.origin = name
        with tracer.explaining():
            inputs = [tracer.argument(*leaf) if isinstance(leaf, Argument) else leaf for leaf in leaves]
            with tracer.tracing():
                results, self.structure = tree_flatten(function(*inputs))
            tracer.draft.origin = name
            dims = flat_output_dims(out_dims, self.structure)
            self.results = [self._add_output(result, dim) for result, dim in zip(results, dims, strict=True)]
            self.program = tracer.draft.finish() if any(result.is_output for result in self.results) else ""

    def _add_output(self, result: Any, dim: int | None) -> Result:
        if not isinstance(result, Tensor):
            if dim is not None:
                raise ValueError(
                    f"fuse: the function must return only tensors, but one result is {type(result)}"
                )
            return Result(None, other=result)
        axis = None if dim is None else checked_axis(dim, result.dim() + 1, "out_dims")
        if result.numel() == 0:
            return Result(axis, Argument(tuple(result.shape), result.dtype, axis))
        value = self._tracer.read(result)
        if axis is None and value.is_batched:
            raise ValueError("fuse: out_dims has None for a result that differs from item to item")
        self._tracer.draft.output(value, result.dtype, axis or 0)
        return Result(axis, is_output=True)

    def steps_axes(self) -> list[int | None]:
        """The dimension of each input whose size the program leaves open, beside the batch."""
        inputs = re.findall(r"= input \w+ \[(.*?)\]", self.program)
        return [
            len(dims.partition("t(")[0].split()) if re.search(r"t\(\d", dims) else None for dims in inputs
        ]
