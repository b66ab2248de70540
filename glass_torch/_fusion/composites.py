"""Products that PyTorch would fold into one large matrix, mixing a scan's steps with other dimensions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_ELLIPSIS = "..."


def _matmul(input: Tensor, other: Tensor) -> Tensor:
    if not input.is_floating_point() or min(input.dim(), other.dim()) == 0 or input.dim() == other.dim() == 1:
        return torch.matmul(input, other)
    A, B = input if input.dim() > 1 else input[None], other if other.dim() > 1 else other[:, None]
    product: Tensor = torch.ops.glass.matmul(A, B)
    return product.squeeze(-1) if other.dim() == 1 else product.squeeze(-2) if input.dim() == 1 else product


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = _matmul(input, weight.t())
    return product if bias is None else product + bias


Labelled = tuple[Tensor, list[str]]


def _arranged(operand: Labelled, wanted: Sequence[str]) -> Tensor:
    """Sums over the labels that are not wanted, and gives a dimension of 1 to those that it lacks."""
    tensor, labels = operand
    if summed := [dim for dim, label in enumerate(labels) if label not in wanted]:
        tensor, labels = tensor.sum(summed), [label for label in labels if label in wanted]
    tensor = tensor.permute([labels.index(label) for label in wanted if label in labels])
    return tensor[tuple(slice(None) if label in labels else None for label in wanted)]


def _contract(left: Labelled, right: Labelled, kept: set[str]) -> Labelled:
    sizes = [dict(zip(labels, tensor.shape, strict=True)) for tensor, labels in (left, right)]
    labels = [label for label in sizes[0] | sizes[1] if label in kept or all(label in each for each in sizes)]
    summed = [label for label in labels if label not in kept and sizes[0][label] == sizes[1][label]]
    if not summed:
        return _arranged(left, labels) * _arranged(right, labels), labels
    row = next((label for label in reversed(labels) if label not in sizes[1]), "row")
    column = next((label for label in reversed(labels) if label not in sizes[0]), "column")
    batch = [label for label in labels if label not in (row, summed[-1], column)]
    A, B = _arranged(left, [*batch, row, summed[-1]]), _arranged(right, [*batch, summed[-1], column])
    return _matmul(A, B), [*batch, row, column]


def _labels(term: str, ellipsis_dims: int) -> list[str]:
    before, ellipsis, after = term.partition(_ELLIPSIS)
    return [*before, *(str(dim) for dim in range(-ellipsis_dims, 0) if ellipsis), *after]


def _without_repeats(tensor: Tensor, labels: list[str]) -> Labelled:
    for first, label in enumerate(labels):
        if label in labels[first + 1 :]:
            second = labels.index(label, first + 1)
            others = [each for dim, each in enumerate(labels) if dim not in (first, second)]
            return _without_repeats(tensor.diagonal(0, first, second), [*others, label])
    return tensor, labels


def _einsum(equation: Any, *operands: Any) -> Tensor:
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    if not isinstance(equation, str) or not all(operand.is_floating_point() for operand in operands):
        return torch.einsum(equation, *operands)
    # PyTorch checks the equation.
    torch.einsum(equation, *(operand.new_ones([1] * operand.dim()) for operand in operands))
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if not arrow:
        output = _ELLIPSIS + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    terms = inputs.split(",")
    spare = [
        tensor.dim() - len(term.replace(_ELLIPSIS, "")) for term, tensor in zip(terms, operands, strict=True)
    ]
    result, *rest = (
        _without_repeats(x, _labels(term, n)) for x, term, n in zip(operands, terms, spare, strict=True)
    )
    wanted = _labels(output, max(spare))
    while rest:
        result = _contract(result, rest.pop(0), {*wanted, *(label for _, labels in rest for label in labels)})
    return _arranged(result, wanted)


BY_FUNCTION: dict[Any, Callable[..., Tensor]] = {
    **dict.fromkeys([torch.matmul, torch.linalg.matmul, Tensor.matmul, Tensor.__matmul__], _matmul),
    Tensor.__rmatmul__: lambda self, other: _matmul(other, self),
    torch.nn.functional.linear: _linear,
    torch.einsum: _einsum,
}
