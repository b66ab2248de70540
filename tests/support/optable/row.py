"""A row of the operator table, and the samples that every operator gets."""

import functools
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import glass_torch
from tests.support.optable.bounds import Accuracy
from tests.support.optable.results import (
    as_results,
    as_tuple,
)

# Around every power of two at which a kernel changes its tiling, and primes between them.
SMALL_ORDERS = (1, 2, 3, 4, 6, 7, 8, 12)
MEDIUM_ORDERS = (16, 19, 24, 31, 32, 33, 48, 63, 64)
LARGE_ORDERS = (65, 100, 128, 130, 257)
ORDERS = SMALL_ORDERS + MEDIUM_ORDERS + LARGE_ORDERS

# Elements in all operands of a sample whose batch is sized to fit.
ELEMENT_BUDGET = 250_000


def flag_combinations(*names):
    choices = ([(name, False), (name, True)] for name in names)
    return [dict(combination) for combination in itertools.product(*choices)]


def in_both_layouts(samples, name="A"):
    return [sample.laid_out(layout, name) for sample in samples for layout in ("contiguous", "mT")]


@dataclass(frozen=True)
class Refusal:
    """A bad call: `change` maps good arguments to those to replace, and the message must match `pattern`."""

    what: str
    change: Callable
    pattern: str


@dataclass(frozen=True, eq=False, repr=False)
class Operator:
    name: str
    # What follows the name in the schema. Once released, it can only grow.
    schema: str
    # Takes the operator's arguments, in float64 on the CPU, and returns what the operator does.
    reference: Callable
    accuracy: Accuracy
    # variants(n, stretch): unbatched samples with extents n, n + stretch, ..., that cover every flag and
    # optional operand. The first has all operands.
    variants: Callable
    # Samples of shapes that only this operator has, by group.
    own_groups: dict
    # Maps the arguments to {operand: mask of the elements that must not be read}.
    unread: Callable = lambda **arguments: {}
    # canonical(*results): the results with any free choice, such as a column's sign, made in one fixed way.
    # It is applied to the operator and to the reference, and differentiated, so that their derivatives agree.
    canonical: Callable | None = None
    # residuals(*results, **arguments): {description: (actual, expected)}, such as Q @ R and A, in float64.
    # If it is given, these pairs are compared in place of the results and those of the reference.
    residuals: Callable | None = None
    # solved_by(X, **arguments): the arguments to replace so that the exact result is X. A 16-bit gradient
    # reads the result as it was rounded, and with this so does the reference.
    solved_by: Callable | None = None
    in_place_schema: str | None = None
    # A Hypothesis strategy for unbatched samples. By default, the square variants of any order.
    generated: object = None
    # accepts(sample): false for a generated sample whose batches broadcast, but which the operator refuses.
    accepts: Callable = lambda sample: True
    # thin_sample(n): a sample whose first operand is an n x n matrix, and whose others have few columns.
    # With it, the tests check that a shared matrix is not copied for each item of the batch.
    thin_sample: Callable | None = None
    # "lower", "float32" or "unchanged".
    autocast: str = "lower"
    # Whether an operand's last extent is free of the other extents.
    takes_any_shape: bool = False
    takes_any_dtype: bool = False
    waits_for_device: bool = False
    # Whether ATen, which takes orders above 32, waits for the GPU and works on one item at a time.
    waits_in_aten: bool = False
    sums_into_shared_outputs: bool = False
    refusals: list = field(default_factory=list)

    # The operand that the in-place variant overwrites, if there is one.
    target: str | None = field(init=False)

    def __post_init__(self):
        written = re.match(r"\(Tensor\(a!\) (\w+)", self.in_place_schema or "")
        object.__setattr__(self, "target", written and written[1])

    def __repr__(self):
        return self.name

    @functools.cached_property
    def schemas(self):
        """By the name of each entry point."""
        in_place = {self.name + "_": self.in_place_schema} if self.in_place_schema else {}
        return {self.name: self.schema, **in_place}

    def function(self, **arguments):
        return getattr(glass_torch, self.name)(**arguments)

    def __call__(self, **arguments):
        """One tensor, or a plain tuple of them."""
        return self._canonical(self.function(**arguments))

    def expected(self, **arguments):
        return self._canonical(self.reference(**arguments))

    def _canonical(self, results):
        results = as_tuple(results)
        return as_results(results) if self.canonical is None else self.canonical(*results)

    def in_place(self, **arguments):
        return getattr(glass_torch, self.name + "_")(**arguments)

    def in_place_on_a_copy(self, **arguments):
        target = arguments[self.target].clone()
        self.in_place(**arguments | {self.target: target})
        return target

    @functools.cached_property
    def tiny(self):
        """Every variant, small enough for finite differences, and with no two extents equal."""
        return self.variants(3, 1)

    def variant(self, n, turn=0):
        """One square variant. Successive turns go through them all, row-major and then column-major."""
        variants = self.variants(n, 0)
        sample = variants[turn % len(variants)]
        column_major = [name for name, operand in sample.operands.items() if len(operand.core) > 1]
        is_flipped = (turn + turn // len(variants)) % 2 == 1
        return sample.laid_out("mT", column_major[0]) if column_major and is_flipped else sample

    @functools.cached_property
    def groups(self):
        """All samples, in groups that each make one test."""
        return {
            "flags": [sample.batched(*batch) for sample in self.tiny for batch in ((), (2, 3))],
            "broadcast": list(self._broadcast()),
            "deep_batch": list(self._deep_batches()),
            "few_small": list(self._few(SMALL_ORDERS, 4)),
            "few_medium": list(self._few(MEDIUM_ORDERS, 4)),
            "few_large": list(self._few(LARGE_ORDERS, 2)),
            "hundreds": list(self._many(ORDERS[2:-5:2], 301)),
            "thousands": list(self._many(ORDERS[:-2], 4507)),
            **self.own_groups,
            "empty": self.own_groups["empty"] + list(self._empty_batches()),
        }

    @property
    def samples(self):
        return [sample for group in self.groups.values() for sample in group]

    @functools.cached_property
    def smoke_samples(self):
        """A few samples from every group, for tests that cost more than one call each."""
        picks = [group[:: max(len(group) // 2, 1)][:2] for group in self.groups.values()]
        return [sample for group in picks for sample in group]

    def _few(self, orders, variants_each):
        turns = itertools.count()
        for n in orders:
            for batch in ((), (5,), (1,), (3,))[:variants_each]:
                yield self.variant(n, next(turns) + n // 8).batched(*batch)

    def _many(self, orders, count):
        """Odd counts, so that the last block of every kernel is only partly full."""
        for turn, n in enumerate(orders):
            sample = self.variant(n, turn)
            yield sample.batched(min(count, ELEMENT_BUDGET // max(sample.numel, n * n)) | 1)

    def _broadcast(self):
        """Each operand against the others: missing dimensions, ones, and sums of few and many terms."""
        if len(self.tiny[0].operands) == 1:
            yield self.tiny[0].batched(1, 3, 1)
            return
        patterns = [
            (3, (), (4,)),
            (3, (2, 1), (3,)),
            (4, (1, 3), (2, 3)),
            (7, (2, 3), (1, 1, 1)),
            (6, (5, 1), (5, 37)),
            (2, (), (5003,)),
            (16, (3,), (67, 3)),
            (33, (2, 1, 2), (3, 1)),
            (70, (2,), (3, 2)),
        ]
        for name in self.tiny[0].operands:
            for turn, (n, own, others) in enumerate(patterns):
                variants = [sample for sample in self.variants(n, turn % 2) if name in sample.operands]
                yield variants[turn % len(variants)].batched(*others, **{name: own})

    def _deep_batches(self):
        """Eight batch dimensions, no two of which can be merged."""
        sample = self.tiny[0]
        yield sample.batched(2, 3, *(2,) * 6).laid_out("reversed")
        for name in sample.operands:
            yield sample.batched(*(2,) * 8, **{name: (2, 1) * 4})
        yield sample.batched(*(2,) * 8).laid_out("reversed").with_operand(name, batch=(2,))

    def _empty_batches(self):
        sample = self.tiny[0]
        yield sample.batched(2, 0, 3)
        for name in sample.operands:
            yield sample.batched(1, **{name: (0,)})
