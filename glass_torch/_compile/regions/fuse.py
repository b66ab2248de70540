"""The pass that Inductor runs on the joint graph of a forward and a backward pass."""

import collections
import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.pattern_matcher import stable_topological_sort
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from glass_torch import _library
from glass_torch._compile import decompositions, policy
from glass_torch._compile.regions import rewrite
from glass_torch._compile.regions.members import Member, is_matrix_work
from glass_torch._compile.regions.nodes import aten, example_of, examples_of
from glass_torch._compile.regions.pieces import Cutter, in_order
from glass_torch._compile.regions.program import Program
from glass_torch._compile.regions.reads import Reader
from glass_torch._compile.regions.search import Pass, Region, seeds
from glass_torch._reroute import DTYPES, log

_Piece = tuple[Sequence[Member], policy.Region]


class FuseRegions(CustomGraphPass):
    # decompositions.py then leaves small products whole, and this pass lowers those that it does not fuse.
    lowers_products = True

    def __init__(self, earlier: Any) -> None:
        """``earlier`` is what the user had in this pass's slot: nothing, a pass, or a list of them."""
        self._earlier = list(earlier) if isinstance(earlier, list | tuple) else [earlier] if earlier else []

    def uuid(self) -> Any:
        """The caches' keys already cover our code. None keeps a graph out of them."""
        others = tuple(each.uuid() if isinstance(each, CustomGraphPass) else None for each in self._earlier)
        return ("glass_torch", *others) if all(others) else None

    def __call__(self, graph: Graph) -> None:
        for each in self._earlier:
            each(graph)
        if not any(map(_may_seed, graph.nodes)) and not decompositions.deferred_in(graph):
            return
        mode = detect_fake_mode([example for node in graph.nodes for example in examples_of(node)])
        assert mode is not None
        with mode:
            _fill_zero_tensors(graph)
            _Fuser(graph).run()
            decompositions.lower_deferred(graph)


def _fill_zero_tensors(graph: Graph) -> None:
    """Forward-mode AD multiplies by zeros that have no memory, which a generated kernel cannot read."""
    for node in graph.nodes:
        if node.target is aten._efficientzerotensor.default:
            node.target, node.args = aten.full.default, (*node.args, 0)
        is_zero = any(isinstance(each, torch.Tensor) and each._is_zerotensor() for each in examples_of(node))
        if is_zero and node.op == "call_function":
            node.meta["val"] = node.target(
                *map_arg(node.args, example_of), **map_arg(node.kwargs, example_of)
            )


def _may_seed(node: Node) -> bool:
    example = examples_of(node)[0]
    if not isinstance(example, torch.Tensor) or not is_matrix_work(node):
        return False
    return example.is_cpu or (example.is_cuda and _library.build_info().cuda_version is not None)


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._position: dict[Node, int] = {}
        self._has_warned = False

    def run(self) -> None:
        backward = _backward_of(self._graph)
        repeating = backward - _needing_exact_values(self._graph, backward)
        self._fuse_pass([node for node in self._graph.nodes if node not in backward], repeating.__contains__)
        backward = _backward_of(self._graph)
        self._fuse_pass([node for node in self._graph.nodes if node in backward], lambda _: False)
        self._graph.eliminate_dead_code()

    def _fuse_pass(self, nodes: Sequence[Node], is_later: Callable[[Node], bool]) -> None:
        """``is_later`` picks out the nodes of a coming backward pass that may compute a value again."""
        self._position = {node: position for position, node in enumerate(self._graph.nodes)}
        reader = Reader(self._graph.nodes)
        within = Pass(reader, nodes)
        tried: set[Node] = set()
        for node in sorted(filter(_may_seed, nodes), key=_traced_elements, reverse=True):
            if node in tried or node not in within.group:
                continue
            plans = [self._plan(within, seed, is_later) for seed in seeds(reader, node)]
            if not plans:
                log.debug("%s: not fused: it is not small work on each item of a batch", node.target)
                continue
            region, pieces = max(
                plans, key=lambda plan: sum(max(policy.gain(each), 0) for _, each in plan[1])
            )
            tried.update(region.members)
            fused = [self._fuse(reader, *piece, is_later) for piece in pieces]
            if any(fused):
                within.take(region)
        stable_topological_sort(self._graph)

    def _plan(
        self, within: Pass, seed: Member, is_later: Callable[[Node], bool]
    ) -> tuple[Region, list[_Piece]]:
        region = Region(within, seed)
        members = in_order(sorted(region.members.values(), key=lambda member: within.position[member.node]))
        return region, list(Cutter(within.reader, members, is_later).pieces())

    def _fuse(
        self,
        reader: Reader,
        members: Sequence[Member],
        costs: policy.Region,
        is_later: Callable[[Node], bool],
    ) -> bool:
        names = collections.Counter(
            each.call.name.removeprefix("glass.") for each in members if each.is_matrix_work
        )
        if not names:
            return False
        is_better, reason = policy.should_fuse(costs)
        listed = ", ".join(f"{count} {name}" for name, count in names.items())
        level, verdict = (logging.INFO, "fused") if is_better else (logging.DEBUG, "not fused")
        log.log(
            level,
            "%s among %d operations on %s items: %s: %s",
            listed,
            len(members),
            costs.batch,
            verdict,
            reason,
        )
        if not is_better:
            return False
        try:
            program = Program(reader, members, rewrite.outputs_of(members, is_later))
        except Exception as error:
            if not self._has_warned:
                warnings.warn(
                    f"glass_torch is leaving a part of a graph unfused, because {error!r}", stacklevel=1
                )
            self._has_warned = True
            return False
        if program.text is None:
            return False
        rewrite.replace(members, program, self._position)
        return True


def _backward_of(graph: Graph) -> set[Node]:
    """The tags alone miss the nodes of an autograd.Function's backward method."""
    backward: set[Node] = set()
    for node in graph.nodes:
        is_tangent = node.op == "placeholder" and "tangents" in str(node.target)
        is_tagged = "backward" in node.meta.get("partitioner_tag", "")
        if node.op != "output" and (is_tangent or is_tagged or not backward.isdisjoint(node.all_input_nodes)):
            backward.add(node)
    return backward


def _needing_exact_values(graph: Graph, backward: set[Node]) -> set[Node]:
    """A value that is computed again may be rounded differently, so these must read the stored one.

    The derivative of ``amax`` looks for the elements that equal its result, and is NaN if there are none.
    That of ``logsumexp`` is ``exp(x - result)``, which magnifies the rounding to 16 bits.
    """
    has_16_bits = any(getattr(example_of(node), "dtype", None) in DTYPES[2:] for node in graph.nodes)
    found: set[Node] = set()
    for node in filter(backward.__contains__, reversed(graph.nodes)):
        is_exponent = node.target is aten.sub.Tensor and any(
            user.target is aten.exp.default for user in node.users
        )
        if node.target is aten.eq.Tensor or (has_16_bits and is_exponent) or not found.isdisjoint(node.users):
            found.add(node)
    return found


def _traced_elements(node: Node) -> int:
    size = max(
        example_of(operand).numel()
        for operand in node.all_input_nodes
        if isinstance(example_of(operand), torch.Tensor)
    )
    return size if isinstance(size, int) else size.node.hint or 0
