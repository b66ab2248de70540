"""Cuts a region into pieces that each make a good kernel, and counts what each would cost."""

import collections
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from torch.fx import Node

from glass_torch._compile import policy
from glass_torch._compile.decompositions import is_lowered
from glass_torch._compile.regions.members import Member
from glass_torch._compile.regions.nodes import example_of, examples_of, producer_of, readers_of, root_of
from glass_torch._compile.regions.reads import Read, Reader, narrowest
from glass_torch._compile.regions.rewrite import outputs_of
from glass_torch._fusion.tracer import hinted

# This keeps a kernel's compiling to a few seconds.
_MOST_OPERATIONS = 240
# A piece's backward pass repeats it and then does twice as much. That too should make one good kernel.
_BACKWARD_GROWTH = 3
_ASSEMBLES = {"cat", "select_scatter", "slice_scatter"}


def in_order(members: Iterable[Member]) -> list[Member]:
    """Puts each operation beside the matrix work that it serves, so that an unrolled loop's steps recur.

    ``members`` are in the graph's order.
    """
    by_node = {member.node: member for member in members}
    sources = {
        node: [producer_of(root_of(operand))[0] for operand in member.call.operands]
        for node, member in by_node.items()
    }
    users = collections.defaultdict(list)
    for node, producers in sources.items():
        for producer in producers:
            users[producer].append(node)
    steps: dict[Node, float] = {node: at for at, node in enumerate(by_node) if by_node[node].is_matrix_work}

    def put_before_users() -> None:
        for node in reversed(by_node):
            if node not in steps and (later := [steps[user] for user in users[node] if user in steps]):
                steps[node] = min(later)

    put_before_users()
    for node, member in by_node.items():
        if node not in steps and (earlier := [steps[each] for each in sources[node] if each in steps]):
            # Stacking the steps' results would make every piece different.
            steps[node] = math.inf if member.call.name in _ASSEMBLES else max(earlier)
    put_before_users()
    return sorted(by_node.values(), key=lambda member: steps.get(member.node, math.inf))


class _Value(NamedTuple):
    bytes: int
    shared_bytes: int
    # The position of the last member that reads it.
    last_read: int
    leaves_region: bool
    is_read_in_backward: bool


class Cutter:
    def __init__(
        self, reader: Reader, members: Sequence[Member], is_recomputed: Callable[[Node], bool]
    ) -> None:
        """``is_recomputed`` says whether a reader outside the region would compute a value again."""
        self._members = members
        positions = {member.node: at for at, member in enumerate(members)}
        example = examples_of(members[0].node)[0]
        self._device = example.device.type
        self._batch = next(place.batch for place in members[0].places if not place.is_shared)
        self._results = [[result.value for result in member.results] for member in members]
        self._values: dict[Node, _Value] = {}
        written = {output.value for output in outputs_of(members, is_recomputed)}
        for at, member in enumerate(members):
            for result in member.results:
                readers = readers_of(result.value)
                outside = [each for each in readers if each not in positions]
                self._values[result.value] = _Value(
                    result.item_bytes,
                    result.shared_bytes,
                    max([at, *(positions[each] for each in readers if each in positions)]),
                    result.value in written,
                    any(map(is_recomputed, outside)),
                )
        self._reads: list[list[Node]] = []
        inputs: dict[Node, _Value] = {}
        for at, member in enumerate(members):
            self._reads.append([])
            for read in (read for read in member.reads if not reader.is_constant(read)):
                value = root_of(read.value)
                if value not in self._values:
                    source = narrowest(reader.chain(read))
                    value = source.value
                    moved = source.item_bytes * (3 if _is_copied(source) else 1)
                    inputs[value] = _Value(moved, source.shared_bytes, at, True, False)
                self._reads[-1].append(value)
        self._values |= inputs
        self._growth = (
            _BACKWARD_GROWTH if any(each.is_read_in_backward for each in self._values.values()) else 1
        )

    def pieces(self) -> Iterator[tuple[Sequence[Member], policy.Region]]:
        """A cut depends only on what follows the last one, so equal steps give equal pieces."""
        cuts: list[tuple[int, policy.Fused]] = []
        # For each of those from which the rest would fit in one piece, that piece.
        rests: dict[int, policy.Fused] = {}
        first = 0
        while first < len(self._members):
            options = list(self._fused_from(first))
            if first + len(options) == len(self._members):
                rests[len(cuts)] = options[-1]
            best = min(reversed(options), key=lambda option: policy.cost_of_piece(option) / option.traffic)
            cuts.append((first, best))
            first += best.operations
        # A greedy cut does not see the cost of what it leaves over.
        for index, rest in reversed(rests.items()):
            if policy.cost_of_piece(rest) <= sum(policy.cost_of_piece(piece) for _, piece in cuts[index:]):
                cuts[index:] = [(cuts[index][0], rest)]
        for first, piece in cuts:
            end = first + piece.operations
            yield self._members[first:end], policy.Region(self._batch, piece, self._unfused(first, end))

    def _fused_from(self, first: int) -> Iterator[policy.Fused]:
        """For each piece that starts here, from the shortest."""
        seen: set[Node] = set()
        made: set[Node] = set()
        boundary = traffic = work = shared_work = live = most_live = loaded = largest_written = shared = 0
        for at in range(first, min(first + _MOST_OPERATIONS // self._growth, len(self._members))):
            made.update(self._results[at])
            touched = {value: self._values[value] for value in self._reads[at] + self._results[at]}
            new = sum(each.bytes for value, each in touched.items() if value not in seen)
            results = [self._values[value] for value in self._results[at]]
            loaded += new - sum(each.bytes for each in results)
            largest_written = max([largest_written, *(each.bytes for each in results if each.leaves_region)])
            shared += sum(each.shared_bytes for value, each in touched.items() if value not in seen)
            seen.update(touched)
            boundary, live = boundary + new, live + new
            most_live = max(most_live, live)
            for value, each in touched.items():
                if each.last_read == at:
                    boundary -= each.bytes if value in made and not each.leaves_region else 0
                    # The backward kernel will hold all of those at once.
                    live -= 0 if value in made and each.is_read_in_backward else each.bytes
            traffic += max(sum(each.bytes for each in touched.values()), 1)
            work += self._members[at].work
            shared_work += self._members[at].shared_work
            # The inputs are loaded together, and the results are stored one by one.
            staged = max(loaded, largest_written)
            fits = policy.fits_in_registers(most_live, work * self._growth, staged, shared)
            yield policy.Fused(self._device, at + 1 - first, boundary, work, shared_work, fits, traffic)

    def _unfused(self, first: int, end: int) -> policy.Unfused:
        """Each matrix operation is a kernel. Inductor joins pointwise work to those that are lowered."""
        span = range(first, end)
        made = {value: at for at in span for value in self._results[at]}
        matrix = [at for at in span if self._members[at].is_matrix_work]
        opaque = {at for at in matrix if not is_lowered(self._members[at].node)}
        stored = {value for at in opaque for value in self._reads[at] + self._results[at]}
        stored |= {value for at in matrix[:-1] for value in self._results[at]}
        stored |= {
            value
            for value in made
            if self._values[value].leaves_region or self._values[value].last_read >= end
        }
        read_inline = {value for at in span if at not in opaque for value in self._reads[at]}
        moved = [
            *(value for value in stored if value in made),
            *(value for at in opaque for value in self._reads[at]),
            *(value for value in read_inline if value in stored or value not in made),
        ]
        # Pointwise results with no matrix operation between them share a kernel.
        groups = {
            sum(other < made[value] for other in matrix)
            for value in stored & made.keys()
            if made[value] not in matrix
        }
        # The last lowered operation joins the pointwise work that follows it.
        joined = bool(matrix) and matrix[-1] not in opaque and len(matrix) in groups
        bytes_moved = sum(self._values[value].bytes for value in moved)
        return policy.Unfused(
            len(opaque), len(matrix) - len(opaque), len(matrix) + len(groups) - joined, bytes_moved
        )


def _is_copied(read: Read) -> bool:
    """A kernel steps through the batch with one stride."""
    dims = sorted(read.place.shares or ())
    if read.is_expanded:
        return True
    sizes, strides = hinted(example_of(read.value).shape), hinted(example_of(read.value).stride())
    return any(strides[a] != strides[b] * sizes[b] for a, b in itertools.pairwise(dims))
