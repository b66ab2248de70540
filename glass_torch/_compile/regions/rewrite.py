"""Puts a call of ``torch.ops.glass.fused`` in the place of a piece."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node, Proxy
from torch.fx.node import map_arg
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from glass_torch._compile.regions.members import Member, memory_order
from glass_torch._compile.regions.nodes import aten, example_of, is_write, readers_of, root_of, views_of
from glass_torch._compile.regions.places import Shape
from glass_torch._compile.regions.program import Output, Program
from glass_torch._compile.regions.reads import Read
from glass_torch._compile.regions.search import TAGS

# These iterate, so saving their results costs less than finding them again.
_SLOW = {"glass.eigh", "glass.svd", "glass.polar"}


def outputs_of(members: Sequence[Member], is_backward: Callable[[Node], bool]) -> list[Read]:
    """The values that a piece's kernel must write. A backward pass computes the others again."""

    @functools.cache
    def lasts(value: Node) -> bool:
        """The caller may overwrite the graph's inputs and outputs, unless autograd saved them."""
        readers = readers_of(value)
        is_held = value.op == "placeholder" or any(reader.op == "output" for reader in readers)
        return not is_held or (any(map(is_backward, readers)) and not any(map(is_write, readers)))

    nodes = {member.node for member in members}
    outputs, needed = [], set()
    for member in reversed(members):
        roots = [root_of(operand) for operand in member.call.operands]
        can_repeat = member.call.name not in _SLOW and all(map(lasts, roots))
        for result in reversed(member.results):
            readers = [reader for reader in readers_of(result.value) if reader not in nodes]
            if not readers and result.value not in needed:
                continue
            # A sum over the batch would take a kernel of its own.
            if can_repeat and not result.place.is_shared and all(map(is_backward, readers)):
                needed.update(roots)
            else:
                outputs.append(result)
    return outputs[::-1]


class _Writer(GraphAppendingTracer):
    """Gives each new node its example value, and the tags of the nodes that it replaces."""

    def __init__(self, like: Node) -> None:
        super().__init__(like.graph)
        self._meta = {key: like.meta[key] for key in (*TAGS, "stack_trace") if key in like.meta}

    def create_node(self, kind: str, target: Any, args: Any, kwargs: Any, *_: Any, **__: Any) -> Node:
        example = target(*map_arg(args, example_of), **map_arg(kwargs, example_of))
        node = self.graph.create_node(kind, target, args, kwargs)
        node.meta = self._meta | {"val": example}
        return node

    def call(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        return self.create_node("call_function", target, args, kwargs)

    def sizes(self, shape: Shape) -> list[Any]:
        symbols = {
            example_of(node).node.expr: Proxy(node, self)
            for node in self.graph.find_nodes(op="placeholder")
            if isinstance(example_of(node), torch.SymInt)
        }
        return [
            size if isinstance(size, int) else sympy_interp(PythonReferenceAnalysis, symbols, size).node
            for size in shape
        ]

    def operand(self, read: Read) -> Node:
        value, (shape, batch_axis) = read.value, read.place.split()
        if read.is_expanded:
            value = self.call(aten.expand.default, value, self.sizes(read.place.shape))
        batched = shape if batch_axis is None else (*shape[:batch_axis], -1, *shape[batch_axis:])
        return self.call(aten.reshape.default, value, list(batched))

    def result(self, written: Node, output: Output) -> Node:
        """It has the strides of the value that it replaces."""
        value = self.call(aten.reshape.default, written, self.sizes(output.place.shape))
        order = memory_order(example_of(output.value))
        if order != output.order:
            value = self.call(aten.permute.default, value, order)
            value = self.call(aten.clone.default, value, memory_format=torch.contiguous_format)
        if order != sorted(order):
            value = self.call(aten.permute.default, value, [order.index(dim) for dim in sorted(order)])
        return value


def replace(members: Sequence[Member], program: Program, position: dict[Node, int]) -> None:
    """``position`` has the graph's order. The graph must be sorted again afterwards."""
    nodes = sorted((member.node for member in members), key=position.__getitem__)
    graph, writer = nodes[-1].graph, _Writer(nodes[-1])
    with graph.inserting_before(nodes[-1]):
        fused = writer.call(
            torch.ops.glass.fused.default, list(map(writer.operand, program.inputs)), program.text
        )
        results = [
            writer.result(writer.call(operator.getitem, fused, index), output)
            for index, output in enumerate(program.outputs)
        ]
    for output, result in zip(program.outputs, results, strict=True):
        output.value.replace_all_uses_with(result)
    inside: dict[Node, None] = {}
    for member in sorted(members, key=lambda member: position[member.node]):
        inside[member.node] = None
        for value, _ in member.results:
            inside |= dict.fromkeys([value, *views_of(value)])
    _repeat_for_readers(graph, inside, position)
    for node in reversed(inside):
        graph.erase_node(node)


def _repeat_for_readers(graph: Graph, inside: dict[Node, None], position: dict[Node, int]) -> None:
    """Whatever still reads these nodes is in the backward pass, and gets copies of them there."""
    readers = {user: None for node in inside for user in node.users if user not in inside}
    if not readers:
        return
    needed = {node for reader in readers for node in reader.all_input_nodes}
    for node in reversed(inside):
        needed.update(node.all_input_nodes if node in needed else ())
    first = min(readers, key=position.__getitem__)
    copies: dict[Node, Node] = {}
    with graph.inserting_before(first):
        for node in filter(needed.__contains__, inside):
            copy = copies[node] = graph.node_copy(node, lambda source: copies.get(source, source))
            copy.meta = {key: value for key, value in node.meta.items() if key not in TAGS}
            copy.meta |= {tag: first.meta[tag] for tag in TAGS if tag in first.meta}
            copy.meta["partitioner_tag"] = "is_backward"
    for reader in readers:
        reader.args, reader.kwargs = map_arg(
            (reader.args, reader.kwargs), lambda node: copies.get(node, node)
        )
