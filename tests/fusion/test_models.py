"""The benchmark's models, which between them reach most routines at sizes that people use."""

import pytest
import torch

from benchmarks.models.jobs import with_gradients
from benchmarks.models.others import MODELS
from tests.fusion.support import schedule
from tests.support.optable.harness import over


@pytest.mark.cuda
@over("name", list(MODELS))
def test_values_and_gradients_are_pytorchs(name):
    model = MODELS[name]
    torch.manual_seed(0)
    inputs = model.make_inputs(75)
    wide = [x.detach().double().requires_grad_(x.requires_grad) for x in inputs]
    cotangent = torch.rand_like(model.with_torch(*inputs))
    with schedule("chosen"):
        actual = with_gradients(model.with_fuse, [x.cuda() for x in inputs], cotangent.cuda())
    for found, expected in zip(
        actual, with_gradients(model.with_torch, wide, cotangent.double()), strict=True
    ):
        torch.testing.assert_close(
            found.cpu().double(), expected, rtol=0, atol=2e-5 * expected.abs().max().item()
        )
