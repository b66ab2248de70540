"""Compares a result with its reference. A suite never publishes the time of a wrong result."""

from torch import Tensor


class WrongResultError(Exception):
    pass


def compare(what: str, actual: Tensor, expected: Tensor, tolerance: float) -> None:
    """``tolerance`` is relative to the largest element of ``expected``."""
    if actual.shape != expected.shape:
        raise WrongResultError(f"{what} has shape {tuple(actual.shape)}, not {tuple(expected.shape)}")
    error = (actual.detach() - expected.detach()).abs().max().item()
    allowed = tolerance * expected.detach().abs().max().item()
    if not error <= allowed:  # Written this way so that NaN fails.
        raise WrongResultError(f"{what} is off by {error:.1e}, where {allowed:.1e} is allowed")
