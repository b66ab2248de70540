"""Compiles jobs in parallel, then times them one at a time, each in the process that compiled it."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from queue import SimpleQueue
from threading import Semaphore
from unittest import mock

from tqdm import tqdm

from benchmarks.models.jobs import VARIANTS, Job, prepare
from benchmarks.worker import Worker, WorkerError

# A job with nothing to compile spends all its time at its peak of memory, which is gigabytes.
_MOST_EAGER_JOBS = 3


@contextmanager
def prepared(jobs: Sequence[Job], processes: int, timeout_s: float) -> Iterator[dict[Job, Worker]]:
    """Maps each job to the worker that holds it."""
    with ExitStack() as stack:
        # A new cache, because PyTorch's would replay the derivatives of an older build.
        cache = stack.enter_context(tempfile.TemporaryDirectory(prefix="glass_bench_"))
        stack.enter_context(
            mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=cache, TORCHINDUCTOR_COMPILE_THREADS="1")
        )
        idle: SimpleQueue[Worker] = SimpleQueue()
        for _ in range(processes):
            idle.put(stack.enter_context(closing(Worker(timeout_s))))

        eager_turn = Semaphore(_MOST_EAGER_JOBS)

        def assign(job: Job) -> Worker:
            worker = idle.get()
            # The others may have had the GPU's memory. Timing the job tries again, alone, and reports.
            with suppress(WorkerError), nullcontext() if VARIANTS[job.variant].compiled else eager_turn:
                worker.call(prepare, job)
            idle.put(worker)
            return worker

        compiled_first = sorted(jobs, key=lambda job: not VARIANTS[job.variant].compiled)
        with ThreadPoolExecutor(processes) as threads:
            progress = tqdm(
                threads.map(assign, compiled_first), "compiling", len(jobs), leave=False, disable=None
            )
            holders = dict(zip(compiled_first, progress, strict=True))
        yield holders
