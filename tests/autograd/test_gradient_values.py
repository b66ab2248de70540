"""Gradients against those of the float64 reference, at sizes that reach every kernel."""

import weakref

import torch

from tests.support.optable import OPERATORS
from tests.support.optable.bounds import PRODUCT
from tests.support.optable.case import COTANGENT, Case
from tests.support.optable.harness import cases, for_each, over, over_groups
from tests.support.optable.results import (
    as_tuple,
    floating,
    with_cotangents,
)
from tests.support.optable.together import leaves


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
        arguments = leaves(case)
        sum(result.sum() for result in floating(op(**arguments))).backward()
        case.check_gradients({name: arguments[name].grad for name in case.names})

    def ones(name, tensor):
        return torch.ones_like(tensor) if name.startswith(COTANGENT) else tensor

    samples = [op.variant(n, turn).batched(7) for turn, n in enumerate((3, 4, 16, 33, 70))]
    for_each(cases(op, samples, torch.float32, device, edit=ones), check)


@over("op", [op for op in OPERATORS if "-> (" in op.schema])
def test_gradient_of_one_result_alone(op, device):
    """Autograd then gives the backward pass no cotangent for the others."""
    sample = op.tiny[0].batched(2)
    names = list(Case(op, sample, torch.float64, device).cotangents)

    def check(used):
        def silence_the_others(name, tensor):
            return tensor * (name == used) if name in names else tensor

        case = Case(op, sample, torch.float64, device, silence_the_others)
        arguments, index = leaves(case), names.index(used)
        result, cotangent = floating(op(**arguments))[index], as_tuple(case.cotangent())[index]
        operands = [arguments[name] for name in case.names]
        # A result such as a sign may not require grad. The reference's gradient must then be zero.
        gradients = torch.autograd.grad(result.requires_grad_(), operands, cotangent, materialize_grads=True)
        case.check_gradients(dict(zip(case.names, gradients, strict=True)))

    for_each(names, check)


@over("op", OPERATORS)
def test_overwriting_a_result_is_noticed_or_harmless(op, device):
    """It is noticed if the backward pass saved that result."""
    case = Case(op, op.tiny[0].batched(2), torch.float64, device)

    def check(index):
        arguments = leaves(case)
        results = op(**arguments)
        as_tuple(results)[index].detach().fill_(1)
        try:
            torch.autograd.backward(*with_cotangents(results, case.cotangent()))
        except RuntimeError as error:
            assert "modified by an inplace operation" in str(error)
        else:
            case.check_gradients({name: arguments[name].grad for name in case.names})

    for_each(range(len(as_tuple(case.bounds.expected))), check)


@over("op", OPERATORS)
def test_a_saved_result_does_not_keep_itself_alive(op, device):
    """A result holds its backward node, so a node that held the result would never be freed."""
    results = op.function(**leaves(Case(op, op.tiny[0], torch.float32, device)))
    references = [weakref.ref(result) for result in as_tuple(results)]
    del results
    assert all(reference() is None for reference in references)
