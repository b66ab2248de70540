"""Runs compute-sanitizer's tools over cases that reach every CUDA kernel. The logs go to build/sanitize."""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

from glass_torch._explain import short_name
from tests.headers.toolchain import ROOT, build, cuda_compiler, find_cuda_tool, run
from tests.sanitize.fused import FUSED_CASES
from tests.sanitize.selection import UNTRACEABLE, select
from tests.sanitize.worker import FINISHED
from tests.support.optable.kernels import never_launched

LOGS = ROOT / "build" / "sanitize"
OURS_ONLY = ["--kernel-name", "kns=glass"]
AND_CUBLAS = [*OURS_ONLY, "--kernel-name", f"kns={UNTRACEABLE}"]


class Tool(NamedTuple):
    options: list
    # The text with which the tool reports the fault in faults.cu.
    planted_fault: str
    # The tool's running time, relative to the others'.
    cost: int
    follows_libraries: bool


TOOLS = {
    # It must see PyTorch's kernels too, which write some of what ours read.
    "initcheck": Tool([], "Uninitialized __global__ memory read", cost=4, follows_libraries=False),
    "racecheck": Tool(OURS_ONLY, "Race reported", cost=7, follows_libraries=False),
    "memcheck": Tool(
        [*AND_CUBLAS, "--padding", "256"], "Invalid __global__ write", cost=3, follows_libraries=True
    ),
    "synccheck": Tool(OURS_ONLY, "Barrier error", cost=2, follows_libraries=True),
}
# racecheck reports a hazard within a warp as a warning, which does not change the exit code.
CLEAN = re.compile(r"ERROR SUMMARY: 0 errors|RACECHECK SUMMARY: 0 hazards displayed \(0 errors, 0 warnings\)")
EXACT_ALLOCATIONS = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "GLASS_TEST_MARGIN": "0"}


def under(tool, *program):
    # PyTorch and cuBLAS probe the driver with calls that may fail.
    common = ["--report-api-errors", "no", "--show-backtrace", "no", "--print-limit", "10000"]
    return [find_cuda_tool("compute-sanitizer"), "--tool", tool, *common, *TOOLS[tool].options, *program]


def finds_planted_fault(tool):
    program = build("faults", Path(__file__).with_name("faults.cu"), cuda_compiler())
    output = run(*under(tool, program, tool)).stdout
    if TOOLS[tool].planted_fault in output and not CLEAN.search(output):
        return True
    print(f"{tool} FAILED to find a planted fault, so it does not work on this machine:\n{output}")
    return False


def first_reports(output):
    """The cases that were followed by a report, each with the start of it."""
    found = re.findall(r"^([^=\n].*\n(?:=+ (?!\w+ SUMMARY).*\n){1,5})", output, re.MULTILINE)
    return "".join(found[:5]) or output[-2000:]


def is_clean_under(tool, shard, picks):
    log, start = LOGS / f"{tool}-{shard}.log", time.monotonic()
    with log.open("w") as file:
        command = under(tool, sys.executable, "-m", "tests.sanitize.worker", json.dumps(picks))
        status = subprocess.call(command, stdout=file, stderr=file, env=os.environ | EXACT_ALLOCATIONS)
    output = log.read_text()
    is_clean = status == 0 and FINISHED in output and CLEAN.search(output) is not None
    outcome = "clean" if is_clean else f"FAILED; from {log}:\n{first_reports(output)}"
    print(f"{tool}, {len(picks)} cases in {time.monotonic() - start:.0f} s: {outcome}", flush=True)
    return is_clean


def main():
    parser = argparse.ArgumentParser(prog="make sanitize ARGS=", description=__doc__)
    parser.add_argument("--tool", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--only-fused", action="store_true", help="leave out the operators' kernels")
    parser.add_argument("--cases-per-kernel", type=int, default=2)
    parser.add_argument("--processes", type=int, default=min(len(os.sched_getaffinity(0)), 16))
    options = parser.parse_args()
    if not (torch.cuda.is_available() and find_cuda_tool("compute-sanitizer") and find_cuda_tool("nvcc")):
        sys.exit("make sanitize needs a GPU, and the CUDA toolkit's compute-sanitizer and nvcc")
    LOGS.mkdir(parents=True, exist_ok=True)

    with ThreadPoolExecutor(options.processes) as pool:
        checks, start = [pool.submit(finds_planted_fault, tool) for tool in options.tool], time.monotonic()
        picks, untraceable, kernels = (
            ([], [], []) if options.only_fused else select(options.cases_per_kernel, options.processes)
        )
        print(f"{len(picks)} cases reach {len(kernels)} kernel instances, {time.monotonic() - start:.0f} s")
        if not options.only_fused and (missing := never_launched(map(short_name, kernels))):
            sys.exit(f"FAILED: no case launches {missing}")
        total_cost = sum(TOOLS[tool].cost for tool in options.tool)
        for tool in options.tool:
            shards = max(options.processes * TOOLS[tool].cost // total_cost, 1)
            own = picks + FUSED_CASES + (untraceable if TOOLS[tool].follows_libraries else [])
            checks += [pool.submit(is_clean_under, tool, at, own[at::shards]) for at in range(shards)]
    if not all(check.result() for check in checks):
        sys.exit("FAILED: see above")
    print(f"clean under {', '.join(options.tool)}")


if __name__ == "__main__":
    main()
