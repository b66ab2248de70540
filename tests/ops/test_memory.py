"""A broadcast or indexed operand is never materialised, forward or backward."""

import itertools

import torch
from torch.profiler import ProfilerActivity, profile

from tests.support.optable.case import Case, differentiate
from tests.support.optable.harness import for_each, matmul_precision, over
from tests.support.optable.products import GEMV, MATMUL, gemv, matmul
from tests.support.optable.segments import GEMV_INDEXED, GEMV_SEGMENTED, indexed, segmented
from tests.support.optable.triangular import CHOLESKY_SOLVE, SOLVE_SPD, TRMV, TRSM, TRSV

# Results, gradients, a few intermediates and partial sums. A matrix for each item would take 16 or more.
ALLOWED_MULTIPLE = 8

# name: (the operator, its matrix operand, its sample of order n)
SHARED_MATRIX = {
    "gemv": (GEMV, "A", lambda n: gemv(n, n, with_y=False)),
    "trmv": (TRMV, "A", TRMV.variant),
    "trsv": (TRSV, "A", TRSV.variant),
    "matmul": (MATMUL, "A", lambda n: matmul(n, n, 2, with_addend=False)),
    "trsm": (TRSM, "A", lambda n: TRSM.variants(n, 2 - n)[0]),
    "cholesky_solve": (CHOLESKY_SOLVE, "L", lambda n: CHOLESKY_SOLVE.variants(n, 2 - n)[0]),
    "solve_spd": (SOLVE_SPD, "A", lambda n: SOLVE_SPD.variants(n, 2 - n)[0]),
}


def peak_bytes(function, device):
    if device == "cuda":
        function()  # cuBLAS allocates its workspace once
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return torch.cuda.max_memory_allocated() - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
        function()
    events = [event for event in recording.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(itertools.accumulate(event.nbytes() for event in sorted(events, key=lambda e: e.start_ns())))


def assert_frugal(function, case, result):
    # In float32, to which the 16-bit types may be widened.
    needed = 4 * (case.sample.numel + result.numel())
    peak = peak_bytes(function, case.device)
    assert peak <= ALLOWED_MULTIPLE * needed, f"took {peak:,} bytes, for operands and a result of {needed:,}"


def check_forward_and_backward(case):
    arguments = case.arguments(poison=False)
    cotangent = torch.ones_like(case.op(**arguments))
    assert_frugal(lambda: differentiate(case.op, arguments, case.names, cotangent), case, cotangent)


def shared_matrix_cases(name, dtype, device):
    op, matrix, build = SHARED_MATRIX[name]
    batches = [((), (2000,)), ((4,), (500, 4)), ((4, 1), (4, 500))]
    for n, (own, others) in itertools.product((64, 96), batches):
        yield Case(op, build(n).batched(*others, **{matrix: own}), dtype, device)


@over("dtype", [torch.float32, torch.bfloat16])
@over("name", SHARED_MATRIX)
def test_shared_matrices(name, dtype, device):
    for_each(shared_matrix_cases(name, dtype, device), check_forward_and_backward)


@over("name", SHARED_MATRIX)
def test_expanded_matrices(name, device):
    def check(case):
        arguments, matrix = case.arguments(poison=False), SHARED_MATRIX[name][1]
        arguments[matrix] = arguments[matrix].expand(*case.sample.batch, -1, -1)
        assert_frugal(lambda: case.op(**arguments), case, case.op(**arguments))

    for_each(shared_matrix_cases(name, torch.bfloat16, device), check)


@over("precision", ["highest", "high", "medium"])
def test_a_shared_factor_of_wide_products(precision, device):
    case = Case(MATMUL, matmul(512, 512, 16, with_addend=False).batched(100, A=()), torch.float32, device)
    arguments = case.arguments(poison=False)
    with matmul_precision(precision):
        assert_frugal(lambda: MATMUL(**arguments), case, MATMUL(**arguments))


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
