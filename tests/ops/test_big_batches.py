"""Batches past a grid's limits, and thousands of problems that are not tiny."""

import functools

import pytest
import torch

from tests.support.optable import OPERATORS
from tests.support.optable.case import Case
from tests.support.optable.harness import DTYPES, cases, for_each, over
from tests.support.optable.kernels import KERNEL_DTYPES
from tests.support.optable.products import GEMV, GER, MATMUL, gemv, ger, matmul
from tests.support.optable.repeats import RepeatedCase, large_batches
from tests.support.optable.segments import GEMV_INDEXED, GEMV_SEGMENTED, indexed, segmented
from tests.support.optable.triangular import CHOLESKY_SOLVE, SOLVE_SPD, TRMV, TRSM, TRSV


@over("op", OPERATORS)
def test_more_items_than_a_grid_dimension_holds(op, device):
    shapes = [(2, 65_537), (2, 131_073), (5, 65_537), (5, 131_073)]
    repeated = (
        RepeatedCase(op, op.variant(n, turn), count, torch.float32, device)
        for turn, (n, count) in enumerate(shapes)
    )
    for_each(repeated, Case.check_forward_and_backward)


@over("op", [GEMV_SEGMENTED, GEMV_INDEXED])
def test_more_segments_than_a_grid_dimension_holds(op, device):
    build = segmented if op is GEMV_SEGMENTED else functools.partial(indexed, inputs=50_000, outputs=70_000)
    samples = [build(2, 2, 131_073), build(5, 5, 65_537)]
    for_each(cases(op, samples, torch.float32, device), Case.check_forward_and_backward)


ONE_MATRIX = {
    GEMV: gemv,
    GER: ger,
    MATMUL: lambda m, n: matmul(m, 2, n, with_addend=False),
    GEMV_SEGMENTED: lambda m, n: segmented(m, n, 1),
    GEMV_INDEXED: lambda m, n: indexed(m, n, 1),
}


@pytest.mark.cuda
@over("op", ONE_MATRIX)
def test_more_rows_or_columns_than_a_grid_dimension_of_tiles_holds(op):
    samples = [ONE_MATRIX[op](*shape) for shape in [(4_194_305, 2), (2, 4_194_305)]]
    for_each(cases(op, samples, torch.float32, "cuda"), Case.check_forward)


@over("dtype", [torch.float32, torch.bfloat16])
@over("op", OPERATORS)
def test_enough_large_problems_to_fill_a_vector(op, dtype, device):
    samples = [op.variant(n, turn).batched(19) for turn, n in enumerate((66, 100, 128))]
    for_each(cases(op, samples, dtype, device), Case.check_forward)


@over("dtype", [torch.float32, torch.bfloat16])
@over("op", [GEMV, TRMV, TRSV])
def test_one_small_matrix_shared_by_thousands(op, dtype, device):
    samples = [op.variant(n, turn).batched(2003, A=()) for n in (1, 6, 19, 37, 64) for turn in range(4)]
    for_each(cases(op, samples, dtype, device), Case.check_forward)


@pytest.mark.cuda
@pytest.mark.slow
@over("dtype", DTYPES)
@over("op", OPERATORS)
def test_enough_problems_to_fill_the_device(op, dtype):
    try:
        for_each(large_batches(op, dtype, "cuda"), Case.check_forward_and_backward)
    finally:
        torch.cuda.empty_cache()


@pytest.mark.cuda
@over("dtype", KERNEL_DTYPES)
@over("op", [GEMV, GER, MATMUL, GEMV_SEGMENTED, GEMV_INDEXED])
def test_each_small_sample_in_a_large_batch(op, dtype):
    """In a small batch, most of the table's small shapes go to other kernels."""
    items = (sample.batched() for sample in op.samples)
    distinct = {str(item): item for item in items if 0 < item.numel <= 10_000}
    repeated = (RepeatedCase(op, item, 2**22 // item.numel, dtype, "cuda") for item in distinct.values())
    for_each(repeated, Case.check_forward_and_backward)


@over("op", [TRSM, CHOLESKY_SOLVE, SOLVE_SPD])
def test_over_half_a_million_right_hand_sides(op, device):
    """PyTorch's batched triangular solve has been silently wrong here."""
    Case(op, op.variants(2, 530_000)[0].batched(2), torch.float32, device).check_forward()


@pytest.mark.cuda
@over("op, batch", [(TRSM, 9), (CHOLESKY_SOLVE, 2), (SOLVE_SPD, 2), (TRSV, 2)])
def test_over_half_a_million_right_hand_sides_of_a_large_matrix(op, batch):
    """The same, at an order that may be handed to ATen. A few right-hand sides are repeated."""
    period, repeats, n = 13, 41_000, 65
    if op is TRSV:
        name, dim, sample = "b", 1, op.variant(n).batched(batch, period, A=(batch, 1))
    else:
        name, dim, sample = "B", 2, op.variants(n, period - n)[0].batched(batch)
    case = Case(op, sample, torch.float32, "cuda")
    arguments = case.arguments()
    arguments[name] = arguments[name].repeat([repeats if each == dim else 1 for each in range(3)])
    result = op(**arguments).unflatten(dim, (repeats, period))
    case.bounds.check(result.amin(dim), "the least of the repeats")
    case.bounds.check(result.amax(dim), "the greatest of the repeats")
    del arguments, result
    torch.cuda.empty_cache()
