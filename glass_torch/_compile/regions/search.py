"""Grows a region from one matrix operation, through whatever works along the same batch."""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

import torch
from torch.fx import Node

from glass_torch._compile.regions.members import MOST_EXTENT, Member, admit
from glass_torch._compile.regions.nodes import (
    call_of,
    is_view,
    is_write,
    producer_of,
    results_of,
    root_of,
    shape_of,
)
from glass_torch._compile.regions.places import Place, Shape
from glass_torch._compile.regions.reads import Read, Reader

# What a node's replacement must say in its place, to the partitioner and to later passes.
TAGS = ("partitioner_tag", "recompute", "ac_graph_id", "custom")


class Pass:
    """The forward or the backward nodes of a graph, and which of them depend on which."""

    def __init__(self, reader: Reader, nodes: Sequence[Node]) -> None:
        self.reader = reader
        self.position = {node: position for position, node in enumerate(nodes)}
        # A region stays within one group. So it is never moved past a write or a random draw.
        self.group: dict[Node, Hashable] = {}
        # Sets of operations are bit masks.
        self._bit: dict[Node, int] = {}
        barriers = 0
        for node in nodes:
            barriers += _is_barrier(node)
            if not is_view(node) and node not in reader.constants and producer_of(node)[0] is node:
                self._bit[node] = len(self._bit)
                self.group[node] = barriers, repr([node.meta.get(tag) for tag in TAGS])
        self.before = self._reach((node, node.all_input_nodes) for node in nodes)
        self.after = self._reach((node, node.users) for node in reversed(nodes))

    def mask(self, node: Node) -> int:
        return 1 << self._bit[node] if node in self._bit else 0

    def _reach(self, steps: Iterable[tuple[Node, Iterable[Node]]]) -> dict[Node, int]:
        reached: dict[Node, int] = {}
        for node, neighbours in steps:
            reached[node] = 0
            for neighbour in neighbours:
                reached[node] |= reached.get(neighbour, 0) | self.mask(neighbour)
        return reached

    def take(self, region: "Region") -> None:
        """As one kernel, each of a region's results depends on all of its operands."""
        for node in self._bit:
            if self.before[node] & region.mask:
                self.before[node] |= region.before | region.mask
            if self.after[node] & region.mask:
                self.after[node] |= region.after | region.mask
        for node in region.members:
            del self.group[node]


def _is_barrier(node: Node) -> bool:
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return node.target is not torch.ops.higher_order.with_effects
    return is_write(node) or torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


class Region:
    def __init__(self, within: Pass, seed: Member, takes_all: bool = False) -> None:
        """With ``takes_all``, any work on one of the region's operands may join it."""
        self._takes_all = takes_all
        self._pass, self._reader, self._group = within, within.reader, within.group[seed.node]
        self.members: dict[Node, Member] = {}
        self.mask = self.before = self.after = 0
        self._precisions: set[bool] = set()
        # The places at which members make and read each value. None stands for any that mixes the items.
        self._made: dict[Node, Place] = {}
        self._read: dict[Node, set[Place | None]] = defaultdict(set)
        self._followed: set[Read] = set()
        self._candidates: list[tuple[int, int, Member]] = []
        self._tiebreak = itertools.count()
        self._grow(seed)

    def _grow(self, seed: Member) -> None:
        """An operation that would close a cycle waits, because the rest of that cycle may yet join."""
        waiting, size = [seed], -1
        while size < len(self.members):
            size, retried, waiting = len(self.members), waiting, []
            for member in retried:
                self._offer(member, is_producer=False)
            while self._candidates:
                member = heapq.heappop(self._candidates)[-1]
                if member.node in self.members or not self._agrees(member):
                    continue
                if self._closes_cycle(member.node):
                    waiting.append(member)
                else:
                    self._add(member)

    def _offer(self, member: Member, is_producer: bool) -> None:
        # The nearest come first: producers from the last, and then consumers from the first.
        position = self._pass.position[member.node]
        heapq.heappush(
            self._candidates, (-position if is_producer else position, next(self._tiebreak), member)
        )

    def _admitted(self, node: Node, tensor: int, place: Place) -> Member | None:
        is_free = node not in self.members and self._pass.group.get(node) == self._group
        return admit(self._reader, node, tensor, place) if is_free else None

    def _roots(self, member: Member) -> Iterator[tuple[Node, Place | None]]:
        for read in member.reads:
            top = self._reader.chain(read)[-1]
            root = root_of(top.value)
            yield root, top.place if top.value is root and not top.place.is_shared else None

    def _agrees(self, member: Member) -> bool:
        return (
            len(self._precisions | member.precisions) <= 1
            and all(self._made.get(root, place) == place for root, place in self._roots(member))
            and all(self._read[value] <= {place} for value, place in member.results)
        )

    def _closes_cycle(self, node: Node) -> bool:
        between = (self.before | self._pass.before[node]) & (self.after | self._pass.after[node])
        return bool(between & ~(self.mask | self._pass.mask(node)))

    def _add(self, member: Member) -> None:
        node = member.node
        self.members[node] = member
        self.mask |= self._pass.mask(node)
        self.before |= self._pass.before[node]
        self.after |= self._pass.after[node]
        self._precisions |= member.precisions
        for root, place in self._roots(member):
            self._read[root].add(place)
            if place is None or root in self._made or root in self._reader.constants:
                continue
            producer, index = producer_of(root)
            call = call_of(producer)
            if call and (found := self._admitted(producer, len(call.operands) + index, place)):
                self._offer(found, is_producer=True)
            # Other matrix work on the same operand saves reading it again.
            self._follow(Read(root, place), only_matrix_work=not self._takes_all)
        for result in member.results:
            self._made[result.value] = result.place
            if not result.place.is_shared:
                self._followed.discard(result)
                self._follow(result, only_matrix_work=False)

    def _follow(self, read: Read, only_matrix_work: bool) -> None:
        if read in self._followed:
            return
        self._followed.add(read)
        for use in self._reader.uses(read):
            if (found := self._admitted(*use)) and (found.is_matrix_work or not only_matrix_work):
                self._offer(found, is_producer=False)


def seeds(reader: Reader, node: Node) -> list[Member]:
    """A matrix operation with each batch that it may have: a run of its dimensions, before any reshape."""
    call, signature = call_of(node), reader.signature(node)
    if call is None or signature is None or signature.labels is None:
        return []
    found: dict[tuple[Place, ...], Member] = {}
    values = [*enumerate(call.operands), *((signature.operands + at, each) for each, at in results_of(node))]
    for tensor, value in values:
        shape, labels = shape_of(value), signature.labels[tensor]
        for other in {shape: None, **dict.fromkeys(_reshapes(reader, value))}:
            for first, end in itertools.combinations(range(len(other) + 1), 2):
                place = Place(shape, math.prod(other[first:end]), math.prod(other[end:]))
                if place.is_shared or not isinstance(place.inner, int) or not place.shares:
                    continue
                # A short row or column is a part of an item, though the operation would allow it as a batch.
                is_short = isinstance(place.batch, int) and place.batch <= MOST_EXTENT
                if is_short and isinstance(labels[max(place.shares) - len(shape)], str):
                    continue
                if member := admit(reader, node, tensor, place):
                    found.setdefault(member.places, member)
    return list(found.values())


def _reshapes(reader: Reader, value: Node) -> Iterator[Shape]:
    """The shapes on both sides of each reshape that makes or reads the value."""
    for node in value, *value.users:
        if (signature := reader.signature(node)) and signature.labels is None:
            yield from signature.shapes
