"""Measures one case: its floor, glass and the peers. Each is checked against float64 before it is timed."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks.harness import clock
from benchmarks.harness.calls import as_leaves, bind
from benchmarks.harness.case import DTYPES, Case
from benchmarks.harness.check import compare
from benchmarks.harness.results import Result
from benchmarks.harness.worker import Worker, WorkerError, describe_error
from benchmarks.operators import cublas
from benchmarks.operators.operands import OperandMaker
from benchmarks.operators.workload import Implementation, Operands, floor_bytes, workload_of

PEERS = ("eager", "compiled", "mv", "cublas")

# The sets of operands are used in turn. Together they are this many times the L2 cache, so that no call
# finds its operands still there.
_L2_MULTIPLE = 8
_FEWEST_SETS = 4
_CHECKED_ITEMS = 64
_CALLS_IN_A_GRAPH = 100


class Method(NamedTuple):
    clock: Callable[[Sequence[clock.Call], torch.device], float]
    most_sets: int


PRECISE = Method(clock.device_time, most_sets=256)
QUICK = Method(clock.quick_time, most_sets=16)


def measure(case: Case, device: torch.device, names: Sequence[str], method: Method = PRECISE) -> Result:
    """Times those implementations of ``names`` that apply. One that fails or is wrong goes into errors."""
    result = Result(case, floor_us=floor_bytes(case) / clock.copy_bandwidth(device) * 1e6)
    sets: list[Operands] = []
    with clock.capturable(device):
        for name in names:
            try:
                if (implementation := find_implementation(case, name, device)) is not None:
                    sets = sets or make_sets(case, device, method.most_sets)
                    result.times_us[name] = _check_and_time(case, name, implementation, sets, method)
            except Exception as error:
                result.errors[name] = describe_error(error)
                if not _is_usable(device, result):
                    break
    return result


def _check_and_time(
    case: Case, name: str, implementation: Implementation, sets: Sequence[Operands], method: Method
) -> float:
    workload, device, items, timer = workload_of(case), sets[0][0].device, case.batch, method.clock
    if name == "eager" and device.type == "cuda":
        timer = timer if workload.captures_eager else clock.uncaptured_time
        if workload.most_eager_items and items > workload.most_eager_items:
            items = workload.most_eager_items
            sets = [tuple(operand[:items] for operand in operands) for operands in sets]
    check(case, implementation, sets[0])
    return (
        timer([timed_call(case, implementation, operands) for operands in sets], device) * case.batch / items
    )


def measure_in(
    worker: Worker, case: Case, device: torch.device, peers: Sequence[str], method: Method = PRECISE
) -> Result:
    """Measures glass and ``peers`` in a worker, which is replaced if an error has left it unusable."""

    def attempt(*names: str) -> Result:
        try:
            result = worker.call(measure, case, device, names, method)
            if result.errors and not worker.call(_is_usable, device, result):
                worker.close()
        except WorkerError as error:
            return Result(case, errors={names[0]: str(error)})
        return result

    result = attempt("glass", *(peer for peer in peers if peer != "cublas"))
    # A call through ctypes can crash the process, so cuBLAS is timed after the other times are safe.
    if "cublas" in peers:
        direct = attempt("cublas")
        result.times_us |= direct.times_us
        result.errors |= direct.errors
    return result


def measure_latency(case: Case, mode: str, device: torch.device) -> Result:
    """Times a call so small that its cost is the host's work or the launch. No call costs less than x + x."""
    workload, result = workload_of(case), Result(case, mode)
    functions = {"glass": workload.glass, "eager": workload.eager, "x + x": lambda _, x: x + x}
    with clock.capturable(device):
        (operands,) = make_sets(case, device, most=1)
        check(case, workload.glass, operands)
        for name, function in functions.items():
            call = timed_call(case, function, operands)
            if mode == "in a CUDA graph":
                result.times_us[name] = clock.device_time([call] * _CALLS_IN_A_GRAPH, device)
            else:
                result.times_us[name] = clock.host_time(call, device)
    return result


def find_implementation(case: Case, name: str, device: torch.device) -> Implementation | None:
    workload = workload_of(case)
    if name == "cublas":
        suits = device.type == "cuda" and case.batch == 1 and not case.backward
        return workload.cublas if suits and cublas.supports(DTYPES[case.dtype]) else None
    if name != "compiled":
        return {"glass": workload.glass, "eager": workload.eager, "mv": workload.mv}[name]
    if workload.fusable is None:
        return None
    # Every case is a new shape for the same code, and Dynamo stops recompiling after eight shapes.
    torch.compiler.reset()
    return torch.compile(workload.fusable, dynamic=False, fullgraph=True)


def make_sets(case: Case, device: torch.device, most: int) -> list[Operands]:
    count = _FEWEST_SETS
    if device.type == "cuda":
        wanted_bytes = _L2_MULTIPLE * torch.cuda.get_device_properties(device).L2_cache_size
        count = max(math.ceil(wanted_bytes / floor_bytes(case)), _FEWEST_SETS)
    make = OperandMaker(case, device)
    sets = [workload_of(case).operands(make) for _ in range(min(count, most))]
    return list(map(as_leaves, sets)) if case.backward else sets


def timed_call(case: Case, implementation: Implementation, operands: Operands) -> clock.Call:
    cotangent_like = functools.partial(torch.randn_like, memory_format=torch.contiguous_format)
    return bind(implementation, operands, case.backward, cotangent_like)


def check(case: Case, implementation: Implementation, operands: Operands) -> None:
    """Raises unless a sample of the batch has the right result and, in a backward case, gradients."""
    workload = workload_of(case)
    result = workload.comparable(implementation(*operands))
    items = _sample(len(result)).to(result.device)
    if workload.reference:
        expected = workload.reference(items, *operands)
    else:
        A, *others = operands
        sample = [A if "shared" in case.variants else A[items], *(other[items] for other in others)]
        expected = workload.eager(*(operand.double() for operand in sample))
    actual, expected = result[items], workload.comparable(expected)
    tolerance = _tolerance(result.dtype, terms=max(case.dims[:2]))
    compare("the result", actual, expected, tolerance)
    if not case.backward:
        return

    # Only the sample has a cotangent, so even a shared operand's gradient follows from the sample alone.
    cotangent = torch.randn_like(actual)
    leaves = [operand for operand in operands if operand.requires_grad]
    gradients = torch.autograd.grad(actual, leaves, cotangent, materialize_grads=True)
    references = torch.autograd.grad(expected, leaves, cotangent.double(), materialize_grads=True)
    for index, (gradient, reference) in enumerate(zip(gradients, references, strict=True)):
        compare(f"gradient {index}", gradient, reference, tolerance)


def _sample(count: int) -> Tensor:
    """Sorted and distinct items, which include the first and the last."""
    random = torch.randint(count, (_CHECKED_ITEMS,), generator=torch.Generator().manual_seed(0))
    return torch.cat([torch.tensor([0, count - 1]), random]).unique()


def _tolerance(dtype: torch.dtype, terms: int) -> float:
    """Allows a few roundings to ``dtype``, and a sum whose error grows with the root of its length."""
    if not dtype.is_floating_point:
        return 0.0
    accumulator = torch.promote_types(dtype, torch.float32)
    return 4 * torch.finfo(dtype).eps + 16 * terms**0.5 * torch.finfo(accumulator).eps


def _is_usable(device: torch.device, result: Result) -> bool:
    """Whether this process can still use the device after the errors in ``result``."""
    if any(error.startswith(clock.CaptureError.__name__) for error in result.errors.values()):
        return False
    try:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
    except RuntimeError:
        return False
    return True
