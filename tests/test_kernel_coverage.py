"""The table's samples launch every kernel in csrc/, so the other tests check them all."""

import itertools
import re
from pathlib import Path

import pytest
import torch
from optable import OPERATORS
from optable.case import differentiate
from optable.harness import cases, deterministic_algorithms
from optable.repeats import crowds
from torch.profiler import ProfilerActivity, profile

from glass_torch import build_info

SOURCES = Path(__file__).parents[1] / "csrc"
FLAGS = ("false", "true")

# Kernels whose template arguments choose among strategies, as the profiler names them.
STRATEGIES = [
    r"matmul_staged_kernel<.*ByThreads<4>",
    r"matmul_staged_kernel<.*ByThreads<8>",
    *(
        rf"gemv_{kernel}_kernel<.*BatchSource<\w+>, {flag}>"
        for kernel in ("rows", "columns")
        for flag in FLAGS
    ),
    *(rf"gemv_{kernel}_kernel<.*SegmentSource" for kernel in ("rows", "columns")),
    *(rf"ger_direct_kernel<float, {pack}>" for pack in (1, 4)),
    *(rf"solve_staged_kernel<\w+, {by_warps}>" for by_warps in FLAGS),
    *(rf"cholesky_solve_kernel<\w+, {by_warps}, {factors}>" for by_warps in FLAGS for factors in FLAGS),
    *(rf"segmented_ordered_kernel<.*Segmented{problem}Problem>" for problem in ("Gemv", "Ger")),
]


def kernels_defined_in(source):
    """Without parameters a kernel can do no work: it exists only for its attributes."""
    code, replaced = re.sub(r"//[^\n]*", "", source), True
    # Each pair of parentheses, innermost first, becomes @, or nothing if it is empty.
    while replaced:
        code, replaced = re.subn(r"\(([^()]*)\)", lambda pair: "@" if pair[1] else "", code)
    return set(re.findall(r"__global__\s+void\s+(\w+)@", code.replace("__launch_bounds__@", "")))


def all_kernels():
    return {name for path in SOURCES.rglob("*.cu*") for name in kernels_defined_in(path.read_text())}


def test_the_scan_finds_every_kernel_under_a_name_of_its_own():
    sources = [re.sub(r"//[^\n]*", "", path.read_text()) for path in SOURCES.rglob("*.cu*")]
    definitions = sum(len(re.findall(r"__global__(?!\s+void\s+\w+\(\))", source)) for source in sources)
    assert len(all_kernels()) == definitions > 0


def launch(case):
    arguments = case.arguments(poison=False)
    cotangent = torch.ones_like(case.op(**arguments))
    for deterministic in (False, True) if case.op.sums_into_shared_outputs else (False,):
        with deterministic_algorithms(deterministic):
            differentiate(case.op, arguments, case.names, cotangent)


@pytest.mark.cuda
@pytest.mark.slow
def test_the_samples_launch_every_kernel():
    missing = [rf"\b{name}\b" for name in all_kernels()] + STRATEGIES
    if torch.cuda.get_device_capability() >= (8, 0) and "compute_75" not in build_info().cuda_architectures:
        missing.append(r"matmul_staged_kernel<.*ByTensorCores")
    for dtype, op in itertools.product((torch.float32, torch.bfloat16, torch.float64), OPERATORS):
        with profile(activities=[ProfilerActivity.CUDA]) as recording:
            for case in itertools.chain(cases(op, op.samples, dtype, "cuda"), crowds(op, dtype, "cuda")):
                launch(case)
            torch.cuda.synchronize()
        names = {event.name() for event in recording.profiler.kineto_results.events()}
        launched = "\n".join(name for name in names if "glass" in name)
        missing = [pattern for pattern in missing if not re.search(pattern, launched)]
        if not missing:
            break
    torch.cuda.empty_cache()
    assert not missing, f"never launched: {missing}"
