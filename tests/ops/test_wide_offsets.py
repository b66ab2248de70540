"""More than 2^31 elements. Each test goes through its cases in turn, so that few hold gigabytes at once."""

import pytest
import torch

import glass_torch
from tests.support.optable import OPERATORS
from tests.support.optable.case import Case, differentiate
from tests.support.optable.harness import for_each
from tests.support.optable.repeats import RepeatedCase
from tests.support.optable.triangular import TRSV

pytestmark = [pytest.mark.large, pytest.mark.slow]

WRAP = 2**31
HALF = {"dtype": torch.float16, "device": "cuda"}
NEEDED_BYTES = 20 * 2**30


@pytest.fixture(autouse=True)
def enough_memory(request):
    torch.cuda.empty_cache()
    if "cuda" in request.keywords and torch.cuda.mem_get_info()[0] < NEEDED_BYTES:
        pytest.skip("needs 20 GiB of free GPU memory")
    yield
    torch.cuda.empty_cache()


@pytest.mark.cuda
def test_batches():
    def check(case):
        torch.cuda.empty_cache()
        case.check_forward()

    def cases():
        for op in OPERATORS:
            # The second variant has no optional operands, which would take gigabytes more.
            sample = op.variants(16, 0)[:2][-1]
            largest = max(torch.Size(operand.core).numel() for operand in sample.operands.values())
            yield RepeatedCase(op, sample, WRAP // largest + 1001, torch.float16, "cuda")
        # More items than one launch takes.
        yield RepeatedCase(TRSV, TRSV.variant(1), WRAP + 1001, torch.float16, "cuda")

    for_each(cases(), check)


def test_strides(device):
    """One operand at a time has a stride that takes its last item, row or column past 2^31."""
    # On the CPU, only the pages that are touched take memory.
    buffer = torch.empty(WRAP + 2**28, dtype=torch.float16, device=device)

    def spread(tensor, dim):
        strides = list(tensor.stride())
        strides[dim] = WRAP // (tensor.shape[dim] - 1) + 8 + tensor.numel()
        return buffer.as_strided(tensor.shape, strides).copy_(tensor)

    def check(case):
        for name in case.names:
            for dim in range(case.inputs[name].dim()):
                arguments = case.arguments()
                arguments[name] = spread(arguments[name], dim)
                result, gradients = differentiate(case.op, arguments, case.names, case.cotangent())
                case.check_result(result)
                case.check_gradients(gradients)
                if name == case.op.target:
                    case.bounds.check(case.op.in_place(**arguments), "target")

    samples = [(op, op.variant(n).batched(3)) for op in OPERATORS for n in (4, 33)]
    for_each((Case(op, sample, torch.float16, device) for op, sample in samples), check)


def small_integers(count):
    """None is 0. Their products, and sums of a few, are exact in float16."""
    return (torch.arange(count, device="cuda") % 7 * 2 - 7).half()


def check_one_matrix(shape):
    torch.cuda.empty_cache()
    m, n = shape
    x, y = small_integers(m), small_integers(n)
    A = glass_torch.ger(None, x, y)
    for rows in (slice(0, 3), slice(-3, None)):
        assert torch.equal(A[rows], x[rows, None] * y), "ger"

    last_column, last_row = torch.zeros(n, **HALF), torch.zeros(m, **HALF)
    last_column[-1] = last_row[-1] = 1
    assert torch.equal(glass_torch.gemv(A, last_column), x * y[-1]), "gemv"
    assert torch.equal(glass_torch.gemv(A, last_row, transpose=True), y * x[-1]), "transposed gemv"
    assert torch.equal(glass_torch.transpose(A), A.mT), "transpose"
    if m == n:
        lower_row = glass_torch.trmv(A, last_row, transpose=True)
        assert torch.equal(lower_row, A[-1]), "trmv"
        A[:-1].zero_()
        # Only the last unknown depends on another, the one before it.
        b = last_row.roll(-1)
        assert torch.equal(glass_torch.trsv(A, b, unitriangular=True), b - last_row * A[-1, -2]), "trsv"


@pytest.mark.cuda
def test_single_matrices():
    for_each([(46_351, 46_351), (2**25 + 3, 64), (64, 2**25 + 3)], check_one_matrix)


@pytest.mark.cuda
def test_offsets_and_indices():
    buffer, n = torch.zeros(WRAP + 4096, **HALF), 4
    matrix, vector = small_integers(n * n).view(n, n), small_integers(n)
    product = (matrix.float() * vector.float()).sum(-1).half()
    buffer[-n * n :] = matrix.flatten()
    first = torch.zeros(1, dtype=torch.int64, device="cuda")

    matrices = buffer.view(-1, n, n)
    last_matrix = (first + len(matrices) - 1).int()
    assert torch.equal(glass_torch.gemv_indexed(matrices, vector[None], last_matrix)[0], product), "a_index"
    rows = buffer.view(-1, n)
    result = glass_torch.gemv_indexed(matrix[None], rows, None, (first + len(rows) - n).int())
    assert torch.equal(result[0], product), "x_index"

    far, options = first + len(buffer) - n * n, {"m": n, "n": n, "row_major": True}
    result = glass_torch.gemv_segmented(buffer, buffer, vector, far, far, first, **options)
    assert torch.equal(result, product), "a_offsets and x_offsets"

    buffer.zero_()
    glass_torch.gemv_segmented_(buffer, matrix.flatten(), vector, first, first, far, **options)
    assert torch.equal(buffer[-n * n :][:n], product), "y_offsets"
    buffer[-n * n :][:n] = 0
    assert (buffer.min(), buffer.max()) == (0, 0), "something else was written"
