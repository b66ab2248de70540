"""transpose moves bits, of every type that PyTorch can copy."""

import itertools
import math

import pytest
import torch

import glass_torch
from tests.support.optable.bounds import assert_same_bits
from tests.support.optable.harness import for_each, over
from tests.support.optable.layouts import LAYOUTS, place
from tests.support.optable.products import TRANSPOSE

ONE_OF_EACH_WIDTH = [torch.uint8, torch.int16, torch.int32, torch.int64, torch.complex128]
OTHER_TYPES = [
    *(
        torch.bool,
        torch.int8,
        torch.uint16,
        torch.uint32,
        torch.uint64,
        torch.float8_e4m3fn,
        torch.float8_e5m2,
    ),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64),
]


def random_bits(shape, dtype):
    """Signalling NaNs, subnormals and negative zeros included."""
    count = math.prod(shape) * dtype.itemsize
    generator = torch.Generator().manual_seed(count)
    words = torch.empty(count // 16 * 2 + 2, dtype=torch.int64).random_(-(2**63), None, generator=generator)
    data = words.view(torch.uint8)[:count]
    return (data & 1 if dtype == torch.bool else data).view(dtype).view(shape)


def check_transposes(operands, dtype, device):
    def check(operand):
        shape, layout = operand
        matrix = random_bits(shape, dtype)
        result = glass_torch.transpose(place(matrix, device, layout, guard=0))
        assert result.is_contiguous()
        assert_same_bits(result.cpu(), matrix.mT, "result")

    for_each(operands, check)


@over("dtype", ONE_OF_EACH_WIDTH)
def test_every_shape(dtype, device):
    operands = [sample.operands["A"] for sample in TRANSPOSE.samples]
    check_transposes([(operand.shape, operand.layout) for operand in operands], dtype, device)


@over("dtype", ONE_OF_EACH_WIDTH + OTHER_TYPES)
def test_every_layout(dtype, device):
    shapes = [(67, 3, 5), (9, 16, 32), (2, 144, 160), (131, 67), (1001, 3)]
    check_transposes([(shape, layout) for shape in shapes for layout in LAYOUTS], dtype, device)


@over("dtype", [torch.uint8, torch.int16])
def test_narrow_rows_that_start_anywhere_in_a_word(dtype, device):
    shapes = [(2, 270, 384 + extra) for extra in range(4)]
    check_transposes([(shape, layout) for shape in shapes for layout in LAYOUTS], dtype, device)


@over("shape", [(4_194_305, 2), (2, 4_194_305)])
def test_one_huge_dimension(shape, device):
    matrix = torch.arange(math.prod(shape), dtype=torch.int32, device=device).view(shape)
    assert torch.equal(glass_torch.transpose(matrix), matrix.mT)


def test_a_conjugate_view_gives_conjugate_values(device):
    matrix = torch.randn(2, 3, 4, dtype=torch.complex64, device=device)
    assert torch.equal(glass_torch.transpose(matrix.conj()), matrix.mH)


def test_complex_derivatives(device):
    matrix = torch.randn(2, 3, dtype=torch.complex128, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(glass_torch.transpose, matrix, check_forward_ad=True)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16])
def test_narrow_types_with_few_rows_or_columns(dtype, device):
    """Images between interleaved and planar channels, at every alignment of their lines."""
    sizes = itertools.product([129, 1024, 4097, 20_000, 50_625], [2, 3, 4, 7, 32, 47], [0, 1, 6])
    for long, short, offset in sizes:
        flat = torch.randint(128, (offset + 3 * (long + 1) * short,), dtype=dtype, device=device)[offset:]
        for A in flat.view(3, -1, short)[:, :long], flat.view(3, short, -1)[..., :long]:
            assert torch.equal(torch.ops.glass.transpose(A), A.mT), (A.shape, offset)
