"""vmap over index lists is one call, whichever other arguments are mapped with them."""

import itertools

import pytest
import torch
from torch import func
from torch.testing import assert_close

import glass_torch as glass
from tests.support.optable.harness import for_each, over

SAMPLES, SEGMENTS = 3, 4


def indexed_arguments():
    lists = {name: torch.randint(-1, 5, (SAMPLES, SEGMENTS)) for name in ("a_index", "x_index", "y_index")}
    shapes = {"A": (5, 2, 3), "x": (2, 6, 3), "y": (7, 2)}
    return {name: torch.randn(SAMPLES, *shape).double() for name, shape in shapes.items()} | lists


def segmented_arguments():
    lists = {f"{name}_offsets": torch.randint(5, (SAMPLES, SEGMENTS), dtype=torch.int32) for name in "axs"}
    lists["y_offsets"] = torch.stack([2 * torch.randperm(5)[:SEGMENTS] for _ in range(SAMPLES)])
    shapes = {"A": (11,), "x": (2, 7), "y": (10,), "s": (6,), "s_scale": (SEGMENTS,)}
    return {name: torch.randn(SAMPLES, *shape).double() for name, shape in shapes.items()} | lists


def without(arguments, *names):
    return {name: value for name, value in arguments.items() if name not in names}


FORMS = {
    "indexed": (glass.gemv_indexed, indexed_arguments, {"alpha": 2}),
    "no a_index": (glass.gemv_indexed, lambda: without(indexed_arguments(), "a_index", "y"), {"out_rows": 5}),
    "no y_index": (glass.gemv_indexed, lambda: without(indexed_arguments(), "y_index", "y"), {}),
    "no y_index, spare rows": (glass.gemv_indexed, lambda: without(indexed_arguments(), "y_index"), {}),
    "segmented": (glass.gemv_segmented, segmented_arguments, {"m": 2, "n": 3, "beta": 0.5}),
    "accumulated": (
        glass.gemv_segmented,
        segmented_arguments,
        {"m": 3, "n": 2, "ld": 4, "transpose": True, "accumulate": True},
    ),
}


@over("form", FORMS)
def test_results_and_gradients_are_those_of_a_loop(form, device):
    torch.manual_seed(0)
    operator, draw, flags = FORMS[form]
    arguments = {name: tensor.to(device) for name, tensor in draw().items()}
    floats = [name for name, tensor in arguments.items() if tensor.is_floating_point()]

    def call(given):
        return operator(**given, **flags)

    def with_gradients(given):
        result, pull_back = func.vjp(
            lambda tensors: call(given | tensors), {name: given[name] for name in floats}
        )
        return result, pull_back(result.cos())[0]

    def check(mapped):
        given = {name: tensor if name in mapped else tensor[0] for name, tensor in arguments.items()}
        dims = ({name: 0 if name in mapped else None for name in given},)
        looped = [
            with_gradients(given | {name: given[name][sample] for name in mapped})
            for sample in range(SAMPLES)
        ]
        results = torch.stack([result for result, _ in looped])
        gradients = {name: torch.stack([each[name] for _, each in looped]) for name in floats}
        assert_close(func.vmap(with_gradients, dims)(given), (results, gradients))

        leaves = {name: given[name].detach().requires_grad_() for name in floats}
        together = func.vmap(call, dims)(given | leaves)
        summed = [gradients[name] if name in mapped else gradients[name].sum(0) for name in floats]
        assert_close(torch.autograd.grad(together, list(leaves.values()), results.cos()), summed)

    subsets = [
        names for size in (1, 2, len(arguments) - 1) for names in itertools.combinations(arguments, size)
    ]
    for_each([names for names in subsets if set(names) - set(floats)], check)


def test_the_calls_do_not_grow_with_the_samples(device):
    def count_calls(samples):
        A, x = (
            torch.randn(shape, device=device, requires_grad=True) for shape in [(5, 3, 3), (samples, 4, 3)]
        )
        index = torch.randint(5, (samples, 4), device=device)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            func.vmap(glass.gemv_indexed, (None, 0, 0))(A, x, index).sum().backward()
        return sum(event.name.startswith("glass::") for event in profile.events())

    assert count_calls(2) == count_calls(400)


def test_nested_and_compiled(device, fresh_compiler):
    A, x = torch.randn(5, 3, 3, device=device), torch.randn(2, 6, 4, 3, device=device)
    index = torch.randint(5, (2, 6, 4), device=device)
    nested = func.vmap(func.vmap(lambda x, index: glass.gemv_indexed(A, x, index)))
    for function in nested, torch.compile(nested, fullgraph=True, dynamic=True):
        assert_close(function(x, index), (A[index] @ x[..., None])[..., 0])


@over("bad", [-2, 5, 2**63 - 1])
def test_an_index_cannot_reach_another_sample(bad):
    A, x, index = torch.ones(3, 5, 2, 2), torch.ones(3, 1, 2), torch.tensor([[0], [bad], [0]])
    with pytest.raises(IndexError, match="out of range"):
        func.vmap(glass.gemv_indexed)(A, x, index)


def test_a_segment_cannot_run_over_into_another_sample():
    zero = torch.zeros(1, dtype=torch.long)

    def call(A, offsets):
        return glass.gemv_segmented(A, torch.ones(2), torch.ones(2), offsets, zero, zero, m=2, n=2)

    with pytest.raises(IndexError, match="out of range"):
        func.vmap(call)(torch.ones(2, 5), torch.tensor([[2], [0]]))
    with pytest.raises(RuntimeError, match="one segment spans 4"):
        func.vmap(call)(torch.ones(2, 3), torch.tensor([[0], [0]]))
