"""Follows what an operation reads back through views, to the value that holds the elements.

Views and constants belong to no region. Each region that needs one works it out again for an item.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from glass_torch._compile.regions.nodes import (
    Call,
    aten,
    call_of,
    example_of,
    is_view,
    shape_of,
    viewed_by,
)
from glass_torch._compile.regions.places import Place, Signature, fit
from glass_torch._compile.regions.signatures import signature_of

_FACTORIES = (torch.ops.prims.iota.default, aten.scalar_tensor.default, aten.lift_fresh_copy.default)
_MOST_CONSTANT_DEPTH = 32
# As csrc/fusion/passes.h allows.
MOST_ELEMENTS = 16384


class Read(NamedTuple):
    value: Node
    place: Place

    @property
    def is_expanded(self) -> bool:
        """Whether the value is broadcast along only a part of the batch."""
        return self.place.shape != shape_of(self.value)

    @property
    def item_bytes(self) -> int:
        return 0 if self.place.is_shared else self._bytes

    @property
    def shared_bytes(self) -> int:
        return self._bytes if self.place.is_shared else 0

    @property
    def _bytes(self) -> int:
        size: int = example_of(self.value).element_size()
        return self.place.item_size * size


def literal_of(node: Node) -> Tensor | None:
    """The tensor that the program wrote out, if this node is its copy."""
    if node.target is not aten.lift_fresh_copy.default or node.all_input_nodes[0].op != "get_attr":
        return None
    tensor = getattr(node.graph.owning_module, str(node.all_input_nodes[0].target), None)
    return tensor if type(tensor) is Tensor else None


def narrowest(chain: Sequence[Read]) -> Read:
    """Of the views in a chain that have the fewest elements, the nearest to the value itself."""
    return min(reversed(chain), key=lambda read: read.place.item_size)


class Reader:
    """It remembers only what rewriting the graph does not change."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._signatures: dict[Node, Signature | None] = {}
        self._is_constant: dict[Read, bool] = {}
        # For each node that depends on no input, the length of its longest chain of operations.
        self.constants: dict[Node, int] = {}
        for node in nodes:
            if (depth := self._depth(node)) <= _MOST_CONSTANT_DEPTH:
                self.constants[node] = int(depth)

    def _depth(self, node: Node) -> float:
        call = call_of(node)
        if call is None or call.operator.namespace == "glass":
            return torch.inf
        if call.operator in _FACTORIES:
            return 0 if not call.nodes or literal_of(node) is not None else torch.inf
        depth = 1 + max((self.constants.get(operand, torch.inf) for operand in call.operands), default=0)
        is_known = depth < torch.inf and isinstance(example_of(node), Tensor) and self.signature(node)
        return depth if is_known else torch.inf

    def signature(self, node: Node) -> Signature | None:
        if node not in self._signatures:
            self._signatures[node] = signature_of(node)
        return self._signatures[node]

    def places(self, node: Node, tensor: int, place: Place) -> tuple[Place, ...] | None:
        signature = self.signature(node)
        return signature and fit(signature, tensor, place)

    def sources(self, read: Read) -> list[Read] | None:
        """What a view or a constant reads, if it can be worked out for one item."""
        call = call_of(read.value)
        assert call is not None
        if call.operator in _FACTORIES:
            return [] if read.place.is_shared and not read.is_expanded else None
        places = self.places(read.value, -1, read.place)
        if places is None:
            return None
        reads = reads_of(call, places)
        is_refused = any(each.is_expanded or each.place.item_size > MOST_ELEMENTS for each in reads)
        return None if is_refused else reads

    def is_constant(self, read: Read) -> bool:
        if read.value in self.constants and read not in self._is_constant:
            sources = self.sources(read)
            self._is_constant[read] = sources is not None and all(map(self.is_constant, sources))
        return self._is_constant.get(read, False)

    def chain(self, read: Read) -> list[Read]:
        """The read, and then what each view is of, for as long as the items stay apart."""
        links = [read]
        while viewed_by(links[-1].value) and (sources := self.sources(links[-1])):
            links += sources
        return links

    def uses(self, read: Read) -> Iterator[tuple[Node, int, Place]]:
        """The operations that read a value through such views, each with an operand's number and place."""
        for user in read.value.users:
            # A split is a view of each of its parts.
            for each in user.users if is_view(user) and not viewed_by(user) else [user]:
                if not viewed_by(each):
                    operands = call.operands if (call := call_of(each)) else []
                    yield from ((each, at, read.place) for at, x in enumerate(operands) if x is read.value)
                elif places := self.places(each, 0, read.place):
                    yield from self.uses(Read(each, places[-1]))


def reads_of(call: Call, places: Iterable[Place]) -> list[Read]:
    return list(map(Read, call.operands, places))
