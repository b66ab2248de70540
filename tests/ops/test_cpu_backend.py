"""What only the CPU backend has: its own thresholds, several vector widths, and PyTorch's threads."""

import itertools
import math
import os
import subprocess
import sys

import pytest
import torch

import glass_torch
from tests.support.optable import OPERATORS
from tests.support.optable.bounds import PRODUCT, assert_same_bits, unit_roundoff
from tests.support.optable.case import Case
from tests.support.optable.harness import DTYPES, cases, for_each, over
from tests.support.optable.in_place import check_in_place, writable
from tests.support.optable.products import GEMV, GER, MATMUL, gemv, ger, matmul
from tests.support.optable.row import in_both_layouts
from tests.support.optable.sample import ALPHA, BETA
from tests.support.optable.triangular import CHOLESKY_EX, SOLVE_SPD, TRMV, TRSM, TRSV, triangular_systems

# On both sides of each threshold. No batch is a whole number of groups.
EDGES = {
    GEMV: in_both_layouts(
        gemv(m, n, with_y=n % 2 == 0, alpha=ALPHA, beta=BETA).batched(67)
        for m, n in [
            (1, 3),
            (1, 4),
            (1, 21),
            (1, 256),
            (1, 257),
            (2, 15),
            (2, 16),
            (2, 77),
            (11, 13),
            (12, 12),
        ]
    )
    + [gemv(m, 40).batched(67, **{name: ()}) for m in (1, 2) for name in ("x", "y")]
    + [gemv(5, 7).batched(count, A=()) for count in (1024, 1025)],
    TRMV: [TRMV.variant(n, n + count).batched(count, A=()) for n in (1, 2, 5, 64) for count in (1024, 1025)],
    GER: [
        ger(*shape, with_matrix=n != 37, alpha=ALPHA).batched(count)
        for n, count in [(1, 2053), (2, 67), (3, 67), (4, 601), (37, 67), (256, 9), (257, 9)]
        for shape in ((1, n), (n, 1))
    ]
    + [ger(1, n).batched(67, **{name: ()}) for n in (1, 19) for name in ("A", "x", "y")],
    MATMUL: [matmul(m, 9, n).batched(3, A=()) for m, n in [(70, 15), (70, 16), (600, 17), (600, 18)]],
    TRSV: [TRSV.variant(n, n).batched(19, A=()) for n in (65, 256, 257)]
    + [TRSV.variant(n, n).batched(count) for n in (48, 49, 64) for count in (31, 67)],
    TRSM: [
        triangular_systems(n, k)[(n + k) % 16].batched(count, A=own)
        for n, k in [(65, 3), (131, 9), (134, 61), (134, 123), (256, 17), (257, 3), (257, 64)]
        for count, own in [(1, ()), (5, (5,)), (5, ())]
    ]
    + [triangular_systems(128, k)[k % 16].batched(4) for k in (256, 257, 512, 513)],
    CHOLESKY_EX: [
        CHOLESKY_EX.variant(n, turn).batched(count)
        for turn, (n, count) in enumerate(
            [(23, 1), (24, 1), (25, 3), (32, 2), (47, 3), (64, 5), (65, 5), (256, 1), (257, 1), (257, 4)]
        )
    ],
    SOLVE_SPD: [SOLVE_SPD.variant(n).batched(5, A=()) for n in (23, 24, 41, 64, 65)],
}


@over("dtype", DTYPES)
@over("op", EDGES)
def test_edges(op, dtype):
    for_each(cases(op, EDGES[op], dtype, "cpu"), Case.check_forward)
    if op.target:
        for_each(cases(op, writable(op, EDGES[op]), dtype, "cpu"), check_in_place)


@over("n", [512, 513])
def test_the_largest_factors(n):
    Case(CHOLESKY_EX, CHOLESKY_EX.variant(n).batched(4), torch.float32, "cpu").check_forward()


@over("dtype", [torch.float32, torch.float64])
def test_small_terms_add_up_beside_a_large_one(dtype):
    """Each is under half of 1's last place, and so is lost if it is subtracted alone."""
    small = 0.49 * unit_roundoff(dtype)

    def check(shape):
        n, count = shape
        ones = torch.ones(count, n, 3, dtype=dtype)
        identity = torch.eye(n, dtype=dtype)
        below = ones.new_ones(count, n, n).tril(-1)
        # To first order, the last row has n - 1 small terms in both.
        solution = glass_torch.trsm(identity + small * below, ones)
        factor = glass_torch.cholesky(identity + math.sqrt(small) * (below + below.mT))
        for name, last in (("trsm", solution[:, -1]), ("cholesky", factor[:, -1, -1] ** 2)):
            error = (1 - last.double() - (n - 1) * small).abs().max()
            assert error <= PRODUCT.relative_error(dtype, n), f"{name} is off by {error:.3g}"

    for_each(((48, 1), (64, 3), (64, 40), (128, 5), (256, 1)), check)


@over("dtype", [torch.float32, torch.float64])
@over("results, terms", [(18, 3291), (64, 16_384), (1, 500_000)])
def test_a_long_sum_of_equal_terms_does_not_drift(results, terms, dtype):
    """Equal terms round the same way, so added one by one their errors grow with their number."""
    tenths = torch.full((results, terms, 2), 0.1, dtype=dtype)
    ones = torch.ones_like(tenths)
    shared = torch.ones(results, 1, 2, 2, dtype=dtype, requires_grad=True)
    sums = {
        "matmul": glass_torch.matmul(tenths.mT, ones),
        "gemv": glass_torch.gemv(tenths.mT, ones[..., 0]),
        "a gradient": torch.autograd.grad(glass_torch.gemv(shared, ones), shared, tenths)[0],
    }
    for name, actual in sums.items():
        error = (actual.double() / (tenths[0, 0, 0].item() * terms) - 1).abs().max()
        assert error <= PRODUCT.relative_error(dtype, terms), f"{name} is off by {error:.3g}"


@over("terms", [65, 128, 129, 130, 257, 3291])
def test_a_sum_that_is_halved_counts_each_term_once(terms):
    integers = torch.arange(3 * terms * 2, dtype=torch.float64).view(3, terms, 2)
    assert torch.equal(glass_torch.matmul(integers.mT, integers), integers.mT @ integers)


def check_every_operator():
    for op in OPERATORS:
        samples = op.groups["few_medium"][::3] + op.groups["hundreds"][::2] + EDGES.get(op, [])[::2]
        for turn, dtype in enumerate(DTYPES):
            for_each(cases(op, samples[turn % 2 :: 2], dtype, "cpu"), Case.check_forward)


def run_in_new_process(check, **variables):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables
    code = f"from {__name__} import {check.__name__} as check; check()"
    subprocess.run([sys.executable, "-c", code], env=environment, cwd=os.path.dirname(__file__), check=True)


@pytest.mark.slow
@over("capability", ["default", "avx2"])
def test_narrower_vectors(capability):
    """The width is chosen once in a process."""
    run_in_new_process(check_every_operator, ATEN_CPU_CAPABILITY=capability)


def threaded_samples(op):
    """None is large enough to go to PyTorch, whose results do depend on the number of threads."""
    shapes = [(1, 70_001), (3, 9001), (19, 401), *([] if op.waits_in_aten else [(64, 37)])]
    samples = [op.variant(n).batched(count) for n, count in shapes]
    if op is not MATMUL:
        samples += op.groups.get("skinny", []) + op.groups.get("collisions", [])
    if op in (TRSM, CHOLESKY_EX):
        samples.append(op.variant(130).batched(7))
    thin = [(1, 4, 20_003), (1, 64, 1543), (2, 16, 3079)]
    if op is GEMV:
        samples += [gemv(m, n, alpha=0.3, beta=0.7).batched(count) for m, n, count in thin]
    if op is GER:
        samples += [ger(m, n, alpha=0.3).batched(count) for m, n, count in thin]
    return samples


def check_thread_counts():
    def check(case):
        arguments = case.arguments()
        torch.set_num_threads(1)
        alone = case.op(**arguments)
        for count in (2, 3):
            torch.set_num_threads(count)
            assert_same_bits(case.op(**arguments), alone, "result")

    for op, dtype in itertools.product(OPERATORS, (torch.float32, torch.float64)):
        for_each(cases(op, threaded_samples(op), dtype, "cpu"), check)


@pytest.mark.slow
def test_the_number_of_threads_changes_no_bit():
    """After torch.set_num_threads, MKL's batched LU can hang, and other tests' references need it."""
    run_in_new_process(check_thread_counts)
