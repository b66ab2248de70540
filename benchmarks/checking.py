"""Checks an implementation against float64 on a sample of the batch, before it is timed."""

import torch
from torch import Tensor

from benchmarks.workloads.base import Implementation, Operands, Workload

_SAMPLE_SIZE = 64


class WrongResultError(Exception):
    pass


def check(workload: Workload, implementation: Implementation, operands: Operands) -> None:
    """Raises :class:`WrongResultError` unless the result, and the gradients of a backward case, are right."""
    result = implementation(*operands)
    items = _sample(len(result)).to(result.device)
    actual, expected = result[items], workload.reference(items, *operands)
    tolerance = _tolerance(result.dtype, terms=max(workload.m, workload.n))
    compare("the result", actual, expected, tolerance)
    if not workload.backward:
        return

    # Only the sample has a cotangent, so even a shared operand's gradient follows from the sample alone.
    cotangent = torch.randn_like(actual)
    leaves = [operand for operand in operands if operand.requires_grad]
    gradients = torch.autograd.grad(actual, leaves, cotangent, materialize_grads=True)
    references = torch.autograd.grad(expected, leaves, cotangent.double(), materialize_grads=True)
    for index, (gradient, reference) in enumerate(zip(gradients, references, strict=True)):
        compare(f"gradient {index}", gradient, reference, tolerance)


def _sample(count: int) -> Tensor:
    """Sorted, distinct items, the first and the last among them."""
    random = torch.randint(count, (_SAMPLE_SIZE,), generator=torch.Generator().manual_seed(0))
    return torch.cat([torch.tensor([0, count - 1]), random]).unique()


def _tolerance(dtype: torch.dtype, terms: int) -> float:
    """A few roundings to ``dtype``, and the random walk of a sum in the type that it computes in."""
    if not dtype.is_floating_point:
        return 0.0
    accumulator = torch.promote_types(dtype, torch.float32)
    return 4 * torch.finfo(dtype).eps + 16 * terms**0.5 * torch.finfo(accumulator).eps


def compare(what: str, actual: Tensor, expected: Tensor, tolerance: float) -> None:
    if actual.shape != expected.shape:
        raise WrongResultError(f"{what} has shape {tuple(actual.shape)}, not {tuple(expected.shape)}")
    error = (actual.detach() - expected.detach()).abs().max().item()
    allowed = tolerance * expected.detach().abs().max().item()
    if not error <= allowed:  # So that NaN fails.
        raise WrongResultError(f"{what} is off by {error:.1e}, where {allowed:.1e} is allowed")
