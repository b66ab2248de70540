"""Any strides and storage offset give the same answer, on every operand and on the incoming gradient."""

import pytest
import torch

from tests.support.optable import OPERATORS
from tests.support.optable.case import Case, expanding
from tests.support.optable.harness import cases, for_each, over
from tests.support.optable.layouts import LAYOUTS
from tests.support.optable.products import GEMV, GER, MATMUL
from tests.support.optable.sample import Dense

# (order, batch): rows that are and are not whole 16-byte vectors, for each kind of kernel.
SHAPES = [(3, (2, 35)), (8, (67,)), (19, (3,)), (32, (2, 3)), (72, (2,)), (136, ())]
ODD_LAYOUTS = [layout for layout in LAYOUTS if layout != "contiguous"]


def samples_of(op):
    return [op.variant(n, turn * (turn % 2)).batched(*batch) for turn, (n, batch) in enumerate(SHAPES)]


def each_operand_and_then_all(plain_cases, layout):
    for case in plain_cases:
        names = [*case.inputs, *case.cotangents]
        yield from (case.with_layouts(**{name: layout}) for name in names)
        yield case.with_layouts(**dict.fromkeys([*names, *case.sample.indices], layout))


@over("dtype", [torch.float32, torch.bfloat16])
@over("layout", ODD_LAYOUTS)
@over("op", OPERATORS)
def test_each_operand_and_then_all(op, layout, dtype, device):
    variations = each_operand_and_then_all(cases(op, samples_of(op), dtype, device), layout)
    for_each(variations, Case.check_forward_and_backward)


@pytest.mark.cuda
@over("dtype", [torch.float32, torch.bfloat16])
@over("op", [GEMV, GER, MATMUL])
def test_products_in_a_batch_that_is_not_tiny(op, dtype):
    """Only these reach the kernels that load in wide pieces."""
    samples = [op.variant(n).batched(count) for n, count in [(8, 2201), (16, 2201), (19, 401), (32, 201)]]
    if op is GEMV:
        samples += op.groups["a_few_shared"][:2]
    plain_cases = list(cases(op, samples, dtype, "cuda"))
    for layout in ODD_LAYOUTS:
        for_each(each_operand_and_then_all(plain_cases, layout), Case.check_forward_and_backward)


@over("op", OPERATORS)
def test_wide_and_narrow_types_in_every_layout(op, device):
    def variations():
        for dtype in (torch.float64, torch.float16):
            for case in cases(op, samples_of(op), dtype, device):
                yield from (case.with_layouts(**dict.fromkeys(case.inputs, layout)) for layout in LAYOUTS)

    for_each(variations(), Case.check_forward)


@over("dtype", [torch.float32, torch.bfloat16])
@over("op", OPERATORS)
def test_expanded_operands(op, dtype, device):
    def variations():
        for sample in samples_of(op)[:-1]:
            for name in (*sample.operands, *Case(op, sample, dtype, device).cotangents):
                # Equal rows or columns would make a system singular.
                is_dense = name not in sample.operands or type(sample.operands[name]) is Dense
                for dim in (0, -2, -1) if is_dense else (0,):
                    yield Case(op, sample, dtype, device, expanding(name, dim))

    for_each(variations(), Case.check_forward_and_backward)
