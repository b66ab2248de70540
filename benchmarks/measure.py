"""Measures one case: its floor, glass and the peers, each checked before it is timed."""

import datetime
import functools
import math
import platform
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

import glass_torch
from benchmarks import timing
from benchmarks.case import Case
from benchmarks.checking import check
from benchmarks.operands import OperandMaker
from benchmarks.results import PEERS, Environment, Result
from benchmarks.workloads import workload_of
from benchmarks.workloads.base import Implementation, Operands, Workload

# The operand sets are used in turn. Together they overflow L2 many times, so no call finds its own there.
_L2_MULTIPLE = 8
_FEWEST_SETS = 4


class Method(NamedTuple):
    clock: Callable[[Sequence[timing.Call], torch.device], float]
    most_sets: int


PRECISE = Method(timing.device_time, most_sets=256)
QUICK = Method(timing.quick_time, most_sets=16)


def measure(
    case: Case, device: torch.device | str, peers: Sequence[str] = PEERS, method: Method = PRECISE
) -> Result:
    """Times glass and those of ``peers`` that apply. One that fails or is wrong goes into ``errors``."""
    return measure_only(("glass", *peers), case, torch.device(device), method)


def measure_only(names: Sequence[str], case: Case, device: torch.device, method: Method) -> Result:
    workload = workload_of(case)
    result = Result(str(case), floor_us=workload.floor_bytes() / timing.copy_bandwidth(device) * 1e6)
    sets: list[Operands] = []
    with timing.capturable(device):
        for name in names:
            try:
                if (implementation := find_implementation(workload, name, device)) is not None:
                    sets = sets or _make_sets(workload, device, method.most_sets)
                    check(workload, implementation, sets[0])
                    calls = [bind(workload, implementation, operands) for operands in sets]
                    result.times_us[name] = method.clock(calls, device)
            except Exception as error:
                result.errors[name] = describe_error(error)
                if not is_usable(device, result):
                    break
    return result


def make_operands(workload: Workload, make: OperandMaker) -> Operands:
    operands = workload.operands(make)
    if not workload.backward:
        return operands
    return tuple(operand.detach().requires_grad_(operand.is_floating_point()) for operand in operands)


def find_implementation(workload: Workload, name: str, device: torch.device) -> Implementation | None:
    if name == "cublas":
        return workload.cublas() if device.type == "cuda" else None
    if name != "compiled":
        return {"glass": workload.glass, "eager": workload.eager, "mv": workload.mv()}[name]
    if (fusable := workload.fusable()) is None:
        return None
    # Every case is a new shape for the same code, and Dynamo gives up after eight.
    torch.compiler.reset()
    return torch.compile(fusable, dynamic=False, fullgraph=True)


def bind(workload: Workload, implementation: Implementation, operands: Operands) -> timing.Call:
    """The call that is timed: the forward pass, and in a backward case the gradients too."""
    forward = functools.partial(implementation, *operands)
    if not workload.backward:
        return forward
    leaves = [operand for operand in operands if operand.requires_grad]
    cotangent = torch.randn_like(forward(), memory_format=torch.contiguous_format)
    return lambda: torch.autograd.grad(forward(), leaves, cotangent, allow_unused=True)


def describe_error(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def is_usable(device: torch.device, result: Result) -> bool:
    """Whether this process can still be trusted with the device after the errors in ``result``."""
    if any(error.startswith(timing.CaptureError.__name__) for error in result.errors.values()):
        return False
    try:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
    except RuntimeError:
        return False
    return True


def describe_environment(device: torch.device) -> Environment:
    on_gpu = device.type == "cuda"
    return Environment(
        device=torch.cuda.get_device_name(device) if on_gpu else _processor_name(),
        bandwidth_bytes_per_s=timing.copy_bandwidth(device),
        threads=torch.get_num_threads(),
        glass_version=glass_torch.__version__,
        torch_version=str(torch.__version__),
        cuda_version=torch.version.cuda if on_gpu else None,
        python_version=platform.python_version(),
        date=datetime.date.today().isoformat(),
    )


def _processor_name() -> str:
    match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return match[1] if match else platform.machine()


def _make_sets(workload: Workload, device: torch.device, most: int) -> list[Operands]:
    count = _FEWEST_SETS
    if device.type == "cuda":
        wanted_bytes = _L2_MULTIPLE * torch.cuda.get_device_properties(device).L2_cache_size
        count = min(max(math.ceil(wanted_bytes / workload.floor_bytes()), _FEWEST_SETS), most)
    make = OperandMaker(workload.case, device)
    return [make_operands(workload, make) for _ in range(count)]
