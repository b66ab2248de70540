"""Any strides and storage offset give the same answer, on every operand and on the incoming gradient."""

import torch
from optable import OPERATORS
from optable.case import COTANGENT, Case, expanding
from optable.harness import cases, for_each, over
from optable.layouts import LAYOUTS
from optable.sample import Dense

# (order, batch): whole and ragged 16-byte pieces, in each family of kernels.
SHAPES = [(3, (2, 35)), (8, (67,)), (19, (3,)), (32, (2, 3)), (72, (2,)), (136, ())]


def samples_of(op):
    return [op.variant(n, turn * (turn % 2)).batched(*batch) for turn, (n, batch) in enumerate(SHAPES)]


@over("dtype", [torch.float32, torch.bfloat16])
@over("layout", [layout for layout in LAYOUTS if layout != "contiguous"])
@over("op", OPERATORS)
def test_each_operand_and_then_all(op, layout, dtype, device):
    def variations():
        for case in cases(op, samples_of(op), dtype, device):
            names = [*case.names, COTANGENT]
            yield from (case.with_layouts(**{name: layout}) for name in names)
            yield case.with_layouts(**dict.fromkeys([*names, *case.sample.indices], layout))

    for_each(variations(), Case.check_forward_and_backward)


@over("op", OPERATORS)
def test_wide_and_narrow_types_in_every_layout(op, device):
    def variations():
        for dtype in (torch.float64, torch.float16):
            for case in cases(op, samples_of(op), dtype, device):
                yield from (case.with_layouts(**dict.fromkeys(case.names, layout)) for layout in LAYOUTS)

    for_each(variations(), Case.check_forward)


@over("dtype", [torch.float32, torch.bfloat16])
@over("op", OPERATORS)
def test_expanded_operands(op, dtype, device):
    def variations():
        for sample in samples_of(op)[:-1]:
            for name in (*sample.operands, COTANGENT):
                # Equal rows or columns would make a system singular.
                is_dense = name == COTANGENT or type(sample.operands[name]) is Dense
                for dim in (0, -2, -1) if is_dense else (0,):
                    yield Case(op, sample, dtype, device, expanding(name, dim))

    for_each(variations(), Case.check_forward_and_backward)
