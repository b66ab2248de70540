"""Wherever an operation is said to keep the batch, no element moves from one item to another."""

import math

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from glass_torch._compile.regions.places import Place, fit
from glass_torch._compile.regions.signatures import signature_of
from tests.support.optable.harness import over

aten = torch.ops.aten

# Each has the shapes of its operands. An element of its result comes from elements of one item, if any does.
MOVES = {
    "permute": (lambda x: x.permute(1, 0, 2, 3), (2, 2, 4, 3)),
    "rotate": (lambda x: x.permute(3, 0, 1, 2), (2, 4, 1, 6)),
    "view": (lambda x: x.view(6, 2, 4), (4, 3, 4)),
    "expand": (lambda x: x.expand(2, 4, 2, 6), (4, 1, 6)),
    "select": (lambda x: x.select(1, 1), (4, 2, 6)),
    "slice": (lambda x: aten.slice(x, 1, 1, 5), (2, 6, 4)),
    "diagonal": (lambda x: x.diagonal(0, 1, 3), (2, 2, 4, 2)),
    "flip": (lambda x: x.flip(1), (2, 4, 2)),
    "repeat": (lambda x: x.repeat(2, 1, 2, 1), (4, 2, 2)),
    "amax": (lambda x: x.amax(1), (2, 4, 6)),
    "cat": (lambda x, y: torch.cat([x, y], 1), (2, 4, 2), (2, 8, 2)),
    "cat of one": (lambda x, y: torch.cat([x, y]), (1, 4), (3, 4)),
    "broadcast": (torch.maximum, (2, 4, 6), (4, 1)),
    "select_scatter": (lambda x, y: x.select_scatter(y, 1, 1), (2, 2, 4), (2, 4)),
    "slice_scatter": (lambda x, y: x.slice_scatter(y, 0, 1, 3), (4, 6), (2, 6)),
    "diagonal_scatter": (lambda x, y: x.diagonal_scatter(y, 0, 1, 2), (4, 2, 2, 2), (4, 2, 2)),
    "index": (lambda x: aten.index(x, [None, x.new_ones(3, 2, dtype=torch.int64)]), (4, 2, 6)),
}


def item_numbers(place):
    """From 1, with 0 for what the items share."""
    numbers = torch.arange(math.prod(place.shape)) // place.inner % place.batch + 1.0
    return numbers.view(place.shape) * (not place.is_shared)


@over("name", MOVES)
def test_items_stay_apart(name):
    function, *shapes = MOVES[name]
    with FakeTensorMode():
        node = make_fx(function)(*map(torch.empty, shapes)).graph.output_node().args[0]
    signature, kept = signature_of(node), 0
    for tensor, shape in enumerate(signature.shapes):
        size = math.prod(shape)
        for batch, inner in (
            (b, i) for b in range(2, size + 1) for i in range(1, size + 1) if size % (b * i) == 0
        ):
            if places := fit(signature, tensor, Place(shape, batch, inner)):
                operands = [item_numbers(place) for place in places[: len(shapes)]]
                for sign in 1, -1:
                    moved = sign * function(*(sign * each for each in operands))
                    assert ((moved == item_numbers(places[-1])) | (moved == 0)).all(), places
                kept += 1
    assert kept


@pytest.mark.parametrize(
    "place, item_shape, split",
    [
        (Place((40, 3, 3), 40, 9), (1, 3, 3), ((3, 3), 0)),
        (Place((5, 8, 3), 40, 3), (1, 1, 3), ((3,), 0)),
        (Place((240, 3), 40, 9), (6, 3), ((2, 3, 3), 1)),
    ],
)
def test_an_item_has_its_tensors_rank(place, item_shape, split):
    assert (place.item_shape, place.split()) == (item_shape, split)
