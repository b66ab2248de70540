"""Times steps of public libraries outside accelerate() and inside it, checking the results first.

The libraries are an optional extra: pip install --no-build-isolation ".[libraries]"
"""

import dataclasses
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from importlib import metadata

import torch
from torch import Tensor

import glass_torch
from benchmarks.harness import clock
from benchmarks.harness.calls import profile
from benchmarks.harness.case import Case
from benchmarks.harness.check import WrongResultError
from benchmarks.harness.command import Command, describe
from benchmarks.harness.results import Result
from benchmarks.libraries.report import SIZES, speedups
from benchmarks.libraries.workloads import WORKLOADS, Step

_SECONDS = 1
_FEWEST_TURNS = 5
_TOLERANCE = 1e-3
# A few items of a random batch are ill-conditioned, and rounding alone moves their results a long way.
_MOST_OUTLIERS = 1e-3


def main(argv: list[str]) -> None:
    command = Command("libraries", __doc__)
    add = command.add_argument
    add("--workload", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="default: all")
    add("--size", nargs="+", choices=SIZES, default=list(SIZES), help="default: both")
    add("--profile", action="store_true", help="list the slowest operators or compiled kernels")
    add("--compiled", action="store_true", help='time torch.compile with Inductor and with backend="glass"')
    arguments = command.parse(argv)
    device, environment = arguments.device, describe(arguments.device)
    try:
        for package in (WORKLOADS[name].package for name in arguments.workload):
            environment.versions[package] = metadata.version(package)
    except metadata.PackageNotFoundError as error:
        command.error(f'{error.name} is not installed: pip install --no-build-isolation ".[libraries]"')

    results = (
        _measure(name, size, device, arguments.compiled)
        for name in arguments.workload
        for size in arguments.size
    )
    print(f"\n{speedups(command.record(environment, results))}", flush=True)
    for name in arguments.workload if arguments.profile else ():
        step = _calls(_build(name, "large", device), arguments.compiled)["glass"]
        step()
        print(f"\n{name}\n{profile(step, device, by_operator=not arguments.compiled)}")


def _build(name: str, size: str, device: torch.device) -> Step:
    torch.manual_seed(0)
    return WORKLOADS[name].build(WORKLOADS[name].batch(size, device), device)


def _calls(step: Step, compiled: bool) -> dict[str, Callable[[], list[Tensor]]]:
    if not compiled:
        return {"eager": step, "glass": glass_torch.accelerate()(step)}
    torch.compiler.reset()
    return {
        backend: dataclasses.replace(
            step, forward=torch.compile(step.forward, backend=backend, dynamic=False)
        )
        for backend in ("inductor", "glass")
    }


def _measure(name: str, size: str, device: torch.device, compiled: bool) -> Result:
    """The plain step and ours take turns, so that a drift in the host's speed affects both."""
    step = _build(name, size, device)
    calls = _calls(step, compiled)
    check(step.comparable(calls["glass"]()), step.comparable((step.reference or step)()))

    samples: dict[str, list[float]] = {key: [] for key in calls}
    deadline = time.perf_counter() + _SECONDS
    while len(samples["glass"]) < _FEWEST_TURNS or time.perf_counter() < deadline:
        for key, call in calls.items():
            samples[key].append(clock.host_time(call, device, calls=1, rounds=1))
    case = Case(name, WORKLOADS[name].dtype, WORKLOADS[name].batch(size, device))
    return Result(case, size, times_us={key: statistics.median(times) for key, times in samples.items()})


def check(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    """Raises unless nearly every element is close, relative to its tensor's largest."""
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            raise WrongResultError(f"result {index} has another shape or dtype")
        tolerance = _TOLERANCE * theirs.detach().nan_to_num(0, 0, 0).abs().max().item()
        share = 1 - ours.isclose(theirs, rtol=0, atol=tolerance, equal_nan=True).double().mean().item()
        if share > _MOST_OUTLIERS:
            raise WrongResultError(f"{share:.2%} of result {index} differs from PyTorch's")


if __name__ == "__main__":
    main(sys.argv[1:])
