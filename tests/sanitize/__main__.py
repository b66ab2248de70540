"""Runs compute-sanitizer's tools over cases that reach every CUDA kernel. The logs go to build/sanitize."""

import argparse
import itertools
import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from headers.toolchain import ROOT, build, cuda_compiler, find_cuda_tool, run
from optable.kernels import never_launched

from sanitize.selection import select
from sanitize.worker import FINISHED

LOGS = ROOT / "build" / "sanitize"
OURS_ONLY = ["--kernel-name", "kns=glass"]

# tool: (its options, how it reports the fault in faults.cu)
TOOLS = {
    "racecheck": (OURS_ONLY, "Race reported"),
    # It must see PyTorch's kernels too, which write some of what ours read.
    "initcheck": ([], "Uninitialized __global__ memory read"),
    "memcheck": ([*OURS_ONLY, "--padding", "256"], "Invalid __global__ write"),
    "synccheck": (OURS_ONLY, "Barrier error"),
}
# racecheck reports a hazard within a warp as a warning, which does not change the exit code.
CLEAN = re.compile(r"ERROR SUMMARY: 0 errors|RACECHECK SUMMARY: 0 hazards displayed \(0 errors, 0 warnings\)")
EXACT_ALLOCATIONS = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "GLASS_TEST_MARGIN": "0"}


def under(tool, *program):
    # PyTorch and cuBLAS probe the driver with calls that may fail.
    common = ["--print-limit", "20", "--report-api-errors", "no"]
    return [find_cuda_tool("compute-sanitizer"), "--tool", tool, *common, *TOOLS[tool][0], *program]


def find_planted_fault(tool):
    """Returns a complaint, or None."""
    program = build("faults", Path(__file__).with_name("faults.cu"), cuda_compiler())
    output = run(*under(tool, program, tool)).stdout
    if TOOLS[tool][1] in output and not CLEAN.search(output):
        return None
    return f"{tool} missed a planted fault, so it does not work on this machine:\n{output}"


def watch(tool, shard, picks):
    """Returns a complaint, or None."""
    log, start = LOGS / f"{tool}-{shard}.log", time.monotonic()
    with log.open("w") as file:
        command = under(tool, sys.executable, "-m", "sanitize.worker", json.dumps(picks))
        status = subprocess.call(command, stdout=file, stderr=file, env=os.environ | EXACT_ALLOCATIONS)
    output = log.read_text()
    is_clean = status == 0 and FINISHED in output and CLEAN.search(output)
    print(f"{tool}: {len(picks)} cases {'clean' if is_clean else 'FAILED'}, {time.monotonic() - start:.0f} s")
    if is_clean:
        return None
    lines = output.splitlines()
    first_report = next((at for at, line in enumerate(lines[1:], 1) if line.startswith("=====")), len(lines))
    return "\n".join([f"{tool} failed; from {log}:", *lines[max(first_report - 5, 0) : first_report + 15]])


def main():
    parser = argparse.ArgumentParser(prog="make sanitize ARGS=", description=__doc__)
    parser.add_argument("--tool", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--cases-per-kernel", type=int, default=3)
    parser.add_argument("--processes", type=int, default=min(len(os.sched_getaffinity(0)), 16))
    options = parser.parse_args()
    if not (torch.cuda.is_available() and find_cuda_tool("compute-sanitizer") and find_cuda_tool("nvcc")):
        sys.exit("make sanitize needs a GPU, and the CUDA toolkit's compute-sanitizer and nvcc")
    LOGS.mkdir(parents=True, exist_ok=True)

    with ThreadPoolExecutor(options.processes) as pool:
        planted, start = pool.map(find_planted_fault, options.tool), time.monotonic()
        picks, kernels = select(options.cases_per_kernel, options.processes)
        print(f"{len(picks)} cases reach {len(kernels)} kernel instances, {time.monotonic() - start:.0f} s")
        shards = max(options.processes // len(options.tool), 1)
        watched = [
            pool.submit(watch, tool, shard, picks[shard::shards])
            for tool, shard in itertools.product(options.tool, range(shards))
        ]
        complaints = [*planted, *(future.result() for future in watched)]
    complaints += [f"no case launches {pattern}" for pattern in never_launched(kernels)]
    if any(complaints):
        sys.exit("\n\n".join(filter(None, complaints)))
    print(f"clean under {', '.join(options.tool)}")


if __name__ == "__main__":
    main()
