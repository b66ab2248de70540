"""Makes the call that is timed, and profiles it."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity
from torch.utils._pytree import tree_map

from benchmarks.harness.clock import Call, host_time

_PROFILE_LINES = 12


def as_leaves(operands: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(operand.detach().requires_grad_(operand.is_floating_point()) for operand in operands)


def bind(
    function: Callable[..., Any],
    operands: Sequence[Tensor],
    backward: bool,
    cotangent_like: Callable[[Tensor], Tensor] = torch.ones_like,
) -> Call:
    """The forward pass, and with ``backward`` the gradient of every floating operand too."""
    if not backward:
        return functools.partial(function, *operands)
    operands = as_leaves(operands)
    forward = functools.partial(function, *operands)
    leaves = [operand for operand in operands if operand.requires_grad]
    cotangents = tree_map(cotangent_like, forward())
    return lambda: torch.autograd.grad(forward(), leaves, cotangents, allow_unused=True)


def profile(call: Call, device: torch.device, by_operator: bool = False) -> str:
    """Lists the slowest kernels of a call, or its slowest operators with their shapes.

    Do this last, because a process launches kernels more slowly once the profiler has run in it.
    """
    on_gpu = device.type == "cuda"
    activities = None if by_operator else [ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, record_shapes=by_operator, acc_events=True) as trace:
        host_time(call, device, calls=1, rounds=1)
    time_of = operator.attrgetter("self_device_time_total" if on_gpu else "self_cpu_time_total")
    events = sorted(filter(time_of, trace.key_averages(by_operator)), key=time_of, reverse=True)
    if by_operator:
        events = [event for event in events if event.key.startswith(("aten::", "glass::"))]
    lines = [
        f"{time_of(event):9.0f} us {event.count:4} x {event.key[:150]} {event.input_shapes or ''}"
        for event in events[:_PROFILE_LINES]
    ]
    return "\n".join([*lines, f"{sum(map(time_of, events)):9.0f} us in all"])
