"""What counts as a right answer.

An element that adds up terms of total magnitude M may be off by a small multiple of u * M, where u is the
unit roundoff of the type that it is computed in. It is then rounded to its own type, once. Rounding is
monotone, so the answer must lie between the two ends of that range, each rounded. For a 16-bit type this
usually leaves one value, and a second rounding shows.
"""

import math
from dataclasses import dataclass

import torch

from tests.support.optable.results import (
    as_results,
    as_tuple,
)


def unit_roundoff(dtype):
    return torch.finfo(dtype).eps / 2


@dataclass(frozen=True)
class Accuracy:
    # How much more error an operator may make than a plain sum of products.
    growth: float
    # A gradient is composed of several operators, each of which rounds its result to the operands' type.
    gradient_roundings: int
    # Where the majorant's gradient has cancellation too, its largest element stands for the whole matrix.
    normwise_gradient: bool = False
    # False for an operator with no majorant, such as one with orthogonal factors. Every error is then
    # relative to `item_magnitude`, so its samples must be well conditioned and of about unit size.
    has_majorant: bool = True
    # True where the gradient goes through eigenvectors or singular vectors. The gaps between n values of unit
    # size are about 1 / n, and the vectors' errors are that much larger than the matrix's.
    divides_by_gaps: bool = False

    def relative_error(self, dtype, size):
        """8 u is the worst case for a few terms. With random signs the error of longer sums hardly grows."""
        computed_in = torch.promote_types(dtype, torch.float32)
        return self.growth * (8 + math.sqrt(size) / 4) * unit_roundoff(computed_in)

    def of_result(self, expected, magnitude, dtype, size):
        if not expected.is_floating_point():
            return Interval(expected, 0, expected.dtype)
        return Interval(expected, self.relative_error(dtype, size) * magnitude.abs(), dtype)

    def of_residual(self, expected, magnitude, dtype, size):
        """A product of up to three results, each of which has been rounded to `dtype`."""
        relative = self.relative_error(dtype, size) + 3 * unit_roundoff(dtype)
        return Interval(expected, relative * magnitude, torch.float64)

    def of_gradient(self, expected, magnitude, dtype, size):
        magnitude = magnitude.abs()
        is_reached = magnitude != 0
        if self.normwise_gradient and magnitude.numel() > 0:
            magnitude = magnitude.amax((-2, -1), keepdim=True)
        conditioning = max(min(expected.shape[-2:]) / 2, 1) if self.divides_by_gaps else 1
        relative = conditioning * self.relative_error(dtype, size) + self.gradient_roundings * unit_roundoff(
            dtype
        )
        underflow = torch.finfo(dtype).tiny if self.gradient_roundings else 0
        return Interval(expected, (relative * magnitude + underflow) * is_reached, dtype)


EXACT = Accuracy(growth=0, gradient_roundings=0)
PRODUCT = Accuracy(growth=1, gradient_roundings=2)
SUBSTITUTION = Accuracy(growth=8, gradient_roundings=4)
FACTORISATION = Accuracy(growth=8, gradient_roundings=8, normwise_gradient=True)
NORMWISE = Accuracy(growth=8, gradient_roundings=8, has_majorant=False)
# LAPACK's SVD is off by over 100 u in float64. It is svdvals's reference, and large matrices are given to it.
SEPARATED = Accuracy(growth=32, gradient_roundings=8, has_majorant=False, divides_by_gaps=True)


def item_magnitude(tensor, batch_rank):
    """The largest magnitude in each item of the batch, or 1 if that is more."""
    magnitude = tensor.abs().clamp(min=1)
    core = tuple(range(batch_rank, tensor.dim()))
    return magnitude.amax(core, keepdim=True) if core and tensor.numel() else magnitude


class Interval:
    """The values that each element of a tensor may take."""

    def __init__(self, expected, slack, dtype):
        self.expected = expected
        self.low = (expected - slack).to(dtype)
        self.high = (expected + slack).to(dtype)

    def check_type(self, actual, what):
        assert actual.dtype == self.low.dtype, f"{what} is {actual.dtype}, not {self.low.dtype}"
        assert actual.shape == self.low.shape, f"{what} has {actual.shape}, not {self.low.shape}"

    def check(self, actual, what, items=...):
        """Asserts that `actual[items]` lies inside."""
        self.check_type(actual, what)
        actual, expected, low, high = (
            tensor[items] for tensor in (actual.detach().cpu(), self.expected, self.low, self.high)
        )
        wrong = ~((low <= actual) & (actual <= high))
        if not wrong.any():
            return
        error = (actual.double() - expected).abs().nan_to_num(math.inf, math.inf).where(wrong, -1)
        positions = wrong.nonzero()
        worst = tuple(int(index) for index in torch.unravel_index(error.argmax(), error.shape))
        raise AssertionError(
            f"{what}: {len(positions)} of {wrong.numel()} wrong ({int(actual.isnan().sum())} NaN), from "
            f"{positions[0].tolist()} to {positions[-1].tolist()}; largest error {error[worst]:.3g} at "
            f"{list(worst)}: got {actual[worst]:.17g}, allowed [{low[worst]:.17g}, {high[worst]:.17g}]"
        )


class ResultBounds:
    """An interval for each result. If `check_residuals` is given, it judges the values in their place."""

    def __init__(self, intervals, check_residuals=None):
        self._intervals, self._check_residuals = intervals, check_residuals
        self.expected = as_results([interval.expected for interval in intervals])

    def check(self, results, what, items=...):
        results = as_tuple(results)
        for index, (interval, result) in enumerate(zip(self._intervals, results, strict=True)):
            name = f"{what} {index}" if len(results) > 1 else what
            if self._check_residuals:
                interval.check_type(result, name)
            else:
                interval.check(result, name, items)
        if self._check_residuals:
            self._check_residuals(results, what, items)


def assert_same_bits(actual, expected, what):
    for pair in zip(as_tuple(actual), as_tuple(expected), strict=True):
        _assert_same_bits(*pair, what)


def _assert_same_bits(actual, expected, what):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
        f"{what} is {actual.dtype} {actual.shape}, not {expected.dtype} {expected.shape}"
    )
    left, right = (tensor.detach().new_empty(tensor.numel()) for tensor in (actual, expected))
    left.view(actual.shape).copy_(actual.detach())
    right.view(actual.shape).copy_(expected.detach())
    differs = left.view(torch.uint8) != right.view(torch.uint8).to(left.device)
    assert not differs.any(), f"{what}: {int(differs.sum())} of {differs.numel()} bytes differ"
