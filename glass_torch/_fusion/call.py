"""One call of a fused function: finds a trace that still holds, or makes one, and runs its program."""

import collections
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.utils._pytree import TreeSpec, tree_unflatten

from glass_torch import _explain
from glass_torch._fusion.closure import Paths
from glass_torch._fusion.draft import holds_integers
from glass_torch._fusion.trace import Argument, Trace
from glass_torch._fusion.tracer import FusionError, UnknownIndicesError, hinted

_fused = torch.ops.glass.fused.default

_MOST_SIGNATURES, _MOST_TRACES_OF_SIGNATURE = 256, 8
_FAR_MORE_STEPS = 2**17


def _state_of(tensor: Tensor) -> Any:
    """What a trace has assumed of a tensor that the function closes over. Integers are in its program."""
    if not holds_integers(tensor.dtype):
        return tensor.shape, tensor.dtype
    if tensor.is_cpu or tensor.is_inference():
        return tensor.dtype, tensor.shape, tensor.tolist()
    # Reading them would wait for the GPU.
    return (
        weakref.ref(tensor.untyped_storage()),
        tensor.data_ptr(),
        tensor.shape,
        tensor.stride(),
        tensor._version,
    )


class _Kept:
    """A trace, with the paths to the tensors that it closes over. It keeps none of those alive."""

    def __init__(self, trace: Trace, paths: Paths, device: torch.device) -> None:
        self.trace, self._paths = trace, paths
        self._states = [(paths.tensors[id(tensor)], _state_of(tensor)) for tensor in trace.captured]
        with torch.inference_mode(False), torch._C._DisableFuncTorch():
            self.inputs = [
                paths.tensors[id(tensor)] if is_captured else tensor.to(device)
                for tensor, is_captured in trace.further_inputs
            ]
        trace.captured, trace.further_inputs = [], []

    def further_inputs(self, roots: Sequence[Any]) -> list[Tensor] | None:
        reached = self._paths.follow(roots)
        if reached is None or any(_state_of(reached[path]) != state for path, state in self._states):
            return None
        return [reached[each] if isinstance(each, int) else each for each in self.inputs]


# By the function's code, so that a closure which is made anew for each call is traced once.
_kept: weakref.WeakKeyDictionary[Any, dict[Any, collections.deque[_Kept]]] = weakref.WeakKeyDictionary()


def call_on_leaves(function: Callable[..., Any], leaves: Sequence[Any], structure: TreeSpec | None) -> Any:
    """Without a structure, the leaves are the positional arguments."""
    args, kwargs = (leaves, {}) if structure is None else tree_unflatten(leaves, structure)
    return function(*args, **kwargs)


class Call:
    def __init__(
        self,
        function: Callable[..., Any],
        leaves: Sequence[Any],
        structure: TreeSpec | None,
        axes: Sequence[int | None],
        out_dims: Any,
    ) -> None:
        self._function, self._leaves, self._structure = function, list(leaves), structure
        self._axes, self._out_dims = axes, out_dims
        first, its_axis = next(
            (leaf, axis) for leaf, axis in zip(leaves, axes, strict=True) if axis is not None
        )
        self._first, self._batch = first, first.shape[its_axis]

        # Shared integers, like all that is not a tensor, are treated as if the function closed over them.
        self._tensors: list[Tensor] = []
        self._others: list[Any] = [function]
        self._arguments: list[Argument | None] = []
        for leaf, axis in zip(leaves, axes, strict=True):
            if not isinstance(leaf, Tensor) or (axis is None and holds_integers(leaf.dtype)):
                if isinstance(leaf, Tensor):
                    self._leaves[len(self._arguments)] = leaf = _explain.original_of(leaf)
                self._others.append(leaf)
                self._arguments.append(None)
                continue
            if holds_integers(leaf.dtype):
                raise FusionError(
                    f"glass.fuse cannot fuse a batch of {leaf.dtype}: convert it to a float or bool first"
                )
            shape = tuple(leaf.shape)
            shape = hinted(shape if axis is None else shape[:axis] + shape[axis + 1 :])
            self._arguments.append(Argument(shape, leaf.dtype, axis))
            if 0 not in shape:
                self._tensors.append(leaf)

    def run(self) -> Any:
        if not any(0 not in each.shape for each in self._arguments if each and each.batch_axis is not None):
            return self._run_unfused()
        if not (torch.compiler.is_compiling() or (type(self._first) is not Tensor and is_fake(self._first))):
            return self._launch(*self._find_trace())
        try:
            return self._launch(*self._trace_for_compiler())
        except UnknownIndicesError:
            warnings.warn(
                "glass.fuse is running a function unfused, because the compiler hides the values of an "
                "integer tensor that it is given. Make that tensor inside the function, from Python numbers.",
                stacklevel=3,
            )
            return self._run_unfused()

    def _on_leaves(self, *leaves: Any) -> Any:
        return call_on_leaves(self._function, leaves, self._structure)

    def _run_unfused(self) -> Any:
        return torch.vmap(self._on_leaves, tuple(self._axes), self._out_dims)(*self._leaves)

    def _trace(self, arguments: Sequence[Argument | None]) -> Trace:
        leaves = [leaf if each is None else each for leaf, each in zip(self._leaves, arguments, strict=True)]
        return Trace(self._on_leaves, leaves, self._out_dims)

    def _find_trace(self) -> tuple[Trace, list[Tensor]]:
        function, device = self._function, self._first.device
        by_signature = _kept.setdefault(getattr(function, "__code__", type(function)), {})
        signature = (
            self._structure,
            tuple(self._arguments),
            repr(self._out_dims),
            device,
            torch.get_default_dtype(),
        )
        for kept in tuple(by_signature.get(signature, ())):
            if (inputs := kept.further_inputs(self._others)) is not None:
                return kept.trace, inputs

        trace, paths = self._trace(self._arguments), Paths(self._others)
        if not paths.is_complete or any(id(tensor) not in paths.tensors for tensor in trace.captured):
            warnings.warn(
                "glass.fuse must trace this function at every call, because it cannot tell how the function "
                "reaches all that it reads. Pass its tensors as arguments.",
                stacklevel=4,
            )
            return trace, [
                tensor if is_captured else tensor.to(device) for tensor, is_captured in trace.further_inputs
            ]
        if len(by_signature) >= _MOST_SIGNATURES:
            by_signature.pop(next(iter(by_signature)), None)
        captured = [tensor for tensor, _ in trace.further_inputs]
        kept = _Kept(trace, paths, device)
        by_signature.setdefault(signature, collections.deque(maxlen=_MOST_TRACES_OF_SIGNATURE)).appendleft(
            kept
        )
        return trace, [
            tensor if isinstance(each, int) else each
            for tensor, each in zip(captured, kept.inputs, strict=True)
        ]

    def _trace_for_compiler(self) -> tuple[Trace, list[Tensor]]:
        """The operator ties each symbolic size to its number, unless it is a number of steps."""
        trace = self._trace(self._arguments)
        inputs = [
            tensor
            if is_captured
            else torch.tensor(tensor.tolist(), dtype=tensor.dtype, device=self._first.device)
            for tensor, is_captured in trace.further_inputs
        ]
        steps_axes = trace.steps_axes()
        open_sizes = [
            x.shape[axis]
            for x, axis in zip(self._tensors + inputs, steps_axes, strict=False)
            if axis is not None
        ]
        if not all(isinstance(size, int) for size in open_sizes) and not self._holds_for_more_steps(
            trace, steps_axes
        ):
            for size in open_sizes:
                int(size)
        return trace, inputs

    def _holds_for_more_steps(self, trace: Trace, steps_axes: Sequence[int | None]) -> bool:
        """It does not if the function reads the number of steps, or if a slice of them is cut short."""
        axes, longer = iter(steps_axes), []
        for each in self._arguments:
            if each is not None and 0 not in each.shape and (axis := next(axes)) is not None:
                dim = axis - (each.batch_axis is not None and each.batch_axis < axis)
                each = each._replace(
                    shape=(*each.shape[:dim], each.shape[dim] + _FAR_MORE_STEPS, *each.shape[dim + 1 :])
                )
            longer.append(each)
        try:
            other = self._trace(longer)
        except (RuntimeError, ValueError):
            return False
        return other.program == trace.program and other.largest_size_read < _FAR_MORE_STEPS // 2

    def _launch(self, trace: Trace, further_inputs: list[Tensor]) -> Any:
        device = self._first.device
        # PyTorch lets a CPU scalar meet any device, and explain replaces only arguments.
        operands = [
            x.to(device)
            if x.device != device and ((x.dim() == 0 and x.is_cpu) or _explain.is_running())
            else x
            for x in self._tensors + further_inputs
        ]
        outputs = iter(_fused(operands, trace.program) if trace.program else ())
        results = []
        for result in trace.results:
            if result.is_output:
                results.append(next(outputs)[0] if result.batch_axis is None else next(outputs))
            elif result.empty is not None:
                shape: list[Any] = list(result.empty.shape)
                if result.batch_axis is not None:
                    shape.insert(result.batch_axis, self._batch)
                results.append(self._first.new_empty(shape, dtype=result.empty.dtype))
            else:
                results.append(result.other)
        return results[0] if trace.structure.is_leaf() else tree_unflatten(results, trace.structure)
