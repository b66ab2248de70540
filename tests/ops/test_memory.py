"""A broadcast or indexed operand is never materialised, forward or backward."""

import itertools

import torch
from torch.profiler import ProfilerActivity, profile

from tests.support.optable import OPERATORS
from tests.support.optable.case import Case, differentiate
from tests.support.optable.harness import for_each, matmul_precision, over
from tests.support.optable.products import MATMUL, matmul
from tests.support.optable.results import (
    as_tuple,
    cotangent_of_ones,
)
from tests.support.optable.segments import GEMV_INDEXED, GEMV_SEGMENTED, indexed, segmented

# Results, gradients, a few intermediates and partial sums. A matrix for each item would take 16 or more.
ALLOWED_MULTIPLE = 8

WITH_A_SHARED_MATRIX = [op for op in OPERATORS if op.thin_sample]


def peak_bytes(function, device):
    if device == "cuda":
        # Autograd's own thread may still hold the first call's gradients when the second begins.
        with torch.autograd.set_multithreading_enabled(False):
            function()  # cuBLAS allocates its workspace once
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            function()
        return torch.cuda.max_memory_allocated() - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
        function()
    events = [event for event in recording.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(itertools.accumulate(event.nbytes() for event in sorted(events, key=lambda e: e.start_ns())))


def assert_little_memory(function, case, result):
    # In float32, to which the 16-bit types may be widened.
    needed = 4 * (case.sample.numel + sum(each.numel() for each in as_tuple(result)))
    peak = peak_bytes(function, case.device)
    assert peak <= ALLOWED_MULTIPLE * needed, f"took {peak:,} bytes, for operands and a result of {needed:,}"


def check_forward_and_backward(case):
    arguments = case.arguments(poison=False)
    cotangent = cotangent_of_ones(case.op(**arguments))
    assert_little_memory(lambda: differentiate(case.op, arguments, case.names, cotangent), case, cotangent)


def shared_matrix_cases(op, dtype, device):
    batches = [((), (2000,)), ((4,), (500, 4)), ((4, 1), (4, 500))]
    for n, (own, others) in itertools.product((64, 96), batches):
        sample = op.thin_sample(n)
        yield Case(op, sample.batched(*others, **{next(iter(sample.operands)): own}), dtype, device)


@over("dtype", [torch.float32, torch.bfloat16])
@over("op", WITH_A_SHARED_MATRIX)
def test_shared_matrices(op, dtype, device):
    for_each(shared_matrix_cases(op, dtype, device), check_forward_and_backward)


@over("op", WITH_A_SHARED_MATRIX)
def test_expanded_matrices(op, device):
    def check(case):
        arguments, matrix = case.arguments(poison=False), case.names[0]
        arguments[matrix] = arguments[matrix].expand(*case.sample.batch, -1, -1)
        assert_little_memory(lambda: case.op(**arguments), case, case.op(**arguments))

    for_each(shared_matrix_cases(op, torch.bfloat16, device), check)


@over("precision", ["highest", "high", "medium"])
def test_a_shared_factor_of_wide_products(precision, device):
    case = Case(MATMUL, matmul(512, 512, 16, with_addend=False).batched(100, A=()), torch.float32, device)
    arguments = case.arguments(poison=False)
    with matmul_precision(precision):
        assert_little_memory(lambda: MATMUL(**arguments), case, MATMUL(**arguments))


@over("dtype", [torch.float32, torch.bfloat16])
def test_matrices_picked_by_many_segments(dtype, device):
    samples = [
        (GEMV_INDEXED, indexed(64, 64, 4000, matrices=4)),
        (GEMV_INDEXED, indexed(16, 1024, 1000, matrices=4)),
        (GEMV_INDEXED, indexed(16, 1024, 1000, matrices=4, transpose=True)),
        (GEMV_INDEXED, indexed(64, 64, 8, matrices=4).batched(500, A=())),
        (GEMV_SEGMENTED, segmented(64, 64, 4000, "packed", matrices=4)),
        (GEMV_SEGMENTED, segmented(64, 64, 8, "packed").batched(500, A=())),
    ]
    for_each((Case(op, sample, dtype, device) for op, sample in samples), check_forward_and_backward)
