"""Labels the dimensions of each operation that a region may hold."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from glass_torch._compile.regions.nodes import RESHAPES, Call, call_of, example_of, examples_of, shape_of
from glass_torch._compile.regions.places import FIXED, Labels, Shape, Signature
from glass_torch._ops._labels import SHARDING

# The arguments of these hold the result's shape, and so may be dynamic.
SIZED = {"view", "_unsafe_view", "reshape", "expand", "full"}

# It takes the arguments by name and the shapes of the tensors, and returns their labels.
_Rule = Callable[[dict[str, Any], Sequence[Shape]], Sequence[Labels] | None]


def signature_of(node: Node) -> Signature | None:
    call = call_of(node)
    if call is None or not all(map(_is_plain, [*map(example_of, call.operands), *examples_of(node)])):
        return None
    name, operands = call.name, call.operands
    shapes = tuple(map(shape_of, [*operands, *examples_of(node)]))
    if is_reshape(call, shapes):
        return Signature(shapes, None, 1)
    if len(call.nodes) > len(operands) and (name not in SIZED or isinstance(call.args[-1], Node)):
        return None
    if call.operator.namespace == "glass":
        labels = _ours(call, shapes)
    else:
        rule = _RULES.get(name, _pointwise if torch.Tag.pointwise in call.operator.tags else None)
        labels = None if rule is None or call.operator._schema.is_mutable else rule(call.arguments, shapes)
    if labels is None or len(labels) != len(shapes):
        return None
    return Signature(shapes, tuple(labels), len(operands), broadcasts=name != "cat")


def is_reshape(call: Call, shapes: Sequence[Shape]) -> bool:
    if call.name == "slice":
        return shapes[0] == shapes[1]
    return call.name in RESHAPES and call.operator._overloadname != "dtype"


def _is_plain(example: Any) -> bool:
    return (
        isinstance(example, Tensor)
        and example.layout == torch.strided
        and not free_unbacked_symbols(example)
        and 0 not in shape_of(example)
    )


def _fixing(rank: int, dims: Iterable[int] = ()) -> Labels:
    fixed = {dim % rank for dim in dims if rank}
    return tuple(FIXED if dim in fixed else dim for dim in range(rank))


def _unfixed(labels: Labels) -> Labels:
    return tuple(label for label in labels if label != FIXED)


def _along(dims: Callable[[dict[str, Any]], Iterable[int]]) -> _Rule:
    """For an operation that treats all but some dimensions as pointwise ones do."""
    return lambda given, shapes: [_fixing(len(shapes[-1]), dims(given))] * len(shapes)


_pointwise = _along(lambda given: ())
_along_dim = _along(lambda given: [given.get("dim", 0)])


def _slice_scatter(given: dict[str, Any], shapes: Sequence[Shape]) -> Sequence[Labels] | None:
    is_whole = shapes[0] == shapes[1] and given.get("start") in (0, None) and given.get("step", 1) == 1
    return (_pointwise if is_whole else _along_dim)(given, shapes)


def _select(given: dict[str, Any], shapes: Sequence[Shape]) -> Sequence[Labels]:
    whole = _fixing(len(shapes[0]), [given["dim"]])
    return [whole, _unfixed(whole)]


def _diagonal(given: dict[str, Any], shapes: Sequence[Shape]) -> Sequence[Labels]:
    whole = _fixing(len(shapes[0]), [given.get("dim1", 0), given.get("dim2", 1)])
    return [whole, (*_unfixed(whole), FIXED)]


def _scatter(of_view: Callable[[dict[str, Any], Sequence[Shape]], Sequence[Labels]]) -> _Rule:
    def rule(given: dict[str, Any], shapes: Sequence[Shape]) -> Sequence[Labels]:
        whole, part = of_view(given, shapes)
        return [whole, part, whole]

    return rule


def permutation_labels(order: Sequence[int]) -> tuple[Labels, Labels]:
    return _fixing(len(order)), tuple(dim % len(order) for dim in order)


def _reduction(given: dict[str, Any], shapes: Sequence[Shape], is_sum: bool = False) -> Sequence[Labels]:
    rank, dims = len(shapes[0]), given.get("dim")
    kept = _fixing(rank, [dims] if isinstance(dims, int) else dims or range(rank))
    return [_fixing(rank) if is_sum else kept, kept if given.get("keepdim") else _unfixed(kept)]


def _indexed(given: dict[str, Any], rank: int) -> tuple[list[Labels], Labels] | None:
    """The labels of a tensor and of its indices, and those of what they pick."""
    dims = [dim for dim, index in enumerate(given["indices"]) if index is not None]
    indices = [example_of(given["indices"][dim]) for dim in dims]
    if dims[-1] - dims[0] >= len(dims) or any(index.dtype != torch.int64 for index in indices):
        return None
    picked = (*range(dims[0]), *[FIXED] * max(index.dim() for index in indices), *range(dims[-1] + 1, rank))
    return [_fixing(rank, dims), *((FIXED,) * index.dim() for index in indices)], picked


def _index(given: dict[str, Any], shapes: Sequence[Shape]) -> Sequence[Labels] | None:
    found = _indexed(given, len(shapes[0]))
    return found and [*found[0], found[1]]


def _index_put(given: dict[str, Any], shapes: Sequence[Shape]) -> Sequence[Labels] | None:
    found = _indexed(given, len(shapes[0]))
    return None if found is None or len(shapes[-2]) > len(found[1]) else [*found[0], found[1], found[0][0]]


_RULES: dict[str, _Rule] = {
    **dict.fromkeys(["_to_copy", "clone", "copy", "expand", "full", "cat"], _pointwise),
    **dict.fromkeys(["slice", "cumsum", "cumprod", "_softmax", "_log_softmax"], _along_dim),
    **dict.fromkeys(["mean", "var", "prod", "amax", "amin", "max", "min", "any"], _reduction),
    **dict.fromkeys(["linalg_vector_norm", "logsumexp"], _reduction),
    **dict.fromkeys(["tril", "triu"], _along(lambda given: (-2, -1))),
    "sum": lambda given, shapes: _reduction(given, shapes, is_sum=True),
    "flip": _along(lambda given: given["dims"]),
    "repeat": _along(lambda given: (dim for dim, count in enumerate(given["repeats"]) if count != 1)),
    "constant_pad_nd": _along(lambda given: (-1 - at // 2 for at, pad in enumerate(given["pad"]) if pad)),
    "permute": lambda given, shapes: permutation_labels(given["dims"]),
    "select": _select,
    "diagonal": _diagonal,
    "slice_scatter": _slice_scatter,
    "select_scatter": _scatter(_select),
    "diagonal_scatter": _scatter(_diagonal),
    "index": _index,
    "index_put": _index_put,
}


def _ours(call: Call, shapes: Sequence[Shape]) -> Sequence[Labels] | None:
    """They are those that DTensor splits by. Dimensions before a matrix or a vector have integers."""
    given = {name: value for name, value in call.arguments.items() if value is not None}
    tensors = [name for name, value in given.items() if isinstance(value, Node)]
    rule = SHARDING.get(call.name.removeprefix("glass."))
    if rule is None:
        return None
    known = rule(given | dict(zip(tensors, shapes, strict=False))) if callable(rule) else rule
    if not set(tensors) <= set(known.operands):
        return None
    cores = [known.operands[name] for name in tensors]
    if call.name in ("glass.matmul", "glass.gemv") and len(tensors) == 3:
        # The addend would be added once for each item.
        cores = ["".join(label if label in known.results[0] else FIXED for label in core) for core in cores]
    rank = max(len(shape) - len(core) for shape, core in zip(shapes, cores, strict=False))
    summed = [-1 - bit for bit in range(rank) if given.get("summed", 0) >> bit & 1]
    return [
        *((*range(rank), *core) for core in cores),
        *((*_fixing(rank, summed), *core) for core in known.results),
    ]
