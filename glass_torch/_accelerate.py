"""Applies the rewrites to eager code."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from glass_torch._rewrites import RULES, Judge, log_declined, rewrite

_JUDGE = Judge()


@contextmanager
def accelerate() -> Iterator[None]:
    """Sends PyTorch's small batched products, solves and factorisations to glass, where that is faster.

    Use it as ``with accelerate():`` or as the decorator ``@accelerate()``. It nests, applies to the current
    thread only, and adds a little host time to every PyTorch call inside it. The logger
    ``glass_torch.rewrites`` says what was rerouted. For compiled code use ``torch.compile(backend="glass")``.
    """
    if torch.compiler.is_compiling() or any(
        type(mode) is _Rerouting for mode in _get_current_function_mode_stack()
    ):
        yield
    else:
        with _Rerouting():
            yield


class _Rerouting(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if not torch.compiler.is_dynamo_compiling() and func in RULES:
            if observer := _observer():
                log_declined(func, args, f"{observer} expects PyTorch's own operators")
            elif (result := rewrite(func, _JUDGE, args, kwargs)) is not None:
                return result
        return func(*args, **kwargs)


def _observer() -> str | None:
    """Names whatever would notice that other operators ran."""
    # A checkpoint runs its function again during backward, when no mode is active, and pairs the tensors
    # that the two runs saved by their order.
    if torch._C._autograd._top_saved_tensors_default_hooks(True) is not None:
        return "activation checkpointing, or another hook on saved tensors,"
    if torch._C._len_torch_dispatch_stack() or torch._C._is_tracing():
        return "a tracer or a dispatch mode"
    return None
