"""The CUDA kernels in csrc/, and the cases that launch them."""

import re
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

from glass_torch import build_info
from tests.support.optable.case import differentiate
from tests.support.optable.harness import deterministic_algorithms

SOURCES = Path(__file__).parents[3] / "csrc"
FLAGS = ("false", "true")
# One of each width. float16 takes the paths of bfloat16.
KERNEL_DTYPES = (torch.float32, torch.bfloat16, torch.float64)

# Kernels whose template arguments choose among strategies, as the profiler names them.
STRATEGIES = [
    r"matmul_staged_kernel<.*ByThreads<4>",
    r"matmul_staged_kernel<.*ByThreads<8>",
    *(
        rf"gemv_{kernel}_kernel<.*BatchSource<\w+>, {flag}>"
        for kernel in ("rows", "columns")
        for flag in FLAGS
    ),
    *(rf"gemv_staged_kernel<\w+, {flag}>" for flag in FLAGS),
    *(rf"gemv_resident_kernel<\w+, {in_vec4}>" for in_vec4 in FLAGS),
    *(rf"segmented_outer_kernel<.*{patch}" for patch in (r"<\w+, 1>", r"<\w+, 4>", "BlockOf")),
    r"segmented_grouped_kernel<.*ProductBlock",
    *(rf"segmented_batched_kernel<\w+, {columns}>" for columns in (4, 8, 16)),
    *(rf"low_latency_product_kernel<\w+, {in_flight}>" for in_flight in (8, 16)),
    *(rf"gemv_{kernel}_kernel<.*SegmentSource" for kernel in ("rows", "columns")),
    *(rf"ger_direct_kernel<float, {pack}>" for pack in (1, 4)),
    *(rf"solve_staged_kernel<\w+, {by_warps}>" for by_warps in FLAGS),
    *(rf"cholesky_solve_kernel<\w+, {by_warps}, {factors}>" for by_warps in FLAGS for factors in FLAGS),
    *(rf"factor_gradient_kernel<\w+, {solves}>" for solves in FLAGS),
    *(rf"segmented_deterministic_kernel<.*Segmented{problem}Problem>" for problem in ("Gemv", "Ger")),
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


def never_launched(names):
    """The kernels and strategies that are not among `names`."""
    patterns = [rf"\b{name}\b" for name in all_kernels()] + STRATEGIES
    if torch.cuda.get_device_capability() >= (8, 0) and "compute_75" not in build_info().cuda_architectures:
        patterns += [
            r"matmul_staged_kernel<__nv.*ByTensorCores",
            r"matmul_staged_kernel<double.*ByTensorCores",
            r"segmented_grouped_kernel<.*WarpBlock",
        ]
    return [pattern for pattern in patterns if not any(re.search(pattern, name) for name in names)]


def launch(case):
    """Calls the operator forward, backward and in place, and returns all that it wrote."""
    op, arguments, written = case.op, case.arguments(poison=False), []
    cotangent = torch.ones_like(op(**arguments))
    for deterministic in (False, True) if op.sums_into_shared_outputs else (False,):
        with deterministic_algorithms(deterministic):
            result, gradients = differentiate(op, arguments, case.names, cotangent)
        written += [result, *gradients.values()]
    if op.target in case.names and arguments[op.target].shape == cotangent.shape:
        written.append(op.in_place(**arguments))
    return written


def kernels_launched_by(cases, pattern="glass::gpu"):
    """For each case in turn, the names of the kernels that it launches: by default, ours."""
    with profile(activities=[ProfilerActivity.CUDA]) as recording:
        for case in cases:
            # Marks where the case begins: starting a profiler for each would take far longer.
            torch.cuda._sleep(1)
            launch(case)
        torch.cuda.synchronize()
    launched = []
    for event in sorted(recording.profiler.kineto_results.events(), key=lambda event: event.start_ns()):
        if "spin_kernel" in event.name():
            launched.append(set())
        elif re.search(pattern, event.name()):
            launched[-1].add(event.name())
    return launched
