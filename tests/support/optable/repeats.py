"""Huge batches at the price of small ones: a few distinct items, repeated on the device."""

import torch

from tests.support.optable.case import Case
from tests.support.optable.results import (
    map_results,
)

# Prime, so that an index that wraps at a power of two lands on a different item.
PERIOD = 13

# (order, batch), either side of where plans switch from kernels for few problems to kernels for many.
LARGE_BATCHES = [
    *((n, 600_001 // n**2) for n in (1, 2, 3, 4, 5, 6, 7, 8, 11, 13)),
    (16, 9001),
    (24, 9001),
    (32, 9001),
    (33, 4501),
    (48, 4501),
    (64, 2201),
    (70, 2201),
    (100, 601),
    (130, 601),
    (257, 151),
    # Factored in padded tiles, by threads that have several rows.
    (18, 9001),
    (19, 9001),
    (30, 4501),
]


class RepeatedCase(Case):
    """A batch of `count` items, of which only the first PERIOD differ."""

    def __init__(self, op, sample, count, dtype, device):
        super().__init__(op, sample.batched(PERIOD), dtype, device)
        self.count, self.numel = count, count * sample.numel

    def __str__(self):
        return f"{super().__str__()}, repeated to a batch of {self.count}"

    def _repeat(self, items):
        order = sorted(range(1, items.dim()), key=items.stride, reverse=True)
        repeated = torch.empty_permuted(
            (self.count, *items.shape[1:]), (0, *order), dtype=items.dtype, device=items.device
        )
        whole = self.count // PERIOD * PERIOD
        repeated[:whole].unflatten(0, (-1, PERIOD)).copy_(items)
        repeated[whole:].copy_(items[: self.count - whole])
        return repeated

    def arguments(self, poison=True):
        arguments = super().arguments(poison)
        return arguments | {name: self._repeat(arguments[name]) for name in self.inputs}

    def cotangent(self):
        return map_results(self._repeat, super().cotangent())

    def _check(self, bounds, actual, what):
        """Fetches only the extremes of each element over its repeats, which a NaN also reaches."""

        def whole_periods(tensor):
            assert len(tensor) == self.count, f"{what} has {tensor.shape}"
            return tensor[: self.count // PERIOD * PERIOD].unflatten(0, (-1, PERIOD))

        summaries = {
            "the least of the repeats": lambda tensor: whole_periods(tensor).amin(0),
            "the greatest of the repeats": lambda tensor: whole_periods(tensor).amax(0),
            "the last items": lambda tensor: tensor[-PERIOD:].roll(self.count % PERIOD, 0),
        }
        for name, summarise in summaries.items():
            bounds.check(map_results(summarise, actual), f"{what}, in {name}")

    def check_result(self, result):
        self._check(self.bounds, result, "result")

    def check_gradients(self, gradients):
        for name, gradient in gradients.items():
            self._check(self.gradient_bounds[name], gradient, f"gradient of {name}")


def large_batches(op, dtype, device):
    """Thousands of problems that are not tiny, in two variants each."""
    # A segment operator has several problems in each item.
    problems_per_item = max((len(index) for index in op.tiny[0].indices.values()), default=1)
    for turn, (n, count) in enumerate(LARGE_BATCHES):
        if op.waits_in_aten and n > 32:
            continue
        for sample in (op.variant(n, turn), op.variant(n, turn + 1)):
            yield RepeatedCase(op, sample, count // problems_per_item, dtype, device)
