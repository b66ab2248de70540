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
import shlex
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import torch
from tqdm import tqdm

from benchmarks.measure import QUICK, describe_environment
from benchmarks.results import Result, Run
from benchmarks.sweep.axes import AXES, Points
from benchmarks.sweep.findings import findings
from benchmarks.worker import Worker
from benchmarks.workloads import WORKLOADS

_MEGABYTES = {"cuda": 128, "cpu": 8}
# Writing thousands of points takes longer than measuring one.
_SAVE_INTERVAL_S = 3
# A new process costs as much as hundreds of points, and a kernel that faults does so at many.
_MOST_CRASHES = 2


def main(argv: list[str]) -> int:
    arguments = _parse(argv)
    if arguments.load:
        run = Run.load(arguments.load)
        print(run.environment)
    else:
        run = _sweep(arguments, shlex.join(["python", "-m", "benchmarks.sweep", *argv]))
    print(*findings(run.results), sep="\n", flush=True)
    if arguments.chart:
        # Imported here because only the chart needs matplotlib.
        from benchmarks.sweep.chart import draw_chart

        draw_chart(run, arguments.chart)
    return int(any("glass" in result.errors for result in run.results))


def _sweep(arguments: argparse.Namespace, command: str) -> Run:
    with closing(Worker(arguments.timeout)) as worker:
        run = Run(command, worker.call(describe_environment, torch.device(arguments.device)))
        print(run.environment, flush=True)
        next_save = 0.0
        for result in _measure_points(worker, arguments):
            run.results.append(result)
            if arguments.json and time.monotonic() >= next_save:
                run.save(arguments.json)
                next_save = time.monotonic() + _SAVE_INTERVAL_S
    if arguments.json:
        run.save(arguments.json)
    return run


def _measure_points(worker: Worker, arguments: argparse.Namespace) -> Iterator[Result]:
    points = [
        (axis, case)
        for operator in arguments.operator
        for axis in arguments.axis
        for case in AXES[axis](Points(operator, round(arguments.megabytes * 1e6)))
    ]
    crashes: Counter[tuple[str, str]] = Counter()
    for axis, case in tqdm(points, "sweeping", leave=False, disable=None):
        series = case.operator, axis
        if crashes[series] == _MOST_CRASHES:
            continue
        result = worker.measure(case, torch.device(arguments.device), ["eager"], QUICK)
        result.axis = axis
        yield result
        crashes[series] += not worker.running
        if crashes[series] == _MOST_CRASHES:
            tqdm.write(f"Skipping the rest of the axis {axis} of {case.operator}: it keeps crashing.")


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.sweep", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--operator", nargs="+", choices=WORKLOADS, default=WORKLOADS, metavar="NAME", help="default: all")
    add("--axis", nargs="+", choices=AXES, default=AXES, metavar="NAME", help="default: all")
    add("--device", choices=_MEGABYTES, default="cuda" if torch.cuda.is_available() else "cpu")
    add("--megabytes", type=float, metavar="MB", help="default: {cuda}; on a CPU, {cpu}".format(**_MEGABYTES))
    add("--timeout", type=float, default=60, metavar="S", help="give a point up after S seconds (60)")
    add("--json", type=Path, metavar="FILE", help="save the points, every few seconds")
    add("--chart", type=Path, metavar="FILE", help="plot time over the floor against n")
    add("--load", type=Path, metavar="FILE", help="list and plot a saved sweep instead of measuring")
    arguments = parser.parse_args(argv)

    if arguments.megabytes is None:
        arguments.megabytes = _MEGABYTES[arguments.device]
    if not arguments.megabytes > 0:
        parser.error("--megabytes must be positive")
    if arguments.chart and "n" not in arguments.axis:
        parser.error("--chart needs the axis n")
    return arguments


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
