"""Gradients against those of the float64 reference, at sizes that reach every kernel."""

import torch

from tests.support.optable import OPERATORS
from tests.support.optable.bounds import PRODUCT
from tests.support.optable.case import COTANGENT, Case
from tests.support.optable.harness import cases, for_each, over, over_groups


@over("dtype", [torch.float32, torch.bfloat16])
@over_groups(OPERATORS)
def test_gradients(op, group, dtype, device):
    for_each(cases(op, op.groups[group], dtype, device), Case.check_forward_and_backward)


@over("dtype", [torch.float64, torch.float16])
@over("op", OPERATORS)
def test_gradients_in_the_other_types(op, dtype, device):
    for_each(cases(op, op.smoke_samples, dtype, device), Case.check_forward_and_backward)


@over("op", OPERATORS)
def test_gradient_of_one_operand_alone(op, device):
    """Backward saves only what the gradients that are asked for read."""

    def check(case):
        for name in case.names:
            case.check_forward_and_backward([name])

    for_each(cases(op, [sample.batched(2) for sample in op.tiny], torch.float64, device), check)


@over("op", [op for op in OPERATORS if op.accuracy is PRODUCT])
def test_long_sums_are_not_kept_in_16_bits(op, device):
    """With terms of one sign, a bfloat16 sum stops growing after a few hundred."""
    sample = op.tiny[0]
    samples = [sample.batched(5003, **{name: ()}) for name in sample.operands] + op.groups.get(
        "collisions", []
    )
    positive = cases(op, samples, torch.bfloat16, device, edit=lambda name, tensor: tensor.abs())
    for_each(positive, lambda case: case.check_gradients(case.differentiate()[1]))


@over("op", OPERATORS)
def test_gradient_of_a_sum(op, device):
    """The incoming gradient then has stride 0 in every dimension."""

    def check(case):
        arguments = case.arguments()
        op(**arguments | {name: arguments[name].requires_grad_() for name in case.names}).sum().backward()
        case.check_gradients({name: arguments[name].grad for name in case.names})

    def ones(name, tensor):
        return torch.ones_like(tensor) if name == COTANGENT else tensor

    samples = [op.variant(n, turn).batched(7) for turn, n in enumerate((3, 4, 16, 33, 70))]
    for_each(cases(op, samples, torch.float32, device, edit=ones), check)
