"""Times the examples beside their plain-PyTorch baselines, eager and compiled, checking each result first."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from importlib import metadata
from threading import Semaphore

from benchmarks.harness import pool
from benchmarks.harness.case import Case
from benchmarks.harness.command import Command, describe
from benchmarks.harness.results import Result
from benchmarks.harness.upgrade import variant_of
from benchmarks.harness.worker import Worker, WorkerError
from benchmarks.models.jobs import EXAMPLES, SLOW_US, VARIANTS, applies, measure, prepare, profile
from benchmarks.models.report import tables

_CPU_SCALE = 64
_TURNS = 4
# An eager job holds gigabytes for all of its preparation, so only this many are prepared at once.
_EAGER_SLOTS = Semaphore(3)


def main(argv: list[str]) -> int:
    command = Command("models", __doc__)
    add = command.add_argument
    add("--example", nargs="+", choices=EXAMPLES, default=list(EXAMPLES), help="default: all")
    add("--size", nargs="+", choices=["small", "large"], default=["small", "large"], help="default: both")
    add(
        "--variant", nargs="+", type=variant_of, choices=VARIANTS, default=list(VARIANTS), help="default: all"
    )
    add(
        "--profile", nargs="+", type=variant_of, choices=VARIANTS, default=[], help="list the slowest kernels"
    )
    arguments = command.parse(argv)
    device = arguments.device

    groups = []
    for name in arguments.example:
        large = EXAMPLES[name].large_batch // (1 if device.type == "cuda" else _CPU_SCALE)
        for size in arguments.size:
            case = Case(name, "f32", large if size == "large" else EXAMPLES[name].small_batch)
            if variants := [variant for variant in arguments.variant if applies(name, size, variant)]:
                groups.append((size, [pool.Job(case, variant, device) for variant in variants]))
    jobs = [job for _, group in groups for job in group]
    compiled_first = sorted(jobs, key=lambda job: not VARIANTS[job.implementation].compiled)
    environment = describe(device)
    if any(job.implementation == "jax" for job in jobs):
        environment.versions["JAX"] = metadata.version("jax")

    with pool.fresh_cache(), pool.prepared(compiled_first, _prepare) as holders:
        results = (result for size, group in groups for result in _measure(size, group, holders))
        run = command.record(environment, results)
        print(f"\n{tables(run)}", flush=True)
        for job in jobs:
            if job.implementation in arguments.profile:
                print(f"\n{job.case} {job.implementation}\n{holders[job].call(profile, job)}")
    return int(any(result.errors for result in run.results))


def _prepare(worker: Worker, job: pool.Job) -> None:
    with nullcontext() if VARIANTS[job.implementation].compiled else _EAGER_SLOTS:
        worker.call(prepare, job)


def _measure(size: str, jobs: list[pool.Job], holders: dict[pool.Job, Worker]) -> Iterator[Result]:
    """The variants take turns and keep their best time, because the host's speed drifts during a run."""
    turns: dict[str, list[list[float]]] = {job.implementation: [] for job in jobs}
    errors: dict[str, str] = {}
    for job in jobs * _TURNS:
        is_slow = any(max(times) > SLOW_US for times in turns[job.implementation])
        if job.implementation not in errors and not is_slow:
            try:
                turns[job.implementation].append(holders[job].call(measure, job))
            except WorkerError as error:
                errors[job.implementation] = str(error)
    for index, case in enumerate([job.case, replace(job.case, variants=("backward",))]):
        best = {name: min(times[index] for times in turns[name]) for name in turns if name not in errors}
        yield Result(case, size, times_us=best, errors=errors)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
