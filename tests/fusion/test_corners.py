"""Where tracing could differ from running: state that changes, aliases, integers and dynamic steps."""

import argparse
import collections
import math
import sys
import types

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import glass_torch as glass
from tests.fusion.support import assert_matches_vmap, draw, schedule


@pytest.fixture(autouse=True)
def unfused():
    with schedule("unfused"):
        yield


class Settings:
    scale = 2.0

    def __getitem__(self, _):
        return self.scale


class Activation(torch.nn.LeakyReLU):
    pass


def imports(x, _):
    import settings_of_a_test

    return x * settings_of_a_test.scale


def set_scale(state):
    state.scale = 3.0


@pytest.mark.parametrize(
    "make, read, change",
    [
        (lambda: argparse.Namespace(scale=2.0), lambda x, state: x * state.scale, set_scale),
        (
            lambda: collections.deque([2.0], 1),
            lambda x, state: x * state[-1],
            lambda state: state.append(3.0),
        ),
        (Settings, lambda x, state: x * state.scale, set_scale),
        (Settings, lambda x, state: x * state[0], set_scale),
        (lambda: (Settings(), "scale"), lambda x, pair: x * getattr(*pair), lambda pair: set_scale(pair[0])),
        (lambda: lambda: None, lambda x, state: x * getattr(state, "scale", 2.0), set_scale),
        (Activation, lambda x, layer: layer(-x), lambda layer: setattr(layer, "negative_slope", 0.5)),
        (lambda: [0.0], lambda x, state: x / state[0], lambda state: state.__setitem__(0, -0.0)),
        (lambda: None, imports, lambda _: set_scale(sys.modules["settings_of_a_test"])),
    ],
)
def test_state_that_changes_between_calls(make, read, change, monkeypatch):
    monkeypatch.setitem(sys.modules, "settings_of_a_test", types.ModuleType("settings_of_a_test"))
    sys.modules["settings_of_a_test"].scale = 2.0
    state, x = make(), torch.ones(2, 3)
    fused = glass.fuse(lambda x: read(x, state))
    before = fused(x)
    change(state)
    assert torch.equal(fused(x), read(x, state)) and not torch.equal(fused(x), before)


def written_after_detach(x):
    y = x * 2
    detached = y.detach()
    y.add_(1)
    return detached, y


def reshaped_often(x):
    for _ in range(40):
        x = x.T.reshape(3, 4)
    return x


@pytest.mark.parametrize(
    "function",
    [
        written_after_detach,
        reshaped_often,
        lambda x: (functional.pad(x.long(), (1, 1), value=2.5).double(), 1 / (x / 100).long().double()),
        lambda x: (x.detach() // math.inf, x.detach() // 0.0, x.detach() // -0.3),
        lambda x: torch.cat([x, x.new_empty(0)], 1),
        lambda x: glass.scan(lambda c, row: (c + (row.sum() > 0) * 1, c + c), torch.tensor(False), x.abs()),
        lambda x: glass.scan(lambda c, row: (c + row.sum(), c), torch.zeros(()), x),
    ],
)
def test_it_matches_vmap(function):
    assert_matches_vmap(function, draw((2, 3, 4)), modes=["reverse"])


@pytest.mark.parametrize("pad", [(-4, 2), (2, -4), (1, -4, -3, 2), (-1, 2, 1, -2)])
def test_padding_what_is_cropped(pad):
    assert_matches_vmap(lambda x: functional.pad(x, pad, value=2.5), draw((2, 3, 4)))


def test_atan2_has_a_gradient_of_zero_at_the_origin():
    y, x = (torch.tensor([0.0, 1.0], requires_grad=True) for _ in range(2))
    glass.fuse(torch.atan2)(y, x).sum().backward()
    assert (y.grad.tolist(), x.grad.tolist()) == ([0, 0.5], [0, -0.5])


@pytest.mark.parametrize(
    "function",
    [
        lambda positive: torch.where(positive, 2**24 - 1, 0).sum(),
        lambda positive: torch.where(positive, 1, 0).masked_fill(positive, 2**24 + 1),
        lambda positive: functional.pad(torch.where(positive, 1, 0), (1, 1), value=2**24 + 1),
        lambda positive: torch.where(positive, 2**24, 0) == 2**24 + 1,
    ],
)
def test_integers_beyond_float32_are_exact(function):
    x = torch.ones(2, 3)
    assert torch.equal(glass.fuse(lambda x: function(x > 0))(x), torch.vmap(function)(x > 0))


def test_numbers_keep_the_precision_that_pytorch_gives_them():
    def function(x):
        return x <= 0.1, x == 0.1, (x > 0).sum() + 1

    for x in torch.full((2, 3), 0.1), torch.full((2, 3), 0.1).half():
        assert_close(glass.fuse(function)(x), torch.vmap(function)(x))
    assert glass.fuse(lambda x: torch.tensor(0.1, dtype=torch.float64))(torch.ones(1)).item() == 0.1


@pytest.mark.parametrize(
    "function, why",
    [
        (lambda x: (x.T * 2).contiguous().add_(1), "only PyTorch knows"),
        (lambda x: torch.linalg.cholesky(x).mT.contiguous().add_(1), "only PyTorch knows"),
        (lambda x: (x * 2).detach().add_(1), "detached"),
        (lambda x: x.T.clone().as_strided((2,), (1,)), "strides"),
        (lambda x: setattr(x * 2, "data", x), "what a tensor is"),
        (lambda x: x.sum(dtype=torch.int64), "floating type"),
        (lambda x: x.long().trace(), "floating type"),
        (lambda x: x.long().diagonal_scatter(x[0]), "one dtype"),
        (lambda x: (x > 0) | 2, "not among"),
    ],
)
def test_it_is_refused(function, why):
    with pytest.raises(RuntimeError, match=why):
        glass.fuse(function)(torch.ones(2, 3, 3))


@pytest.mark.parametrize(
    "use",
    [
        lambda xs, ys: ys[:6].sum(0),
        lambda xs, ys: ys[-1] / (len(xs) // 2),
        lambda xs, ys: ys[-1] * (2 if 8 < xs.shape[0] < 20 else 1),
    ],
)
def test_an_exported_number_of_steps_is_fixed_if_the_function_depends_on_it(use):
    class Model(torch.nn.Module):
        def forward(self, xs):
            return glass.fuse(lambda xs: use(xs, glass.scan(lambda c, x: (c + x, c), xs[0], xs)[1]))(xs)

    with pytest.raises(Exception, match="specialized it to be a constant"):
        torch.export.export(Model(), (torch.ones(2, 4, 3),), dynamic_shapes=({1: torch.export.Dim("steps")},))
