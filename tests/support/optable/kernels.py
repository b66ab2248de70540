"""The library's CUDA kernels, and the cases that launch them."""

import re

import torch
from torch.profiler import ProfilerActivity, profile

from glass_torch._explain import DeviceLimits, explain_on, kernel_names
from tests.support.optable.case import differentiate
from tests.support.optable.harness import deterministic_algorithms
from tests.support.optable.results import as_tuple, cotangent_of_ones

# One of each width. float16 takes the paths of bfloat16.
KERNEL_DTYPES = (torch.float32, torch.bfloat16, torch.float64)
# In the names of our kernels, whether they are built or compiled at run time.
OURS = "glass::gpu|^glass_"
CPU = DeviceLimits()
H100 = DeviceLimits(
    multiprocessors=132, shared_bytes_per_block=227 << 10, architecture=90, compute_capability=90
)


def never_launched(names):
    """The kernels that are not among these short names. Instances that differ only in type count as one."""

    def untyped(name):
        return re.sub(r"\b(float|double|B?Float16|Half|unsigned \w+|uint\d)\b", "T", name)

    return sorted(set(map(untyped, kernel_names())) - set(map(untyped, names)))


def kernels_planned_for(case, device):
    """The kernels of `launch(case)`, for a case on the meta device."""
    return [step.kernel for step in explain_on(device, launch, case).steps if step.blocks]


def launch(case):
    """Calls the operator forward, backward and in place, and returns all that it wrote."""
    op, arguments, written = case.op, case.arguments(poison=False), []
    cotangent = cotangent_of_ones(op(**arguments))
    for deterministic in (False, True) if op.sums_into_shared_outputs else (False,):
        with deterministic_algorithms(deterministic):
            result, gradients = differentiate(op, arguments, case.names, cotangent)
        written += [*as_tuple(result), *gradients.values()]
    if op.target in case.names and arguments[op.target].shape == cotangent.shape:
        written.append(op.in_place(**arguments))
    return written


def kernels_launched_by(cases, pattern=OURS):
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
