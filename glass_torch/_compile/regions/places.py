"""Where the batch lies in a tensor, and where an operation then needs it in its other tensors.

A batch need not be a dimension. ``matmul`` joins several dimensions into one, and a batch may be only some of
those. So a place is a position in the tensor's row-major order, which no reshape changes.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import sympy

# An int, or a SymPy expression where it is dynamic.
Size = Any
Shape = tuple[Size, ...]

# As in einsum, dimensions that correspond have one label. The batch may lie along any label but this.
FIXED = "."
Labels = tuple[int | str, ...]


class Share(NamedTuple):
    """A dimension's size is some number of times ``batch * after``."""

    batch: Size
    after: int


class Place(NamedTuple):
    """In row-major order, each of the ``batch`` items in turn has ``inner`` elements, again and again."""

    shape: Shape
    batch: Size = 1
    inner: int = 1

    @property
    def is_shared(self) -> bool:
        return bool(self.batch == 1)

    @property
    def shares(self) -> dict[int, Share] | None:
        """For each dimension that the batch lies along, from the last, or None if the sizes do not divide."""
        return _shares(self)

    @property
    def item_shape(self) -> tuple[int, ...] | None:
        """It has the tensor's rank. It is None if it would be dynamic."""
        if (shares := self.shares) is None:
            return None
        sizes: list[Any] = [
            _quotient(n, shares[dim].batch) if dim in shares else n for dim, n in enumerate(self.shape)
        ]
        return tuple(sizes) if all(isinstance(size, int) for size in sizes) else None

    @property
    def item_size(self) -> int:
        assert self.item_shape is not None
        return math.prod(self.item_shape)

    def split(self) -> tuple[tuple[int, ...], int | None]:
        """An item's shape, cut where the batch comes and with no dimensions of 1, and the cut's position."""
        shape, shares = self.item_shape, self.shares
        assert shape is not None and shares is not None
        if self.is_shared:
            return tuple(size for size in shape if size > 1), None
        first, last = min(shares), max(shares)
        before = [*shape[:first], shape[first] // shares[first].after]
        after = [shares[last].after, *shape[last + 1 :]]
        return tuple(size for size in before + after if size > 1), sum(size > 1 for size in before)


def _quotient(a: Size, b: Size) -> Size | None:
    """None unless it is sure to be whole."""
    if isinstance(a, int) and isinstance(b, int):
        return None if a % b else a // b
    ratio = sympy.cancel(sympy.sympify(a) / b)
    return None if not ratio.is_integer else int(ratio) if ratio.is_number else ratio


@functools.lru_cache(4096)
def _shares(place: Place) -> dict[int, Share] | None:
    shares, inner, batch = {}, place.inner, place.batch
    for dim, size in reversed(list(enumerate(place.shape))):
        if batch == 1:
            break
        if isinstance(size, int) and inner % size == 0:
            inner //= size
            continue
        if (rest := _quotient(size, inner)) is None:
            return None
        part = rest if _quotient(batch, rest) is not None else batch
        if _quotient(rest, part) is None:
            return None
        shares[dim], inner, batch = Share(part, inner), 1, _quotient(batch, part)
    return shares if batch == 1 else None


class Signature(NamedTuple):
    """An operation's tensors: its operands, and then its results.

    A tensor with fewer dimensions than labels broadcasts. A result that lacks a label is a sum over it.
    """

    shapes: tuple[Shape, ...]
    # None for a reshape.
    labels: tuple[Labels, ...] | None
    operands: int
    broadcasts: bool = True


@functools.lru_cache(4096)
def fit(signature: Signature, tensor: int, place: Place) -> tuple[Place, ...] | None:
    """The place of the batch in each of the tensors, given that in one, if the operation can go item by item.

    An operand that is broadcast along only a part of the batch gets the shape that it must be expanded to.
    """
    shapes, labels = signature.shapes, signature.labels
    if place.shape != shapes[tensor] or place.item_shape is None:
        return None
    if labels is None or place.is_shared:
        places: Sequence[Place | None] = [place._replace(shape=shape) for shape in shapes]
    else:
        given = {dim - len(place.shape): share for dim, share in (place.shares or {}).items()}
        along = {labels[tensor][dim]: (share, place.shape[dim]) for dim, share in given.items()}
        if FIXED in along:
            return None
        places = [
            _place_along(along, place.batch, *each, signature.broadcasts and index < signature.operands)
            for index, each in enumerate(zip(shapes, labels, strict=True))
        ]
    valid = tuple(each for each in places if each is not None and each.item_shape is not None)
    return valid if len(valid) == len(shapes) else None


def _place_along(
    along: dict[int | str, tuple[Share, Size]], batch: Size, shape: Shape, labels: Labels, broadcasts: bool
) -> Place | None:
    if not any(label in labels for label in along):
        return Place(shape)
    if not all(label in labels for label in along):
        return None
    dims = {labels.index(label) - len(labels): each for label, each in along.items()}
    lacking = {dim: size for dim, (_, size) in dims.items() if -dim > len(shape) or shape[dim] == 1}
    if lacking and not broadcasts:
        return None
    if len(lacking) == len(dims):
        return Place(shape)
    if lacking:
        rank = max(len(shape), -min(dims))
        shape = tuple(lacking.get(dim, shape[dim] if -dim <= len(shape) else 1) for dim in range(-rank, 0))
    shares = {dim + len(shape): share for dim, (share, _) in dims.items()}
    inner = shares[max(shares)].after * math.prod(shape[max(shares) + 1 :])
    place = Place(shape, batch, inner)
    # The items would be numbered differently if the batch's dimensions changed their order.
    is_same = isinstance(inner, int) and list((place.shares or {}).items()) == list(shares.items())
    return place if is_same else None
