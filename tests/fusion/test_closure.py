"""fuse reads afresh all that a function closes over, and traces it again only when it must."""

import argparse
import array
import collections
import contextvars
import dataclasses
import enum
import functools
import gc
import weakref
from types import MappingProxyType, SimpleNamespace

import numpy
import pytest
import torch
from torch.testing import assert_close

import glass_torch as glass
from tests.fusion.support import draw


def test_it_traces_once_for_all_batch_sizes_and_for_new_closures(unfused):
    traces = []

    def make(W):
        return lambda x: traces.append(None) or W @ x

    for batch in 5, 1, 0, 7:
        W, x = draw((3, 3), (batch, 3), seed=batch)
        assert_close(glass.fuse(make(W))(x), x @ W.mT)
    assert len(traces) == 1


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.options = torch.nn.Linear(3, 2, dtype=torch.float64), SimpleNamespace(scales=[2.0])

    def forward(self, x):
        return self.layer(x) * self.scale + OFFSET

    @property
    def scale(self):
        return self.options.scales[0] * (1 if self.training else -1)


OFFSET = torch.zeros(2)


@pytest.mark.parametrize(
    "change",
    [
        lambda model, patch: model.layer.weight.data.mul_(2),
        lambda model, patch: setattr(model.layer, "bias", torch.nn.Parameter(torch.ones(2).double())),
        lambda model, patch: setattr(model.layer, "bias", None),
        lambda model, patch: model.options.scales.insert(0, 3.0),
        lambda model, patch: model.eval(),
        lambda model, patch: model.layer.register_forward_hook(lambda module, x, y: y.sin()),
        lambda model, patch: patch.setitem(globals(), "OFFSET", torch.ones(2)),
        lambda model, patch: patch.setitem(globals(), "OFFSET", torch.ones(4, 2)),
        lambda model, patch: patch.setattr(Model, "scale", 5),
    ],
)
def test_all_that_it_closes_over_is_read_afresh(change, monkeypatch, unfused):
    model, (x,) = Model(), draw((5, 3))
    fused = glass.fuse(model)
    before = fused(x)
    change(model, monkeypatch)
    actual, expected = fused(x), torch.vmap(model)(x)
    assert_close(actual, expected)
    assert not torch.equal(actual, before)
    assert_close(
        *(torch.autograd.grad(y.square().sum(), list(model.parameters())) for y in (actual, expected))
    )


class Settings(collections.UserDict):
    pass


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "make, wrap, read",
    [
        (lambda: Settings({0: 2}), None, None),
        (lambda: collections.UserList([2]), None, None),
        (lambda: array.array("d", [2]), None, None),
        (lambda: bytearray([2]), None, None),
        (lambda: {0: 2}, collections.ChainMap, None),
        (lambda: {0: 2}, MappingProxyType, None),
        (lambda: {0: 2}, dict.values, sum),
        (lambda: {0: 2}, lambda items: items.get, lambda get: get(0)),
        (lambda: Settings({0: 2}), weakref.ref, lambda reference: reference()[0]),
    ],
)
def test_a_number_in_any_container_is_read_afresh(make, wrap, read, unfused):
    items = make()
    holder, read = wrap(items) if wrap else items, read or (lambda holder: holder[0])
    fused = glass.fuse(lambda x: x * read(holder))
    assert fused(torch.ones(1)).item() == 2
    items[0] = 7
    assert fused(torch.ones(1)).item() == 7


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float = 2


class Derived(Slotted):
    __slots__ = ()


class Holder:
    def __init__(self):
        self.scale = 2


def with_scale(holder):
    holder.scale = 2
    return holder


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "make, wrap, read",
    [
        (Derived, None, lambda holder: holder.scale),
        (Slotted, None, lambda holder: dataclasses.astuple(holder)[0]),
        (Holder, None, lambda holder: getattr(holder, "SCALE".lower())),
        (Holder, lambda holder: {holder}, lambda members: next(iter(members)).scale),
        (Holder, lambda holder: contextvars.ContextVar("", default=holder), lambda each: each.get().scale),
        (lambda: argparse.Namespace(scale=2), None, lambda holder: sum(vars(holder).values())),
        (lambda: torch.distributions.AffineTransform(0, 2), None, lambda transform: transform(1)),
        (lambda: with_scale(torch.ones(1)), None, lambda tensor: tensor.scale),
    ],
)
def test_a_number_in_any_attribute_is_read_afresh(make, wrap, read, unfused):
    holder = make()
    outer = wrap(holder) if wrap else holder
    fused = glass.fuse(lambda x: x * read(outer))
    assert fused(torch.ones(1)).item() == 2
    holder.scale = 7
    assert fused(torch.ones(1)).item() == 7


def test_each_member_of_an_enum_has_its_own_trace(unfused):
    fused = glass.fuse(lambda x, unit: x * unit.value, (0, None))
    assert [fused(torch.ones(1), unit).item() for unit in enum.Enum("Unit", "ONE TWO")] == [1, 2]


def test_whether_a_parameter_is_trained_is_read_afresh(unfused):
    W = torch.nn.Parameter(torch.tensor(2.0))
    fused = glass.fuse(lambda x: x * W if W.requires_grad else x)
    assert fused(torch.ones(1)).item() == 2
    W.requires_grad_(False)
    assert fused(torch.ones(1)).item() == 1


@pytest.mark.parametrize("ask", [lambda W: W.requires_grad, lambda W: (2 * W).grad_fn, lambda W: OFFSET.grad])
def test_other_questions_about_a_shared_gradient_are_refused(ask):
    with pytest.raises(RuntimeError, match="asks about a shared tensor's gradient"):
        glass.fuse(lambda x, W: x * W if ask(W) else x, (0, None))(torch.ones(1), torch.ones(()))


def test_a_context_variable_is_the_callers(unfused):
    scale = contextvars.ContextVar("scale", default=1)
    fused = glass.fuse(lambda x: x * scale.get())
    assert fused(torch.ones(1)).item() == 1
    scale.set(7)
    assert fused(torch.ones(1)).item() == 7


def test_two_names_for_one_tensor_may_part(unfused):
    a = b = torch.ones(3)
    fused = glass.fuse(lambda x: x * a + b)
    fused(torch.ones(2, 3))
    b = torch.zeros(3)
    assert fused(torch.ones(2, 3)).eq(1).all()


def test_indices_and_arrays_that_change_in_place(device):
    order, factors = torch.tensor([2, 0], device=device), numpy.ones(2)
    fused, x = (
        glass.fuse(lambda x: x[order] * x.new_tensor(factors)),
        torch.arange(6.0, device=device).view(2, 3),
    )
    assert fused(x).tolist() == [[2, 0], [5, 3]]
    order[0] = 1
    assert fused(x).tolist() == [[1, 0], [4, 3]]
    factors[0] = 2
    assert fused(x).tolist() == [[2, 0], [8, 3]]


def test_a_tensor_that_no_path_leads_to_is_still_read_afresh(unfused):
    queue = iter([torch.ones(3), torch.zeros(3)])
    fused = glass.fuse(lambda x: x * next(queue))
    with pytest.warns(UserWarning, match="trace this function at every call"):
        assert [fused(torch.ones(1, 3)).sum().item() for _ in range(2)] == [3, 0]


@pytest.mark.parametrize(
    "function_of",
    [
        lambda W: functools.partial(torch.mul, W),
        lambda W: W.mul,
        lambda W: functools.partial(lambda items, x: x * items[0], collections.UserList([W])),
        lambda W: functools.partial(lambda values, x: x * sum(values), {0: W}.values()),
    ],
)
def test_a_trace_keeps_no_tensor_alive(function_of, unfused):
    W = torch.ones(3)
    alive = weakref.ref(W)
    glass.fuse(function_of(W))(torch.ones(2, 3))
    del W
    gc.collect()
    assert alive() is None
