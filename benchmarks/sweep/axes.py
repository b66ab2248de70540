"""The points of the sweep. Each axis varies one thing about the plain case: square, float32, row-major."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from benchmarks.harness.case import DTYPES, Case
from benchmarks.operators.workload import OPERATORS, TRIANGLE_FLAGS, floor_bytes

_ORDERS = (*range(1, 131), 160, 192, 255, 256, 257, 384, 512, 1000)
# These include a tiny order, an odd one, the width of a warp, and one too large to be held on chip.
_FEW_ORDERS = (3, 6, 19, 32, 100)
_RECTANGLES = ((1, 64), (2, 7), (3, 1000), (4, 16), (6, 23), (12, 100), (37, 64), (16, 4096))
_FEW_VECTORS = (2, 15, 100)
_BATCHES = tuple(10**power for power in range(8))

# A point may be this many times the usual size, to reach a large batch.
_LARGEST_MULTIPLE = 16
# PyTorch takes ten seconds to solve one system for five million right-hand sides.
_MOST_SHARING_SYSTEMS = 2**18
# Beyond this order a solve is bound by arithmetic, and one point would take as long as hundreds.
_LARGEST_RECTANGULAR_SOLVE = 128


@dataclass(frozen=True)
class Points:
    """Makes the cases of one operator, with batches that move about ``size`` bytes."""

    operator: str
    size: int

    def case(self, m: int, n: int, dtype: str = "f32", *variants: str) -> Case:
        case = Case(self.operator, dtype, 1, OPERATORS[self.operator].swept_dims(m, n), variants)
        # The bytes of an item are taken from the difference of two batches, which leaves out a shared matrix.
        few, more = (floor_bytes(replace(case, batch=batch)) for batch in (64, 128))
        batch = self.size * 64 // (more - few)
        # PyTorch may copy a shared matrix for each item.
        copies = _LARGEST_MULTIPLE * self.size // (m * n * DTYPES[dtype].itemsize)
        most = _MOST_SHARING_SYSTEMS if "shared" in variants and self.operator == "trsv" else _BATCHES[-1]
        return replace(case, batch=max(1, min(batch, copies, most)))

    def with_variants(self, *variants: str) -> Iterator[Case]:
        """A few orders with each of ``variants`` that the operator has, one at a time."""
        for variant in filter(OPERATORS[self.operator].has_variant, variants):
            yield from (self.case(n, n, "f32", variant) for n in _FEW_ORDERS)


def _shapes(points: Points) -> Iterator[Case]:
    dims = OPERATORS[points.operator].dims
    if dims == "square":
        return
    shapes = [*_RECTANGLES, *((n, m) for m, n in _RECTANGLES)]
    if dims == "order and right-hand sides":
        shapes = [(m, n) for m, n in shapes if m <= _LARGEST_RECTANGULAR_SOLVE]
        shapes += [(n, 1) for n in _FEW_ORDERS]
    yield from (points.case(m, n) for m, n in shapes)


def _batches(points: Points) -> Iterator[Case]:
    for n in _FEW_ORDERS:
        usual = points.case(n, n)
        largest = _LARGEST_MULTIPLE * usual.batch
        yield from (replace(usual, batch=batch) for batch in _BATCHES if batch <= largest)


def _shared(points: Points) -> Iterator[Case]:
    yield from points.with_variants("shared")
    if points.operator in ("gemv", "gemv_t"):
        n = round(math.sqrt(points.size / 8) / 8) * 8
        for dtype in ("f32", "bf16"):
            yield from (Case(points.operator, dtype, batch, (n, n), ("shared",)) for batch in _FEW_VECTORS)


def _dtypes(points: Points) -> Iterator[Case]:
    for name, dtype in DTYPES.items():
        if name != "f32" and (dtype.is_floating_point or points.operator == "transpose"):
            yield from (points.case(n, n, name) for n in _FEW_ORDERS)


AXES: dict[str, Callable[[Points], Iterator[Case]]] = {
    "n": lambda points: (points.case(n, n) for n in _ORDERS),
    "shape": _shapes,
    "batch": _batches,
    "layout": lambda points: points.with_variants("column_major"),
    "misaligned": lambda points: points.with_variants("misaligned"),
    "shared": _shared,
    # For gemv, transpose=True is swept in full as gemv_t.
    "flags": lambda points: points.with_variants(*() if "gemv" in points.operator else TRIANGLE_FLAGS),
    "dtype": _dtypes,
}
