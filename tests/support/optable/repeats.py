"""Huge batches at the price of small ones: a few distinct items, repeated on the device."""

import torch

from tests.support.optable.case import Case

# Prime, so that an index that wraps at a power of two lands on a different item.
PERIOD = 13
ELEMENTS_COMPARED_AT_ONCE = 2**27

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
        return arguments | {name: self._repeat(arguments[name]) for name in self.names}

    def cotangent(self):
        return self._repeat(super().cotangent())

    def _check(self, bounds, actual, what):
        """Compares on the device, and fetches only the first period that is wrong."""
        assert actual.shape == (self.count, *bounds.low.shape[1:]), f"{what} has {actual.shape}"
        low, high = bounds.low.to(self.device), bounds.high.to(self.device)
        periods = actual[: self.count // PERIOD * PERIOD].unflatten(0, (-1, PERIOD))
        pieces = periods.split(max(ELEMENTS_COMPARED_AT_ONCE // max(low.numel(), 1), 1))
        is_right = torch.cat([((low <= piece) & (piece <= high)).flatten(1).all(1) for piece in pieces])
        for period in (~is_right).nonzero()[:1].flatten().tolist():
            bounds.check(periods[period], f"{what}, from item {period * PERIOD}")
        bounds.check(actual[-PERIOD:].roll(self.count % PERIOD, 0), f"{what}, in the last items")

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
        for sample in (op.variant(n, turn), op.variant(n, turn + 1)):
            yield RepeatedCase(op, sample, count // problems_per_item, dtype, device)
