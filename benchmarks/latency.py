"""Times calls so small that the host, or the launch, decides."""

import torch

from benchmarks import timing
from benchmarks.case import Case
from benchmarks.checking import check
from benchmarks.measure import bind, make_operands
from benchmarks.operands import OperandMaker
from benchmarks.results import Latency
from benchmarks.workloads import workload_of

_CALLS = ("gemv f32 256 6x6", "trsv f32 256 6x6")
_CALLS_IN_A_GRAPH = 100


def measure_latencies(device: torch.device) -> list[Latency]:
    modes = ["eager", "with backward", *(["in a CUDA graph"] if device.type == "cuda" else [])]
    with timing.capturable(device):
        return [_measure(call, mode, device) for mode in modes for call in _CALLS]


def _measure(call: str, mode: str, device: torch.device) -> Latency:
    case = Case.parse(f"{call} backward" if mode == "with backward" else call)
    workload = workload_of(case)
    operands = make_operands(workload, OperandMaker(case, device))
    check(workload, workload.glass, operands)

    times = []
    # x + x is the least that any operator can cost.
    for implementation in workload.glass, workload.eager, lambda _, x: x + x:
        bound = bind(workload, implementation, operands)
        if mode == "in a CUDA graph":
            times.append(timing.device_time([bound] * _CALLS_IN_A_GRAPH, device))
        else:
            times.append(timing.host_time(bound, device))
    return Latency(call, mode, *times)
