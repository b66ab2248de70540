"""Reads a two-operand einsum as a batched product whose result lies in memory as PyTorch's does."""

import functools
from typing import NamedTuple

from torch import Tensor

Shape = tuple[int, ...]

_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"


class Arrangement(NamedTuple):
    """The view of an operand that the product takes."""

    operand: int
    permutation: Shape
    new_dims: Shape
    shape: Shape

    def __call__(self, operands: tuple[Tensor, ...]) -> Tensor:
        view = permuted(operands[self.operand], self.permutation)
        for dim in self.new_dims:
            view = view.unsqueeze(dim)
        return view


class Product(NamedTuple):
    """The einsum is ``left`` times ``right``, permuted."""

    left: Arrangement
    right: Arrangement
    right_is_vector: bool
    permutation: Shape


def permuted(tensor: Tensor, permutation: Shape) -> Tensor:
    return tensor if permutation == tuple(range(len(permutation))) else tensor.permute(permutation)


@functools.lru_cache(maxsize=1024)
def as_product(equation: str, shapes: tuple[Shape, Shape]) -> Product | None:
    """``None`` unless the equation is valid, and sums over one dimension that both operands have."""
    if (parsed := _parse(equation, shapes)) is None:
        return None
    terms, output = parsed
    sizes = [dict(zip(term, shape, strict=True)) for term, shape in zip(terms, shapes, strict=True)]
    summed = [label for label in sizes[0] | sizes[1] if label not in output]
    if len(summed) != 1 or not sizes[0].get(summed[0], 1) == sizes[1].get(summed[0], 1) > 1:
        return None

    # PyTorch computes one bmm. In memory, its result has the dimensions of both operands first, then those of
    # the first operand alone, then the rest. The last two groups swap if the output lists them that way.
    varies = [[label for label in output if own.get(label, 1) != 1] for own in sizes]
    batch = [label for label in varies[0] if label in varies[1]]
    groups = [[label for label in output if label not in varies[0]]]
    groups.insert(0, [label for label in varies[0] if label not in batch])
    swapped = all(groups) and output.index(groups[1][-1]) < output.index(groups[0][0])
    groups[1] = [label for label in groups[1] if label in varies[1]]
    outer, inner = (1, 0) if swapped else (0, 1)
    if not groups[outer]:
        outer, inner = inner, outer
    if not groups[outer] or len(groups[inner]) > 1:
        return None
    order = batch + groups[outer] + groups[inner]
    order = [label for label in output if label not in order] + order

    if groups[inner]:
        wanted = order[:-1] + summed, order[:-2] + summed + order[-1:]
    else:
        wanted = order + summed, order[:-1] + summed
    if not (set(terms[outer]) <= set(wanted[0]) and set(terms[inner]) <= set(wanted[1])):
        return None
    left, right = _arrange(outer, sizes[outer], wanted[0]), _arrange(inner, sizes[inner], wanted[1])
    return Product(left, right, not groups[inner], tuple(map(order.index, output)))


def _arrange(operand: int, sizes: dict[str, int], wanted: list[str]) -> Arrangement:
    labels = list(sizes)
    # Broadcasting supplies the dimensions that are missing in front.
    wanted = wanted[min(map(wanted.index, labels)) :]
    return Arrangement(
        operand,
        permutation=tuple(labels.index(label) for label in wanted if label in sizes),
        new_dims=tuple(dim for dim, label in enumerate(wanted) if label not in sizes),
        shape=tuple(sizes.get(label, 1) for label in wanted),
    )


def _parse(equation: str, shapes: tuple[Shape, Shape]) -> tuple[list[list[str]], list[str]] | None:
    """The labels of each operand and of the output. Those that an ellipsis stands for are numbers."""
    inputs, arrow, output = equation.replace("...", _ELLIPSIS).partition("->")
    inputs, output = inputs.replace(" ", ""), output.replace(" ", "")
    texts = inputs.split(",")
    if not arrow:
        output = _ELLIPSIS + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    letters = "".join([*texts, output]).replace(_ELLIPSIS, "")
    if len(texts) != len(shapes) or not (equation.isascii() and letters.isalpha()):
        return None

    spare = [
        max(len(shape) - len(text) + 1, 0) * (_ELLIPSIS in text)
        for text, shape in zip(texts, shapes, strict=True)
    ]
    *terms, result = [
        _labels(text, count) for text, count in zip([*texts, output], [*spare, max(spare)], strict=True)
    ]
    ranks_match = [len(term) for term in terms] == [len(shape) for shape in shapes]
    distinct = all(len(set(term)) == len(term) and _ELLIPSIS not in term for term in (*terms, result))
    return (terms, result) if ranks_match and distinct and set(result) <= {*terms[0], *terms[1]} else None


def _labels(text: str, ellipsis_dims: int) -> list[str]:
    before, ellipsis, after = text.partition(_ELLIPSIS)
    return [*before, *(str(dim) for dim in range(-ellipsis_dims, 0) if ellipsis), *after]
