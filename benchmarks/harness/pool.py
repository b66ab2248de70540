"""Compiles in parallel, which is most of a run's time. The timing is then done one process at a time."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple
from unittest import mock

import torch
from tqdm import tqdm

from benchmarks.harness.case import Case
from benchmarks.harness.worker import Worker, WorkerError

_TIMEOUT_S = 600
# Enough for a CUDA context, a few jobs' operands, and the autotuner's copies or a reference in float64.
_GPU_BYTES_PER_PROCESS = 4 * 2**30


class Job(NamedTuple):
    case: Case
    implementation: str
    device: torch.device


@contextmanager
def fresh_cache() -> Iterator[Path]:
    """Gives new workers an empty Inductor cache, so that they reuse nothing from an earlier run."""
    with (
        tempfile.TemporaryDirectory(prefix="glass_bench_") as cache,
        mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=cache, TORCHINDUCTOR_COMPILE_THREADS="1"),
    ):
        yield Path(cache)


@contextmanager
def prepared(
    jobs: Sequence[Job], prepare: Callable[[Worker, Job], object], most_processes: int | None = None
) -> Iterator[dict[Job, Worker]]:
    """Calls ``prepare`` for each job with an idle worker, and maps each job to the worker that it got."""
    processes = min(len(jobs), most_processes or len(os.sched_getaffinity(0)))
    if jobs and jobs[0].device.type == "cuda":
        memory = torch.cuda.get_device_properties(jobs[0].device).total_memory
        processes = min(processes, memory // _GPU_BYTES_PER_PROCESS)
    processes = max(processes, 1)

    with ExitStack() as stack:
        idle: SimpleQueue[Worker] = SimpleQueue()
        for _ in range(processes):
            idle.put(stack.enter_context(closing(Worker(_TIMEOUT_S))))

        def assign(job: Job) -> Worker:
            worker = idle.get()
            # A job can fail only because the others hold the GPU's memory. Timing it tries again, alone.
            with suppress(WorkerError):
                prepare(worker, job)
            idle.put(worker)
            return worker

        with ThreadPoolExecutor(processes) as threads:
            progress = tqdm(threads.map(assign, jobs), "compiling", len(jobs), leave=False, disable=None)
            holders = dict(zip(jobs, progress, strict=True))
        yield holders
