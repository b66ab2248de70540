"""Fills Inductor's cache in parallel, which is most of the time that the compiled peer costs."""

import multiprocessing
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch
from tqdm import tqdm

from benchmarks import timing
from benchmarks.case import Case
from benchmarks.measure import bind, find_implementation, make_operands
from benchmarks.operands import OperandMaker
from benchmarks.workloads import workload_of

# A CUDA context, one set of operands, the result and the autotuner's copies.
_GPU_BYTES_PER_PROCESS = 4 * 2**30


@contextmanager
def precompiled(cases: Sequence[Case], device: torch.device) -> Iterator[None]:
    """Processes started inside find the compiled peer of every case in the cache."""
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
                jobs = as_completed(pool.submit(_compile, case, device) for case in cases)
                for _ in tqdm(jobs, "compiling", total=len(cases), leave=False, disable=None):
                    pass
            # Launch sizes that were tuned while others shared the GPU would be unfair to the peer.
            for choice in Path(cache).rglob("*.best_config"):
                choice.unlink()
        yield


def _compile(case: Case, device: torch.device) -> None:
    workload = workload_of(case)
    if (compiled := find_implementation(workload, "compiled")) is not None:
        with timing.capturable(device):
            bind(workload, compiled, make_operands(workload, OperandMaker(case, device)))()
    torch.cuda.empty_cache()
