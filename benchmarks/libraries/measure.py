"""Checks and times one step, plain and accelerated."""

import statistics
import time
from collections.abc import Sequence

import torch
from torch import Tensor

import glass_torch
from benchmarks import timing
from benchmarks.libraries.workloads import Step

_SECONDS = 1
_FEWEST_TURNS = 5

# A few items of a random batch are ill-conditioned, and rounding alone moves those a long way.
_TOLERANCE = 1e-3
_MOST_OUTLIERS = 1e-3


def check(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    """Raises unless nearly every element is close, relative to its tensor's largest."""
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            raise AssertionError(f"result {index} has another shape or dtype")
        tolerance = _TOLERANCE * theirs.detach().nan_to_num(0, 0, 0).abs().max().item()
        share = 1 - ours.isclose(theirs, rtol=0, atol=tolerance, equal_nan=True).double().mean().item()
        if share > _MOST_OUTLIERS:
            raise AssertionError(f"{share:.2%} of result {index} differs from PyTorch's")


def measure(step: Step, device: torch.device) -> dict[str, float]:
    """The median wall-clock microseconds of each. They take turns, so that a drifting host slows both."""
    variants: dict[str, timing.Call] = {"pytorch": step, "glass": glass_torch.accelerate()(step)}
    with glass_torch.accelerate():
        actual = step()
    check(actual, step())
    del actual

    samples: dict[str, list[float]] = {name: [] for name in variants}
    deadline = time.perf_counter() + _SECONDS
    while len(samples["glass"]) < _FEWEST_TURNS or time.perf_counter() < deadline:
        for name, call in variants.items():
            samples[name].append(timing.host_time(call, device, calls=1, rounds=1))
    return {name: statistics.median(times) for name, times in samples.items()}


def profile(step: Step, device: torch.device) -> str:
    """A table of the operators in which the accelerated step spends the device's time."""
    with glass_torch.accelerate(), torch.profiler.profile(record_shapes=True) as profiler:
        timing.host_time(step, device, calls=1, rounds=1)
    key = "self_device_time_total" if device.type == "cuda" else "self_cpu_time_total"
    events = [
        event
        for event in profiler.key_averages(group_by_input_shape=True)
        if event.key.startswith(("aten::", "glass::"))
    ]
    events.sort(key=lambda event: -getattr(event, key))
    lines = (f"{getattr(e, key):10,.0f} us {e.count:4} x {e.key} {e.input_shapes}" for e in events[:12])
    return "\n".join(lines)
