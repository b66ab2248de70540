"""The transforms of torch.func, nested, with vmap's slow fallback disabled."""

import itertools

import pytest
import torch
from torch import func

import glass_torch
from tests.support.optable import OPERATORS, WITH_IN_PLACE
from tests.support.optable.case import Case, expanding
from tests.support.optable.harness import cases, for_each, over, temporarily
from tests.support.optable.results import (
    as_tuple,
    map_results,
)


@pytest.fixture(autouse=True)
def no_vmap_fallback():
    functorch = torch._C._functorch
    with temporarily(functorch._is_vmap_fallback_enabled, functorch._set_vmap_fallback_enabled, False):
        yield


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-11, atol=1e-12, check_device=False)


def ours_and_reference(case, function=None):
    ours = case.as_function(function or case.op, case.arguments(poison=False))
    return ours, case.as_function(case.op.expected, case.reference_arguments())


def of_all_operands(case, function):
    """Returns `function` of every operand that has a batch, integers included, and their values."""
    arguments = case.arguments(poison=False)

    def of_operands(*tensors):
        return function(**arguments | dict(zip(case.inputs, tensors, strict=True)))

    return of_operands, [arguments[name] for name in case.inputs]


def check_mapped(case, results):
    """An `info` has the batch of its matrix alone, but vmap gives every result the mapped dimensions."""

    def with_own_batch(result, expected):
        is_info = result.dtype == torch.int32 and result.shape != expected.shape
        return result.abs().max().expand(expected.shape) if is_info else result

    pairs = zip(as_tuple(results), as_tuple(case.bounds.expected), strict=True)
    case.bounds.check(tuple(itertools.starmap(with_own_batch, pairs)), "result")


def in_dims_of(case, rank=1):
    return tuple(0 if len(operand.batch) >= rank else None for operand in case.sample.operands.values())


@over("op", OPERATORS)
def test_vmap_over_any_operands(op, device):
    def check(case):
        function, inputs = of_all_operands(case, op)
        check_mapped(case, func.vmap(function, in_dims_of(case))(*inputs))

    samples = [sample.batched(4) for sample in op.tiny]
    samples += [sample.batched(**{name: (4,)}) for sample in op.tiny for name in sample.operands]
    samples += [op.tiny[0].batched(4, **{name: ()}) for name in list(op.tiny[0].operands)[1:]]
    for_each(cases(op, samples, torch.float64, device), check)


@over("op", OPERATORS)
def test_vmap_over_the_last_dimension(op, device):
    case = Case(op, op.tiny[0].batched(5, 2), torch.float64, device)
    function, inputs = of_all_operands(case, op)
    moved = [tensor.movedim(0, -1).contiguous() for tensor in inputs]
    results = func.vmap(function, in_dims=-1, out_dims=1)(*moved)
    case.bounds.check(map_results(lambda result: result.movedim(1, 0), results), "result")


@over("op", OPERATORS)
def test_vmap_lines_up_batches_of_different_rank(op, device):
    """One operand is mapped over and has no batch of its own; the others have a batch of the same size."""

    def check(name):
        case = Case(op, op.tiny[0].batched(2, **{name: (2, 1)}), torch.float64, device)
        function, inputs = of_all_operands(case, op)
        inputs = [
            tensor.squeeze(1) if key == name else tensor
            for key, tensor in zip(case.inputs, inputs, strict=True)
        ]
        result = func.vmap(function, in_dims_of(case, rank=2))(*inputs)
        check_mapped(case, result if len(inputs) > 1 else map_results(lambda each: each.unsqueeze(1), result))

    for_each(op.tiny[0].operands, check)


@over("op", OPERATORS)
def test_nested_vmap(op, device):
    def check(name):
        case = Case(op, op.tiny[0].batched(5, **{name: (2, 5)}), torch.float64, device)
        function, inputs = of_all_operands(case, op)
        check_mapped(case, func.vmap(func.vmap(function), in_dims_of(case, rank=2))(*inputs))

    for_each(op.tiny[0].operands, check)


@over("op", OPERATORS)
def test_vmap_does_not_lend_its_dimension_to_an_operand(op, device):
    case = Case(op, op.tiny[0], torch.float64, device)

    def check(name):
        arguments = case.arguments(poison=False)
        with pytest.raises((RuntimeError, ValueError), match=rf"(?s){op.name}.*\b{name}\b"):
            func.vmap(lambda too_few_dims: op(**arguments | {name: too_few_dims}))(arguments[name])

    for_each(case.inputs, check)


@over("op", [op for op in OPERATORS if op.tiny[0].indices])
def test_vmap_over_indices(op, device):
    case = Case(op, op.tiny[0].batched(2), torch.float64, device)

    def check(name):
        arguments, index = case.arguments(poison=False), case.sample.indices[name]
        lists = torch.stack([index, index.flip(0), index.roll(1)])
        expected = [op.expected(**case.reference_arguments() | {name: row}) for row in lists]
        actual = func.vmap(lambda row: op(**arguments | {name: row}))(lists.to(device))
        assert_close(actual, torch.stack(expected))

    for_each(case.sample.indices, check)


@over("op", OPERATORS)
def test_jacobians(op, device):
    def check(case):
        (ours, inputs), (reference, reference_inputs) = ours_and_reference(case)
        expected = torch.autograd.functional.jacobian(reference, reference_inputs)
        for jacobian in (func.jacrev, func.jacfwd):
            assert_close(jacobian(ours, tuple(range(len(inputs))))(*inputs), expected)

    for_each(cases(op, op.tiny, torch.float64, device), check)


@over("op", OPERATORS)
def test_tangent_of_one_operand_has_the_results_shape(op, device):
    def check(name):
        case = Case(op, op.tiny[0].batched(2, **{name: ()}), torch.float64, device)
        index, tangent = case.names.index(name), case.draw_like(case.inputs[name].shape)

        def along(function, inputs):
            return lambda tensor: function(*inputs[:index], tensor, *inputs[index + 1 :])

        (ours, inputs), (reference, reference_inputs) = ours_and_reference(case)
        expected = torch.autograd.functional.jvp(
            along(reference, reference_inputs), reference_inputs[index], tangent
        )
        assert_close(func.jvp(along(ours, inputs), (inputs[index],), (tangent.to(device),)), expected)

    for_each(op.tiny[0].floating_names, check)


@over("op", OPERATORS)
def test_per_sample_gradients_of_a_shared_operand(op, device):
    def check(name):
        case = Case(op, op.tiny[0].batched(4), torch.float64, device, expanding(name, 0))
        arguments = case.arguments(poison=False)

        def loss(shared, others, cotangent):
            function, inputs = case.as_function(op, arguments | others | {name: shared})
            pairs = zip(as_tuple(function(*inputs)), as_tuple(cotangent), strict=True)
            return sum((result * weights).sum() for result, weights in pairs)

        others = {other: arguments[other] for other in case.inputs if other != name}
        actual = func.vmap(func.grad(loss), (None, 0, 0))(arguments[name][0], others, case.cotangent())

        reference, inputs = case.as_function(op.expected, case.reference_arguments())
        _, pull_back = func.vjp(reference, *inputs)
        expected = pull_back(map_results(torch.Tensor.cpu, case.cotangent()))
        assert_close(actual, expected[case.names.index(name)])

    for_each(op.tiny[0].floating_names, check)


def along_a_line(function, inputs, directions):
    """A scalar function of a scalar, none of whose derivatives vanishes."""

    def of_step(step):
        moved = (x + step * direction.to(x.device) for x, direction in zip(inputs, directions, strict=True))
        return sum(result.sin().sum() for result in as_tuple(function(*moved)))

    return of_step


def check_third_derivatives(case, function):
    ours, reference = ours_and_reference(case, function)
    directions = [case.draw_like(case.inputs[name].shape) / 4 for name in case.names]
    step = torch.zeros((), dtype=torch.float64, requires_grad=True)
    expected = along_a_line(*reference, directions)(step)
    for _ in range(3):
        (expected,) = torch.autograd.grad(expected, step, create_graph=True)

    def check(modes):
        derivative = along_a_line(*ours, directions)
        for mode in modes:
            derivative = getattr(func, mode)(derivative)
        assert_close(derivative(step.detach().to(case.device)), expected)

    for_each(itertools.product(("jacrev", "jacfwd"), repeat=3), check)


@over("op", OPERATORS)
def test_third_derivatives_in_every_mix_of_modes(op, device):
    first = next(iter(op.tiny[0].operands))
    check_third_derivatives(Case(op, op.tiny[0].batched(2, **{first: ()}), torch.float64, device), op)


@over("op", WITH_IN_PLACE)
def test_third_derivatives_of_the_variant(op, device):
    check_third_derivatives(Case(op, op.tiny[0], torch.float64, device), op.in_place_on_a_copy)


@over("op", WITH_IN_PLACE)
def test_variant_overwrites_its_target_under_a_transform(op, device):
    def check(name):
        case = Case(op, op.tiny[0].batched(**{op.target: (4,)}), torch.float64, device)
        function, inputs = of_all_operands(case, op.in_place)
        transformed = (
            func.vmap(function, in_dims_of(case)) if name == "vmap" else func.functionalize(function)
        )
        case.bounds.check(transformed(*inputs), "result")
        case.bounds.check(inputs[case.names.index(op.target)], "target")

    for_each(("vmap", "functionalize"), check)


def test_a_backward_pass_on_plain_tensors_inside_a_transform(device):
    x, y = (torch.randn(n, dtype=torch.float64, device=device, requires_grad=True) for n in (16, 32))
    outer = glass_torch.ger(None, x, y)
    cotangent = torch.randn_like(outer)
    gradient = func.grad(lambda w: torch.autograd.grad(outer, (x, y), cotangent)[0] @ w)(x.detach())
    assert_close(gradient, cotangent @ y)
