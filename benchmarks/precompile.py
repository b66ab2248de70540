"""Fills Inductor's cache in parallel, which is most of the time that the compiled peer costs."""

import multiprocessing
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import torch
from tqdm import tqdm

from benchmarks import timing
from benchmarks.case import Case
from benchmarks.measure import bind, find_implementation, make_operands
from benchmarks.operands import OperandMaker
from benchmarks.worker import Worker, WorkerError
from benchmarks.workloads import workload_of

# A CUDA context, one set of operands, the result and the autotuner's copies.
_GPU_BYTES_PER_PROCESS = 4 * 2**30


@contextmanager
def precompiled(cases: Sequence[Case], device: torch.device, worker: Worker) -> Iterator[None]:
    """Inside, ``worker``, which must not have started yet, finds every compiled peer in the cache."""
    cases = [case for case in cases if workload_of(case).fusable() is not None]
    processes = min(len(cases), len(os.sched_getaffinity(0)))
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
        processes = min(processes, memory // _GPU_BYTES_PER_PROCESS)

    with (
        tempfile.TemporaryDirectory(prefix="glass_bench_") as cache,
        mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=cache, TORCHINDUCTOR_COMPILE_THREADS="1"),
    ):
        if processes > 1:
            with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
                # Failures are not collected: the timed run meets them again, and reports them.
                jobs = [pool.submit(_compile, case, device) for case in cases]
                with suppress(WorkerError):
                    worker.call(_load_compiler, device)
                for _ in tqdm(as_completed(jobs), "compiling", total=len(cases), leave=False, disable=None):
                    pass
            # Launch sizes that were tuned while others shared the GPU would be unfair to the peer.
            for choice in Path(cache).rglob("*.best_config"):
                choice.unlink()
        yield


def _load_compiler(device: torch.device) -> None:
    """A process's imports and first compilation take many seconds, which pass while the pool is busy."""
    torch.compile(lambda x: x + 1)(torch.zeros(2, device=device))


def _compile(case: Case, device: torch.device) -> None:
    workload = workload_of(case)
    if (compiled := find_implementation(workload, "compiled", device)) is not None:
        with timing.capturable(device):
            bind(workload, compiled, make_operands(workload, OperandMaker(case, device)))()
    torch.cuda.empty_cache()
