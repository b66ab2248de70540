"""The private operators that compute two gradients in one kernel, and so have two differentiable results."""

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import glass_torch as glass

CALLS = {
    "_ger_gradients": (
        lambda *tensors: torch.ops.glass._ger_gradients(*tensors, alpha=0.5),
        (2, 3, 4),
        (3,),
        (3, 1, 4),
    ),
    "_solve_gradients": (torch.ops.glass._solve_gradients, (2, 3, 3), (3, 1, 3, 2), (3, 2)),
}


def leaves(shapes, device, dtype=torch.float64):
    """Square matrices have a strong diagonal."""
    generator = torch.Generator().manual_seed(0)
    tensors = [torch.rand(shape, dtype=dtype, generator=generator) for shape in shapes]
    for tensor in tensors:
        if tensor.dim() > 1 and tensor.shape[-1] == tensor.shape[-2]:
            tensor += 3 * torch.eye(tensor.shape[-1])
    return [tensor.to(device).requires_grad_() for tensor in tensors]


@pytest.mark.parametrize("name", CALLS)
def test_derivatives_of_each_result_in_every_mode(name, device):
    function, *shapes = CALLS[name]
    inputs = leaves(shapes, device)
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize(
    "name, function, shapes",
    [
        ("_ger_gradients", lambda x, y: glass.ger(None, x, y), [(5, 32), (5, 32)]),
        ("_solve_gradients", glass.cholesky_solve, [(5, 6, 2), (5, 6, 6)]),
    ],
)
def test_a_compiled_backward_pass_calls_what_an_eager_one_does(
    name, function, shapes, device, fresh_compiler
):
    inputs, gradients = leaves(shapes, device, torch.float32), []
    for model in (function, torch.compile(function, fullgraph=True)):
        result = model(*inputs)
        with profile(activities=[ProfilerActivity.CPU]) as recording:
            gradients.append(torch.autograd.grad(result, inputs, torch.ones_like(result)))
        assert f"glass::{name}" in {event.name for event in recording.events()}
    torch.testing.assert_close(*gradients, rtol=0, atol=0)
