"""Fills Inductor's cache with the compiled peers, so that the process that times them need not compile."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from benchmarks.harness import clock, pool
from benchmarks.harness.case import Case
from benchmarks.harness.worker import Worker
from benchmarks.operators.measure import find_implementation, make_sets, timed_call
from benchmarks.operators.workload import workload_of


def precompile(cases: Sequence[Case], device: torch.device, cache: Path, timer: Worker) -> None:
    jobs = [pool.Job(case, "compiled", device) for case in cases if workload_of(case).fusable]
    if len(jobs) < 2:
        return
    with ThreadPoolExecutor(1) as thread:
        # A process's first compilation takes many seconds, so the timer does one while the pool is busy.
        thread.submit(timer.call, _load_compiler, device)
        with pool.prepared(jobs, lambda worker, job: worker.call(_compile, job)):
            pass
    # Launch sizes that were tuned while other processes shared the GPU would be unfair to the peer.
    for choice in cache.rglob("*.best_config"):
        choice.unlink()


def _load_compiler(device: torch.device) -> None:
    torch.compile(lambda x: x + 1)(torch.zeros(2, device=device))


def _compile(job: pool.Job) -> None:
    case, name, device = job
    if compiled := find_implementation(case, name, device):
        with clock.capturable(device):
            timed_call(case, compiled, make_sets(case, device, most=1)[0])()
    torch.cuda.empty_cache()
