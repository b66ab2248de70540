"""What the nodes of AOTAutograd's graph compute, in the operators that the tracer has rules for."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._inductor import inductor_prims
from torch.fx import Node
from torch.fx.node import map_arg

from glass_torch._compile.regions.places import Shape
from glass_torch._ops._labels import SHARDING

aten, _prims, _glass = torch.ops.aten, torch.ops.prims, torch.ops.glass

RESHAPES = {"view", "_unsafe_view", "reshape", "squeeze", "unsqueeze", "alias"}
_VIEWS = {*RESHAPES, "permute", "expand", "select", "slice", "diagonal"}
_SPLITS = (aten.unbind.int, aten.split.Tensor, aten.split_with_sizes.default)


class Call(NamedTuple):
    operator: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        """As in the tracer's table of rules."""
        name: str = self.operator._schema.name
        return name.removeprefix("aten::").replace("::", ".")

    @property
    def arguments(self) -> dict[str, Any]:
        """By name, without the defaults."""
        names = (argument.name for argument in self.operator._schema.arguments)
        return dict(zip(names, self.args, strict=False)) | self.kwargs

    @property
    def nodes(self) -> list[Node]:
        """In the order of the arguments, with repeats."""
        found: list[Any] = []
        map_arg((self.args, self.kwargs), found.append)
        return found

    @property
    def operands(self) -> list[Node]:
        return [node for node in self.nodes if isinstance(example_of(node), Tensor)]


def _calling(function: Any) -> Callable[..., Call]:
    return lambda *args, **kwargs: Call(function.default, args, kwargs)


_matmul = _calling(_glass.matmul)

# PyTorch's eigh and svd are not here, because they raise for a matrix that is not finite.
_SYNONYMS: dict[Any, Callable[..., Call]] = {
    _prims.convert_element_type: lambda x, dtype: Call(aten._to_copy.default, (x,), {"dtype": dtype}),
    _prims.rev: _calling(aten.flip),
    inductor_prims.fma.overloadpacket: lambda a, b, c: Call(aten.addcmul.default, (c, a, b), {}),
    aten.mm: _matmul,
    aten.bmm: _matmul,
    aten.addmm: lambda C, A, B, **scalars: _matmul(A, B, C, **scalars),
    aten.baddbmm: lambda C, A, B, **scalars: _matmul(A, B, C, **scalars),
    aten.linalg_solve_triangular: _calling(_glass.trsm),
    aten.linalg_cholesky_ex: _calling(_glass.cholesky_ex),
    aten.cholesky_solve: _calling(_glass.cholesky_solve),
    aten.linalg_inv_ex: _calling(_glass.inv_ex),
    aten.linalg_lu_solve: _calling(_glass.lu_solve),
}
_SYNONYMS |= {
    # These differ from ours only in the strides of their results.
    getattr(_glass, f"_{name.lstrip('_')}_as_torch"): _calling(getattr(_glass, name))
    for name in SHARDING
    if hasattr(_glass, f"_{name.lstrip('_')}_as_torch")
}


def example_of(node: Node) -> Any:
    return node.meta.get("val")


def shape_of(tensor: Tensor | Node) -> Shape:
    sizes = (example_of(tensor) if isinstance(tensor, Node) else tensor).shape
    exprs = (size if isinstance(size, int) else size.node.expr for size in sizes)
    return tuple(expr if isinstance(expr, int) or not expr.is_number else int(expr) for expr in exprs)


def call_of(node: Node) -> Call | None:
    if node.target is operator.getitem:
        source, index = node.args
        is_part = isinstance(source, Node) and isinstance(index, int) and source.target in _SPLITS
        return _part_of(source, index) if is_part else None  # type: ignore[arg-type]
    if not isinstance(node.target, torch._ops.OpOverload):
        return None
    synonym = _SYNONYMS.get(node.target.overloadpacket)
    if synonym is not None and node.target._overloadname == "default":
        return synonym(*node.args, **node.kwargs)
    return Call(node.target, node.args, dict(node.kwargs))


def _part_of(split: Node, index: int) -> Call | None:
    given = Call(split.target, split.args, dict(split.kwargs)).arguments
    source, dim = given["self"], given.get("dim", 0)
    if split.target is aten.unbind.int:
        return Call(aten.select.int, (source, dim, index), {})
    sizes = [shape_of(part)[dim] for part in example_of(split)[: index + 1]]
    if not all(isinstance(size, int) for size in sizes):
        return None
    return Call(aten.slice.Tensor, (source, dim, sum(sizes[:-1]), sum(sizes)), {})


def viewed_by(node: Node) -> Node | None:
    """What a view is of. A view that regions cannot follow counts as an operation like any other."""
    call = call_of(node)
    return call.args[0] if call is not None and call.name in _VIEWS else None


def is_view(node: Node) -> bool:
    if node.target in _SPLITS:
        return all(map(viewed_by, node.users))
    return viewed_by(node) is not None


def is_write(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def root_of(value: Node) -> Node:
    while source := viewed_by(value):
        value = source
    return value


def views_of(value: Node) -> Iterator[Node]:
    """Each comes after what it is a view of."""
    for user in value.users:
        if is_view(user):
            yield user
            yield from views_of(user)


def readers_of(value: Node) -> list[Node]:
    """The operations that read a value, or any view of it."""
    return [user for each in (value, *views_of(value)) for user in each.users if not is_view(user)]


def results_of(node: Node) -> list[tuple[Node, int]]:
    """The nodes that hold an operation's results, each with the number of its result."""
    if isinstance(example_of(node), Tensor):
        return [(node, 0)]
    return [(user, user.args[1]) for user in node.users]  # type: ignore[misc]


def producer_of(value: Node) -> tuple[Node, int]:
    return value.args if value.target is operator.getitem else (value, 0)  # type: ignore[return-value]


def examples_of(node: Node) -> list[Any]:
    example = example_of(node)
    return list(example) if isinstance(example, list | tuple) else [example]
