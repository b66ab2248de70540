"""Times the examples beside their plain-PyTorch twins, eager and compiled, checking each result first."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

import torch

from benchmarks.models.jobs import EXAMPLES, VARIANTS, Job, measure, profile
from benchmarks.models.pool import prepared
from benchmarks.models.report import render
from benchmarks.runs import record_run
from benchmarks.worker import Worker, WorkerError

_CPU_SCALE = 64
_TIMEOUT_S = 600
_TURNS = 4
# A CUDA context, the inputs of a few jobs, and one job's reference in float64.
_GPU_BYTES_PER_PROCESS = 4 * 2**30


def main(argv: list[str]) -> int:
    arguments = _parse(argv)
    device = torch.device(arguments.device)
    groups = {
        (example, size): [
            Job(example, _batch(example, size, device), name, device) for name in arguments.variant
        ]
        for example in arguments.example
        for size in arguments.size
    }
    jobs = [job for group in groups.values() for job in group]

    with prepared(jobs, min(len(jobs), _most_processes(device)), _TIMEOUT_S) as holders:
        results = [_measure_group(size, group, holders) for (_, size), group in groups.items()]
        run = record_run("benchmarks.models", argv, device, results, arguments.json)
        print(render(run), flush=True)

        # Last, because a process launches kernels more slowly once the profiler has run in it.
        for job in jobs:
            if job.variant in arguments.profile:
                print(f"\n{job.example} {job.batch} {job.variant}\n{holders[job].call(profile, job)}")
    return int(any(result["errors"] for result in results))


def _measure_group(size: str, jobs: list[Job], holders: dict[Job, Worker]) -> dict[str, Any]:
    """The variants take turns and keep their best, because a host's speed drifts by more than they differ."""
    times: dict[str, dict[str, float]] = {}
    errors: dict[str, str] = {}
    for job in jobs * _TURNS:
        if job.variant in errors:
            continue
        try:
            measured = holders[job].call(measure, job)
        except WorkerError as error:
            errors[job.variant] = str(error)
            times.pop(job.variant, None)
            print(f"{job.example} {job.batch} {job.variant} FAILED: {error}")
        else:
            best = times.get(job.variant, measured)
            times[job.variant] = {name: min(time, best[name]) for name, time in measured.items()}
    return {"example": job.example, "size": size, "batch": job.batch, "times_us": times, "errors": errors}


def _batch(example: str, size: str, device: torch.device) -> int:
    if size == "small":
        return EXAMPLES[example].small_batch
    return EXAMPLES[example].large_batch // (1 if device.type == "cuda" else _CPU_SCALE)


def _most_processes(device: torch.device) -> int:
    cores = len(os.sched_getaffinity(0))
    if device.type != "cuda":
        return cores
    return max(min(cores, torch.cuda.get_device_properties(device).total_memory // _GPU_BYTES_PER_PROCESS), 1)


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    add = parser.add_argument
    for option, choices in ("--example", EXAMPLES), ("--size", ["small", "large"]), ("--variant", VARIANTS):
        add(option, nargs="+", choices=choices, default=list(choices), help="default: all")
    add("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    add(
        "--profile",
        nargs="+",
        choices=VARIANTS,
        default=[],
        help="list the slowest kernels of these variants",
    )
    add("--json", type=Path, metavar="FILE", help="save the run, for python -m benchmarks.models.report")
    return parser.parse_args(argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
