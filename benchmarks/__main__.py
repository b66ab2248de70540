"""Times glass beside eager PyTorch, torch.compile, cuBLAS and the memory floor, checking each result first.

The floor is the bytes that a case must move, divided by the bandwidth of a large copy in the same run.
With nothing selected, every case that has a target is run and then, unless --peers is none, the small calls.
"""

import argparse
import itertools
import math
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from tqdm import tqdm

from benchmarks.harness import clock, pool
from benchmarks.harness.case import DTYPES, Case
from benchmarks.harness.command import Command, describe
from benchmarks.harness.results import Result
from benchmarks.harness.worker import Worker, WorkerError
from benchmarks.operators.measure import PEERS, measure_in, measure_latency
from benchmarks.operators.precompile import precompile
from benchmarks.operators.report import summary
from benchmarks.operators.workload import BUILDERS, OPERATORS, TARGETS, VARIANTS, floor_bytes, workload_of

_CPU_SCALE = 16
# Scaling a case down leaves a dimension this small alone, because it decides which kernel runs.
_SMALL_DIMENSION = 128


def main(argv: list[str]) -> int:
    command = Command("operators", __doc__, _explain_cases())
    add = command.add_argument
    add("--operator", nargs="+", choices=OPERATORS, default=[], metavar="NAME", help="these operators' cases")
    add("--case", nargs="+", type=_parse_case, default=[], help="cases of your own; see below")
    add("--latency", action="store_true", help="the small calls")
    add("--peers", nargs="+", choices=[*PEERS, "none"], default=PEERS, help="default: all")
    add("--scale", type=int, metavar="N", help=f"shrink the usual cases N times (on a CPU: {_CPU_SCALE})")
    add("--timeout", type=float, default=60, metavar="S", help="give a case up after S seconds (60)")
    arguments = command.parse(argv)

    device = arguments.device
    if arguments.scale is None:
        arguments.scale = _CPU_SCALE if device.type == "cpu" else 1
    if arguments.scale < 1:
        command.error("--scale must be at least 1")
    arguments.peers = [peer for peer in arguments.peers if peer != "none"]
    if not (arguments.operator or arguments.case or arguments.latency):
        arguments.operator, arguments.latency = list(OPERATORS), bool(arguments.peers)
    cases = [scaled_down(case, arguments.scale) for case in TARGETS if case.name in arguments.operator]
    cases += arguments.case

    with pool.fresh_cache() as cache, closing(Worker(arguments.timeout)) as worker:
        if "compiled" in arguments.peers:
            precompile(cases, device, cache, worker)
        bandwidth = worker.call(clock.copy_bandwidth, device)
        run = command.record(describe(device, bandwidth), _measure(cases, worker, arguments, bandwidth))
    print(summary(run))
    return int(run.failures() > 0)


def _measure(
    cases: list[Case], worker: Worker, arguments: argparse.Namespace, bandwidth: float
) -> Iterator[Result]:
    device = arguments.device
    for case in tqdm(cases, "timing", leave=False, disable=None):
        result = measure_in(worker, case, device, arguments.peers)
        # A worker that was restarted has measured a bandwidth of its own.
        result.floor_us = floor_bytes(case) / bandwidth * 1e6
        result.target_over_floor = TARGETS.get(case) if device.type == "cuda" else None
        yield result
    modes = ["eager", "with backward", *(["in a CUDA graph"] if device.type == "cuda" else [])]
    for mode, name in itertools.product(modes, ["gemv", "trsv"]) if arguments.latency else ():
        case = Case(name, "f32", 256, (6, 6), ("backward",) if mode == "with backward" else ())
        try:
            yield worker.call(measure_latency, case, mode, device)
        except WorkerError as error:
            yield Result(case, mode, errors={"glass": str(error)})


def scaled_down(case: Case, factor: int) -> Case:
    """Moves about ``factor`` times less data, by a smaller batch and then, if need be, by smaller dims."""
    batch = max(1, case.batch // factor)
    large = sum(size > _SMALL_DIMENSION for size in case.dims[:2])
    if case.batch >= factor or large == 0:
        return replace(case, batch=batch)
    shrink = (factor / case.batch) ** (1 / large)
    dims = tuple(math.ceil(size / shrink) if size > _SMALL_DIMENSION else size for size in case.dims)
    return replace(case, batch=batch, dims=dims)


def _parse_case(text: str) -> Case:
    try:
        workload_of(case := Case.parse(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return case


def _explain_cases() -> str:
    return "\n".join(
        [
            "A case is 'OPERATOR DTYPE BATCH DIMS [VARIANT ...]', as in 'trsv f32 auto 7x7 upper backward'.",
            f"DTYPE is one of {', '.join(DTYPES)}. BATCH is a number, or auto for 256 MB of matrices.",
            "\noperators and their dims:",
            *(f"  {name:<16} {build.__doc__}" for name, build in BUILDERS.items()),
            "\nvariants:",
            *(f"  {name:<16} {meaning}" for name, meaning in VARIANTS.items()),
        ]
    )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
