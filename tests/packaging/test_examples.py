"""The worked examples against their baselines."""

import importlib
import re
from unittest import mock

import pytest
import torch

from benchmarks.models import jobs
from benchmarks.models.others import MODELS
from benchmarks.models.summed import with_summed_products
from tests.support.optable.harness import over

TIMED = {name: example for name, example in jobs.EXAMPLES.items() if name not in MODELS}
EXAMPLES = [*dict.fromkeys(example.module or name for name, example in TIMED.items()), "registration"]


def load(example):
    return importlib.import_module(f"examples.{example}")


@over("example", EXAMPLES)
@over("form", ["eager", "compiled", "fused"])
def test_values_and_gradients_are_the_baselines(example, form, device, fresh_compiler):
    module = load(example)
    if form == "fused" and not hasattr(module, "with_fuse"):
        pytest.skip("it has no fused form")
    torch.manual_seed(0)
    # Gradients are compared for every floating input, also those that the example does not train.
    inputs = [
        tensor.detach().to(device, torch.float64).requires_grad_()
        if tensor.is_floating_point()
        else tensor.to(device)
        for tensor in module.make_inputs(37, **({"steps": 5} if example == "smoother" else {}))
    ]
    function = module.with_fuse if form == "fused" else module.with_glass
    function = torch.compile(function, backend="aot_eager", fullgraph=True, disable=form != "compiled")
    cotangent = torch.randn_like(module.with_torch(*inputs))
    torch.testing.assert_close(
        jobs.with_gradients(function, inputs, cotangent),
        jobs.with_gradients(module.with_torch, inputs, cotangent),
        rtol=1e-10,
        atol=1e-11,
    )


@over("example", EXAMPLES)
def test_training_lowers_the_loss(example, device, capsys):
    torch.manual_seed(0)
    with torch.device(device):
        load(example).main()
    first, *_, last = map(float, re.findall(r"loss (\S+)", capsys.readouterr().out))
    assert last < 0.8 * first


@over("example", [name for name, example in TIMED.items() if not example.steps])
def test_summed_baseline_has_the_same_values_and_no_matmul(example):
    module = load(example)
    inputs = module.make_inputs(37)
    expected = module.with_torch(*inputs)
    with mock.patch.object(torch.Tensor, "__matmul__", side_effect=AssertionError):
        torch.testing.assert_close(
            with_summed_products(module.with_torch)(*inputs), expected, rtol=1e-4, atol=1e-4
        )


def test_registration_of_a_symmetric_shape_has_a_gradient(device):
    corners = torch.cat([torch.eye(3), -torch.eye(3)]).to(device, torch.float64)[None].requires_grad_()
    scorer, features, source = corners.new_zeros(1), corners.new_zeros(1, 6, 1), corners.detach().clone()
    assert torch.autograd.gradcheck(
        lambda target: load("registration").with_glass(scorer, features, source, target), corners
    )
