"""Products follow torch.matmul, solves and factorisations run in float32, and the rest is left alone."""

import torch

from tests.support.optable import OPERATORS, WITH_IN_PLACE
from tests.support.optable.case import Case, cast
from tests.support.optable.harness import cases, for_each, over
from tests.support.optable.results import (
    with_cotangents,
)


@over("lower", [torch.bfloat16, torch.float16])
@over("op", OPERATORS)
def test_mixed_operands(op, lower, device):
    """One operand is float32 and the rest 16-bit, or the reverse. Backward runs outside the region."""

    def check(types):
        dtype = {"lower": lower, "float32": torch.float32, "unchanged": types[0]}[op.autocast]
        case = Case(
            op, op.tiny[0].batched(5), dtype, device, lambda name, tensor: cast(cast(tensor, lower), dtype)
        )
        arguments = case.arguments()
        for index, name in enumerate(case.names):
            arguments[name] = arguments[name].to(types[index > 0]).requires_grad_()
        with torch.autocast(device, lower):
            result = op(**arguments)
        case.check_result(result)
        torch.autograd.backward(*with_cotangents(result, case.cotangent()))
        for name in case.names:
            leaf, bounds = arguments[name], case.gradient_bounds[name]
            assert leaf.grad.dtype == leaf.dtype
            inside = (bounds.low.to(leaf.dtype) <= leaf.grad.cpu()) & (
                leaf.grad.cpu() <= bounds.high.to(leaf.dtype)
            )
            assert inside.all(), f"the gradient of {name} is wrong"

    for_each([(torch.float32, lower), (lower, torch.float32), (lower, lower)], check)


@over("op", OPERATORS)
def test_float64_is_left_alone(op, device):
    with torch.autocast(device, torch.bfloat16):
        Case(op, op.tiny[0].batched(5), torch.float64, device).check_forward()


@over("op", [op for op in OPERATORS if op.autocast == "float32"])
def test_solves_keep_float32_at_every_size_and_in_backward(op, device):
    """Their derivatives, and large sizes, are made of products, which autocast must not reach."""
    samples = [op.variant(n).batched(2) for n in (6, 70)] + op.groups.get("shared", [])[-3:]
    with torch.autocast(device, torch.bfloat16):
        for_each(cases(op, samples, torch.float32, device), Case.check_forward_and_backward)


@over("requires_grad", [False, True])
@over("op", WITH_IN_PLACE)
def test_variants_keep_their_targets_type(op, requires_grad, device):
    case = Case(op, op.tiny[0].batched(5), torch.float32, device)
    arguments = case.arguments()
    arguments[op.target].requires_grad_(requires_grad)
    with torch.autocast(device, torch.bfloat16):
        result = op.in_place_on_a_copy(**arguments)
    case.check_result(result)
