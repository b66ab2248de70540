"""Turns each of a function's calls to PyTorch into nodes of a draft."""

from __future__ import annotations

import contextlib
import contextvars
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode_temporarily
from torch.utils._pytree import tree_leaves, tree_map_only

from glass_torch._fusion import composites, rules
from glass_torch._fusion.draft import STORED_DTYPES, Draft, RefusedError, Value, dense_strides, holds_integers
from glass_torch._fusion.traced import KEPT_FROM_A_TRACE, Memory, Traced, has_permuted_strides

# A larger constant is passed as an operand, and is not written into the program.
_MOST_LITERAL_ELEMENTS, _MOST_LITERAL_EXTENT = 256, 32

_LIBRARY_FOLDERS = tuple(f"{Path(folder).parent}/" for folder in (torch.__file__, Path(__file__).parent))
_DETACHES = {Tensor.detach, torch.detach, Tensor.data.__get__}  # type: ignore[attr-defined]
_READS_SIZES = {Tensor.shape.__get__, Tensor.size, Tensor.__len__, Tensor.numel, torch.numel}  # type: ignore[attr-defined]
_READS_AUTOGRAD = {getattr(Tensor, name).__get__ for name in ("requires_grad", "grad", "grad_fn", "is_leaf")}
_MAY_COPY = {
    *(Tensor.contiguous, Tensor.reshape, Tensor.reshape_as, Tensor.flatten, Tensor.ravel),
    *(torch.reshape, torch.flatten, torch.ravel),
}
_TAKES_LISTS = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor}
_READS_NO_ELEMENT = {
    *(f"{fill}_like" for fill in ("empty", "zeros", "ones", "full")),
    *(f"new_{fill}" for fill in ("empty", "empty_strided", "zeros", "ones", "full")),
    *("is_same_size", "_has_same_storage_numel", "_new_zeros_with_same_feature_meta"),
}

_current = threading.local()
_Result = TypeVar("_Result")


def current_tracer() -> Tracer | None:
    return getattr(_current, "tracer", None)


def on_new_thread(function: Callable[..., _Result], *args: Any) -> _Result:
    """A new thread has none of the caller's modes, transforms or autocast."""
    with futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, function, *args).result()


class FusionError(RuntimeError):
    pass


class UnknownIndicesError(Exception):
    """An integer tensor has no values, because a compiler is tracing the caller."""


class Tracer:
    def __init__(self, is_limited: bool = True) -> None:
        """A caller that has limits of its own may lift those on operations and on constants in the text."""
        self.draft, self._is_limited = Draft(is_limited), is_limited
        # What the inputs after the arguments are: tensors that the function closes over, or its constants.
        self.further_inputs: list[tuple[Tensor, bool]] = []
        # The tensors that it closes over, by identity.
        self.captured: dict[int, tuple[Tensor, Traced]] = {}
        self.step: object | None = None
        self.largest_size_read = 0
        self._stops_gradient = False

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        _current.tracer = self
        try:
            with _Functions(self), self.operators():
                yield
        finally:
            _current.tracer = None

    def operators(self) -> TorchDispatchMode:
        return _Operators(self)

    @contextlib.contextmanager
    def explaining(self, call: str | None = None) -> Iterator[None]:
        """Names the call and the user's line in any refusal."""
        if call is not None:
            frame: Any = sys._getframe()
            while frame.f_back and frame.f_code.co_filename.startswith(
                (*_LIBRARY_FOLDERS, contextlib.__file__)
            ):
                frame = frame.f_back
            # A function that is wholly PyTorch's, such as a layer, has no line of the user's.
            is_users = frame.f_globals.get("__package__") != futures.__name__
            self.draft.origin = f"{call} at {frame.f_code.co_filename}:{frame.f_lineno}" if is_users else call
        try:
            yield
        except RefusedError as error:
            raise FusionError(f"glass.fuse cannot fuse {self.draft.origin}: {error}") from None

    @contextlib.contextmanager
    def paused(self, call: str | None = None) -> Iterator[None]:
        """For our own work on the tensors' layouts."""
        with self.explaining(call), torch._C.DisableTorchFunction(), _pop_mode_temporarily():
            yield

    def wrap(self, value: Value, dtype: torch.dtype, read_only: str | None = None) -> Traced:
        if dtype not in STORED_DTYPES:
            raise RefusedError(f"a tensor is {dtype}")
        self.draft.in_float64 |= dtype == torch.float64
        root = torch.empty(value.shape, dtype=dtype)
        return Traced(root, Memory(root, value, self.step, read_only))

    def constant(self, tensor: Tensor, read_only: str | None = None) -> Traced:
        root = tensor.clone(memory_format=torch.contiguous_format)
        return Traced(root, Memory(root, None, self.step, read_only, has_permuted_strides(tensor)))

    def argument(self, shape: Sequence[int], dtype: torch.dtype, batch_axis: int | None) -> Traced:
        if 0 in shape:
            return self.constant(torch.empty(shape, dtype=dtype), "an argument")
        return self.wrap(self.draft.input(tuple(shape), dtype, batch_axis), dtype, "an argument")

    def capture(self, tensor: Tensor) -> Traced:
        """A tensor from outside is a shared input, unless it holds integers. Those are constants."""
        if isinstance(tensor, Traced):
            return tensor
        if id(tensor) not in self.captured:
            step, self.step = self.step, None
            if holds_integers(tensor.dtype):
                if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.is_meta:
                    raise UnknownIndicesError
                if tensor.is_cuda:
                    # This thread is not on the caller's stream.
                    torch.cuda.synchronize(tensor.device)
                traced = self.constant(tensor.cpu(), "from outside the function")
            else:
                traced = self.argument(hinted(tensor.shape), tensor.dtype, None)
                traced.memory.read_only = "from outside the function"
                if not traced.is_constant:
                    self.further_inputs.append((tensor, True))
            self.captured[id(tensor)], self.step = (tensor, traced), step
        return self.captured[id(tensor)][1]

    def read(self, tensor: Tensor, as_operand: bool = False) -> Value:
        """With ``as_operand``, a constant stays out of the program, whose text then does not grow with it."""
        traced = self.capture(tensor)
        layout, memory = traced.layout_of, traced.memory
        if memory.value is None:
            return self._literal(layout, as_operand)
        if memory.step not in (None, self.step):
            raise RefusedError(
                "a tensor from inside a scan's step is used outside it; return it from the step"
            )
        if memory.value is rules.UNAVAILABLE:
            raise RefusedError("it reads factors that PyTorch keeps for its own derivatives")
        if memory.value.draft is not self.draft:
            raise RefusedError(KEPT_FROM_A_TRACE)
        value = memory.value.view(layout.shape, layout.stride(), int(layout.storage_offset()))
        return value.map("detach") if traced.is_detached else value

    def _literal(self, tensor: Tensor, as_operand: bool) -> Value:
        if tensor.is_complex():
            raise RefusedError(f"a tensor is {tensor.dtype}")
        numbers = tensor.double().flatten()
        if holds_integers(tensor.dtype):
            self.draft.keep_exact(numbers.abs().max().item())
        if (numbers.view(torch.int64) == numbers[:1].view(torch.int64)).all():
            return self.draft.constant(numbers[:1].tolist()).expand(tensor.shape)
        if not self._is_limited or (
            not as_operand
            and len(numbers) <= _MOST_LITERAL_ELEMENTS
            and max(tensor.shape) <= _MOST_LITERAL_EXTENT
        ):
            return self.draft.constant(numbers.tolist(), tuple(tensor.shape))
        self.further_inputs.append((tensor.clone(memory_format=torch.contiguous_format), False))
        return self.draft.input(tuple(tensor.shape), tensor.dtype, None)

    def _check_writable(self, target: Traced) -> None:
        if target.memory.read_only or target.is_detached or target.memory.step is not self.step:
            what = target.memory.read_only or (
                "detached" if target.is_detached else "from outside the scan's step"
            )
            raise RefusedError(f"it writes into a tensor that is {what}; clone that first")

    def _write(self, target: Traced, value: Value) -> None:
        layout, memory = target.layout_of, target.memory
        if layout.numel() == 0:
            return
        value = value.expand(layout.shape)
        if layout.shape == memory.root.shape and layout.stride() == dense_strides(layout.shape):
            memory.value = value
        else:
            base = self.read(Traced(memory.root, memory))
            memory.value = base.embed(value, layout.stride(), int(layout.storage_offset()))
        self.draft.in_float64 |= layout.dtype == torch.float64

    def call_function(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        by_user = (function in _READS_SIZES or function in _READS_AUTOGRAD) and _is_called_by_user()
        if by_user and function == Tensor.requires_grad.__get__ and not isinstance(args[0], Traced):  # type: ignore[attr-defined]
            return function(*args)
        with self.explaining(resolve_name(function) or getattr(function, "__name__", "a call")):
            with self.paused():
                args, kwargs = tree_map_only(Tensor, self._capture_unless_transformed, (args, kwargs))
                # Under vmap, too, an item knows nothing of its gradient. A shared tensor does.
                if by_user and function in _READS_AUTOGRAD and _is_shared(args[0]):
                    raise RefusedError("it asks about a shared tensor's gradient; decide that outside")
            # Constants are worked out on the CPU, and so every traced tensor is said to be there.
            if kwargs.get("device") is not None:
                kwargs["device"] = "cpu"
            if function in (Tensor.tolist, Tensor.numpy) and isinstance(args[0], Traced):
                with self.paused():
                    elements = function(self._elements(args[0]))
                    if function is Tensor.numpy:
                        elements.flags.writeable = False
                    return elements
            if function in _TAKES_LISTS and _lists_a_tensor([*args, *kwargs.values()]):
                raise RefusedError("its list holds tensors; join them with torch.stack")
            if function in (Tensor.detach_, Tensor.data.__set__):  # type: ignore[attr-defined]
                raise RefusedError("it changes what a tensor is; use detach(), or assign to a new name")
            # Autograd also detaches what it saves, and that must not stop a gradient.
            self._stops_gradient = function in _DETACHES
            if function in composites.BY_FUNCTION and _functorch.peek_interpreter_stack() is None:
                function = composites.BY_FUNCTION[function]
            try:
                result = function(*args, **kwargs)
            finally:
                self._stops_gradient = False
            self._note_use(function, args, result, by_user)
            return result

    def _note_use(self, function: Any, args: Any, result: Any, by_user: bool) -> None:
        if function in _READS_SIZES and by_user:
            sizes = result if isinstance(result, tuple) else (result,)
            self.largest_size_read = max(self.largest_size_read, *sizes, 0)
        if function in _MAY_COPY and isinstance(result, Traced) and args[0].memory.is_laid_out_otherwise:
            for each in args[0], result:
                each.memory.read_only = "a view or a copy, depending on strides that only PyTorch knows"

    def _capture_unless_transformed(self, tensor: Tensor) -> Tensor:
        inner = tensor
        while _functorch.is_functorch_wrapped_tensor(inner):
            inner = _functorch.get_unwrapped(inner)
        if isinstance(inner, Traced):
            return tensor
        if _functorch.peek_interpreter_stack() is None:
            return self.capture(tensor)
        if inner is not tensor:
            raise RefusedError("a tensor from outside the function is inside one of torch.func's transforms")
        with torch._functorch.pyfunctorch.temporarily_clear_interpreter_stack():
            return self.capture(tensor)

    @staticmethod
    def _elements(traced: Traced) -> Tensor:
        if not traced.is_constant:
            raise RefusedError("it needs a tensor's value in Python, as a branch does; use torch.where")
        return traced.layout_of.clone()

    def call_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = operator._schema.name.removeprefix("aten::")
        if name in ("lift_fresh", "lift_fresh_copy") and not isinstance(args[0], Traced):
            return self.constant(args[0].cpu())
        if torch.Tag.nondeterministic_seeded in operator.tags:
            raise RefusedError("it is random; draw the numbers outside, and pass them in")
        args, kwargs = tree_map_only(Tensor, self.capture, (args, kwargs))
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Traced)]
        is_constant = name in _READS_NO_ELEMENT or all(tensor.is_constant for tensor in tensors)
        if not is_constant and not torch.is_grad_enabled():
            raise RefusedError(
                "it is under no_grad, or in an autograd.Function, whose derivative would be lost"
            )
        if operator.is_view or name == "_unsafe_view":
            return self._view(operator, args, kwargs)
        if operator._schema.is_mutable:
            return self._mutate(operator, args, kwargs, is_constant)
        if is_constant:
            return self._evaluate(operator, args, kwargs)
        if name in ("_local_scalar_dense", "equal", "allclose"):
            self._elements(next(tensor for tensor in tensors if not tensor.is_constant))
        if name != "cat" and any(tensor.layout_of.numel() == 0 for tensor in tensors):
            results = self._evaluate(operator, args, kwargs)
            if any(result.layout_of.numel() for result in tree_leaves(results)):
                raise RefusedError("one of its operands is empty")
            return results
        return rules.apply(self, operator, args, kwargs)

    def _evaluate(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        args, kwargs = tree_map_only(Traced, lambda traced: traced.layout_of, (args, kwargs))
        results = operator(*args, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
        # A program must not depend on what memory happened to hold.
        is_blank = "empty" in operator._schema.name or "efficientzero" in operator._schema.name
        return tree_map_only(
            Tensor,
            lambda result: self.constant(
                torch.zeros(result.shape, dtype=result.dtype) if is_blank else result
            ),
            results,
        )

    def _view(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        source, *rest = args
        if operator is torch.ops.aten.as_strided.default:
            raise RefusedError("a traced tensor's strides need not be PyTorch's")

        def alias(layout: Tensor) -> Traced:
            if layout.dtype != source.dtype or layout.is_neg():
                raise RefusedError("it reinterprets a tensor's bits")
            return Traced(layout, source.memory, source.is_detached or self._stops_gradient)

        rest = tree_map_only(Traced, lambda traced: traced.layout_of, rest)
        return tree_map_only(Tensor, alias, operator(source.layout_of, *rest, **kwargs))

    def _mutate(self, operator: Any, args: Any, kwargs: dict[str, Any], is_constant: bool) -> Any:
        target = args[0]
        if torch.Tag.inplace_view in operator.tags:
            raise RefusedError("it changes a tensor's shape in place; use the form that returns a view")
        if not operator._schema.name.endswith("_"):
            raise RefusedError("it has an `out` argument; assign its result instead")
        self._check_writable(target)
        if is_constant:
            plain_args, plain_kwargs = tree_map_only(Traced, lambda traced: traced.layout_of, (args, kwargs))
            operator(*plain_args, **plain_kwargs)
        elif target.layout_of.numel():
            self._write(target, self.read(rules.apply(self, operator, args, kwargs)))
        return target if operator._schema.returns else None


def _is_shared(tensor: Tensor) -> bool:
    return (
        isinstance(tensor, Traced) and tensor.memory.value is not None and not tensor.memory.value.is_batched
    )


def _lists_a_tensor(arguments: Sequence[Any]) -> bool:
    lists = [argument for argument in arguments if isinstance(argument, list | tuple)]
    return any(isinstance(leaf, Tensor) for leaf in tree_leaves(lists))


def _is_called_by_user() -> bool:
    """``len`` reaches the tracer through PyTorch's own Python."""
    frame: Any = sys._getframe(3)
    while frame.f_code.co_name in ("handle_torch_function", "__len__"):
        frame = frame.f_back
    return not frame.f_code.co_filename.startswith(_LIBRARY_FOLDERS)


def hinted(shape: Sequence[Any]) -> tuple[int, ...]:
    """A compiler's symbolic sizes as the numbers that they now stand for, without tying it to those."""
    return tuple(size if isinstance(size, int) else int(size.node.hint) for size in shape)


class _Functions(TorchFunctionMode):
    """Sees a call before autograd does, and before a composite is taken apart."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._tracer.call_function(func, args, kwargs or {})


class _Operators(TorchDispatchMode):
    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Skipping it would import it, which takes seconds. It never runs on the tracer's thread."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            return self._tracer.call_operator(func, args, kwargs or {})
