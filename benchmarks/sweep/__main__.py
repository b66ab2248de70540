"""Sweeps every operator beside eager PyTorch, and lists the points where glass loses.

One thing is varied at a time, from square row-major float32 operands with a batch that moves --megabytes:
  n           every n from 1 to 130, and some up to 1000
  shape       rectangles, and numbers of right-hand sides
  batch       powers of ten from 1 to 10^7, as far as 16 times --megabytes
  layout      a column-major matrix
  misaligned  operands that start off a 16-byte boundary
  shared      one matrix for the whole batch, and in gemv a large one for a few vectors
  flags       upper, transpose and unitriangular
  dtype       every other dtype

Each result is checked first. The timing is quicker and coarser than that of python -m benchmarks. On CUDA it
is the median of three rounds over 4 to 16 sets of operands, queued ahead of the GPU rather than captured,
so it includes the gap between launches. On a CPU it is the median of a second pass over the sets. A call that
takes over 0.5 ms (5 ms on a CPU), as eager ones often do, is the faster of two single calls.
Confirm a point with python -m benchmarks --case.
"""

import argparse
import math
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from benchmarks.harness import clock
from benchmarks.harness.case import Case
from benchmarks.harness.command import Command, describe
from benchmarks.harness.results import TIE, Result, Run
from benchmarks.harness.worker import Worker
from benchmarks.operators.measure import QUICK, measure_in
from benchmarks.operators.workload import OPERATORS
from benchmarks.sweep.axes import AXES, Points

_MEGABYTES = {"cuda": 128, "cpu": 8}
# Restarting the worker takes as long as hundreds of points, and a kernel that faults does so at many points.
_MOST_CRASHES = 2
# A loss must exceed this as well as TIE, because 5% of a small call is within the noise.
_MARGIN_US = 1.0


def main(argv: list[str]) -> int:
    command = Command("sweep", __doc__)
    add = command.add_argument
    add("--operator", nargs="+", choices=OPERATORS, default=OPERATORS, metavar="NAME", help="default: all")
    add("--axis", nargs="+", choices=AXES, default=AXES, metavar="NAME", help="default: all")
    add("--megabytes", type=float, metavar="MB", help="default: {cuda}; on a CPU, {cpu}".format(**_MEGABYTES))
    add("--timeout", type=float, default=60, metavar="S", help="give a point up after S seconds (60)")
    add("--chart", type=Path, metavar="FILE", help="plot time over the floor against n")
    add("--load", type=Path, metavar="FILE", help="list and plot a saved sweep instead of measuring")
    arguments = command.parse(argv)
    if arguments.megabytes is None:
        arguments.megabytes = _MEGABYTES[arguments.device.type]
    if not arguments.megabytes > 0:
        command.error("--megabytes must be positive")
    if arguments.chart and "n" not in arguments.axis:
        command.error("--chart needs the axis n")

    if arguments.load:
        run = Run.load(arguments.load)
        print(run.environment)
    else:
        with closing(Worker(arguments.timeout)) as worker:
            environment = describe(arguments.device, worker.call(clock.copy_bandwidth, arguments.device))
            print(environment, flush=True)
            run = command.record(environment, _measure(worker, arguments), quiet=True)
    print(*findings(run.results), sep="\n", flush=True)
    if arguments.chart:
        # Imported here because only charts need matplotlib.
        from benchmarks.operators.charts import draw_sweep

        draw_sweep(run, loses, arguments.chart)
    return int(run.failures() > 0)


def _measure(worker: Worker, arguments: argparse.Namespace) -> Iterator[Result]:
    points = [
        (axis, case)
        for operator in arguments.operator
        for axis in arguments.axis
        for case in AXES[axis](Points(operator, round(arguments.megabytes * 1e6)))
        if _is_swept(case)
    ]
    crashes: Counter[tuple[str, str]] = Counter()
    for axis, case in tqdm(points, "sweeping", leave=False, disable=None):
        series = case.name, axis
        if crashes[series] == _MOST_CRASHES:
            continue
        result = measure_in(worker, case, arguments.device, ["eager"], QUICK)
        result.group = axis
        yield result
        crashes[series] += not worker.running
        if crashes[series] == _MOST_CRASHES:
            tqdm.write(f"Skipping the rest of the axis {axis} of {case.name}: it keeps crashing.")


def _is_swept(case: Case) -> bool:
    longer, shorter = OPERATORS[case.name].largest_swept or (math.inf, math.inf)
    return max(case.dims[:2]) <= longer and min(case.dims[:2]) <= shorter


def loses(result: Result) -> bool:
    if not {"glass", "eager"} <= result.times_us.keys():
        return False
    glass, eager = result.times_us["glass"], result.times_us["eager"]
    return glass > max(eager * TIE, eager + _MARGIN_US)


def findings(results: list[Result]) -> Iterator[str]:
    """A line for each loss, the worst first, then for each failure, and then the totals."""
    losses = sorted(filter(loses, results), key=lambda result: result.speedup("eager") or 0)
    for result in losses:
        yield f"{result}  {result.times_us['glass'] / result.times_us['eager']:.2f}x eager"
    yield from (str(result) for result in results if result.errors)
    glass, eager = (sum(name in result.errors for result in results) for name in ("glass", "eager"))
    yield (
        f"Of {len(results)} points, glass is more than {TIE - 1:.0%} and {_MARGIN_US:g} us behind "
        f"eager PyTorch at {len(losses)} and fails at {glass}. Eager PyTorch fails at {eager}."
    )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
