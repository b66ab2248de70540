"""Gives a scan of batched tensors a loop in one kernel, if its whole step works item by item.

This comes before autograd, so the backward pass is the program's own.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._inductor.decomposition import decompositions
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from glass_torch._compile.regions.members import Member, admit, is_matrix_work, memory_order
from glass_torch._compile.regions.nodes import aten, example_of, examples_of, root_of, shape_of, viewed_by
from glass_torch._compile.regions.places import Place
from glass_torch._compile.regions.program import Items
from glass_torch._compile.regions.reads import Read, Reader
from glass_torch._compile.regions.search import Pass, Region, seeds
from glass_torch._fusion import graph_loop
from glass_torch._fusion.loops import close_loop, open_loop
from glass_torch._fusion.tracer import hinted, on_new_thread
from glass_torch._reroute import log

# These only make or move elements. Another decomposition could change a derivative at a kink.
_DECOMPOSED = [
    getattr(packet, overload)
    for packet in (
        *(
            aten.t,
            aten.transpose,
            aten.stack,
            aten.diag_embed,
            aten.roll,
            aten.index_select,
            aten.linalg_cross,
        ),
        *(aten.eye, aten.arange, aten.zeros, aten.ones, aten.zeros_like, aten.ones_like, aten.full_like),
        *(aten.new_zeros, aten.new_ones, aten.new_full, aten.fill, aten.zero),
    )
    for overload in packet.overloads()
]
_CHECK = aten._linalg_check_errors.default
# PyTorch gives a gradient to the triangle that these do not read, and a program does not.
_OTHER_GRADIENTS = (aten.cholesky_solve.default, torch.ops.glass._cholesky_solve_as_torch.default)


class _Declined(Exception):
    pass


class _Watcher(TorchDispatchMode):
    """Keeps a step's checks of ``info`` for later, because newer PyTorch would trace them as effects."""

    def __init__(self) -> None:
        super().__init__()
        self.checks: list[tuple[Tensor, str]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch.is_grad_enabled():
            raise _Declined("a part of it is under no_grad, or in an autograd.Function")
        return self.checks.append(args[:2]) if func is _CHECK else func(*args, **(kwargs or {}))


class _FusedLoop(NamedTuple):
    program: str
    # For each of the program's inputs, its number among the arguments, the carries and the sequences.
    inputs: list[tuple[int, Place]]
    # Those of the carries, and then those of the ys. The last ys are each `info` that the step checks.
    outputs: list[Place]
    checks: list[str]
    # For each carry, the order of its dimensions in memory. A later view may depend on it.
    orders: list[list[int]]

    def __call__(self, args: Sequence[Any], firsts: list[Tensor], sequences: list[Tensor]) -> Any:
        tensors, operands, steps = [*args, *firsts, *sequences], [], sequences[0].shape[:1]
        for index, place in self.inputs:
            shape, axis = place.split()
            batched = shape if axis is None else (*shape[:axis], -1, *shape[axis:])
            is_sequence = index >= len(tensors) - len(sequences)
            operands.append(tensors[index].reshape((*(steps if is_sequence else ()), *batched)))
        results = [
            result[0] if place.is_shared else result
            for result, place in zip(torch.ops.glass.fused(operands, self.program), self.outputs, strict=True)
        ]
        lasts = [
            _in_order(result.reshape(first.shape), order)
            for result, first, order in zip(results, firsts, self.orders, strict=False)
        ]
        ys = [
            result.reshape(*steps, *(size if isinstance(size, int) else -1 for size in place.shape))
            for result, place in zip(results[len(firsts) :], self.outputs[len(firsts) :], strict=True)
        ]
        for name in self.checks:
            _CHECK(ys.pop(len(self.outputs) - len(firsts) - len(self.checks)), name, is_matrix=False)
        return lasts, ys


def _in_order(tensor: Tensor, order: list[int]) -> Tensor:
    return tensor.permute(order).contiguous().permute([order.index(dim) for dim in sorted(order)])


def fuse_if_loop(module: GraphModule) -> None:
    if graph_loop.loop_of_subgraph not in module.meta.values():
        return
    try:
        module.meta[graph_loop.FUSED] = _Step(module).fused()
    except Exception as error:
        log.warning("scan: unrolled, which is slow to compile if it is long: %s", error)
    else:
        log.info("scan: fused")


class _Step:
    def __init__(self, module: GraphModule) -> None:
        if module.graph.find_nodes(op="call_function", target=torch._C._autograd._get_data_attr):  # type: ignore[attr-defined]
            raise _Declined("its step reads a tensor's data attribute")
        # Tracing without autograd leaves no sign of this.
        if any(node.target in ("detach_", torch.detach_) for node in module.graph.nodes):
            raise _Declined("its step detaches a tensor in place")
        self._loop = graph_loop.GraphLoop(module)
        graph = self._trace(
            [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]
        ).graph
        self._placeholders = graph.find_nodes(op="placeholder")
        output = graph.output_node()
        self._results: list[Node] = tree_leaves(output.args)
        # A region treats an `info` that is only checked differently from one that is returned.
        returned = len(self._results) - len(self._checks)
        with graph.inserting_before(output):
            for info in self._results[returned:]:
                graph.call_function(_CHECK, (info, ""), {"is_matrix": False})
        output.args = (self._results[:returned],)
        self._reader = Reader(graph.nodes)
        self._pass = Pass(self._reader, list(graph.nodes))
        self._operations = [
            node
            for node in self._pass.group
            if node.op == "call_function"
            and node.target is not _CHECK
            and not isinstance(example_of(node), torch.SymInt)
        ]

    def _trace(self, examples: Sequence[Any]) -> GraphModule:
        def step(*inputs: Any) -> list[Tensor]:
            with _Watcher() as watcher:
                carries, ys = self._loop.step(inputs[:first], inputs[first:row], inputs[row:])
            self._checks = [name for _, name in watcher.checks]
            return [*carries, *ys, *(info for info, _ in watcher.checks)]

        mode = detect_fake_mode()
        assert mode is not None
        with mode, enable_python_dispatcher(), torch.inference_mode(False), torch.enable_grad():
            args = [_like(each) if isinstance(each, Tensor) else each for each in examples]
            firsts, sequences = self._loop.operands(args)
            first, row = self._first, self._row = len(args), len(args) + len(firsts)
            self._steps = hinted(sequences[0].shape)[0]
            inputs = [*args, *map(_like, firsts), *(_like(each[0]) for each in sequences)]
            step(*inputs)
            if any(isinstance(each, Tensor) and each._version for each in inputs):
                raise _Declined("its step writes into a tensor that it is given")
            table = {key: decompositions[key] for key in _DECOMPOSED if key in decompositions}
            return make_fx(dispatch_functionalize(step, FunctionalTensorMode()), table)(*inputs)

    def fused(self) -> _FusedLoop:
        """It tries the largest batch first."""
        node = next(filter(is_matrix_work, self._operations), None) or next(iter(self._operations), None)
        regions = [
            Region(self._pass, seed, takes_all=True) for seed in (seeds(self._reader, node) if node else [])
        ]
        reasons = ["its step has no batch of small items"]
        for region in sorted(regions, key=lambda region: (-len(region.members), _largest_item(region))):
            try:
                return self._fused_with(region.members)
            except _Declined as reason:
                reasons.append(str(reason))
        raise _Declined(reasons[:2][-1])

    def _fused_with(self, batched: dict[Node, Member]) -> _FusedLoop:
        members = [batched.get(node) or self._as_shared(node) for node in self._operations]
        places = {result.value: result.place for member in members for result in member.results}
        others: dict[Read, None] = {}
        for member in members:
            if member.node in batched and any(result.place.is_shared for result in member.results):
                raise _Declined(f"{member.node.target} sums over the batch")
            if member.node.target in _OTHER_GRADIENTS:
                raise _Declined(f"{member.node.target} has another gradient in a fused loop")
            for read in (read for read in member.reads if not self._reader.is_constant(read)):
                top = self._reader.chain(read)[-1]
                if top.is_expanded or top.value is not root_of(top.value):
                    raise _Declined(f"{member.node.target} reads across items")
                if top.value in self._placeholders[: self._first]:
                    others[top] = None
                elif (
                    top.value in self._reader.constants
                    or places.setdefault(top.value, top.place) != top.place
                ):
                    raise _Declined(f"{member.node.target} reads across items")
        results = [Read(value, self._place_of(value, places)) for value in self._results]
        carries = list(
            map(Read, self._placeholders[self._first : self._row], (each.place for each in results))
        )
        rows = [Read(row, places[row]) for row in self._placeholders[self._row :] if row in places]
        if not rows or any(places.get(value, place) != place for value, place in carries):
            raise _Declined("its step reads no x, or moves the carry's batch")
        if any(
            sum(not isinstance(size, int) for size in each.place.shape) > 1
            for each in results[len(carries) :]
        ):
            raise _Declined("a y has several dynamic sizes")
        return _FusedLoop(
            on_new_thread(self._program, members, list(others), carries, rows, results),
            [(self._placeholders.index(value), place) for value, place in [*others, *carries, *rows]],
            [result.place for result in results],
            self._checks,
            [memory_order(example_of(result.value)) for result in results[: len(carries)]],
        )

    def _as_shared(self, node: Node) -> Member:
        is_plain = self._reader.signature(node) is not None
        member = admit(self._reader, node, -1, Place(shape_of(examples_of(node)[-1]))) if is_plain else None
        if member is None:
            raise _Declined(f"{node.target} cannot be fused here")
        return member

    def _place_of(self, value: Node, places: dict[Node, Place]) -> Place:
        if source := viewed_by(value):
            found = self._reader.places(value, 0, self._place_of(source, places))
        else:
            found = (places[value],) if value in places else None
        if found is None:
            raise _Declined("its step returns what it has not computed item by item")
        return found[-1]

    def _program(
        self,
        members: list[Member],
        others: list[Read],
        carries: list[Read],
        rows: list[Read],
        results: list[Read],
    ) -> str:
        items = Items(self._reader)
        tracer = items.tracer

        def argument(read: Read, *steps: int) -> Tensor:
            shape, axis = read.place.split()
            return tracer.argument(
                (*steps, *shape), example_of(read.value).dtype, None if axis is None else axis + len(steps)
            )

        for read in others:
            items.define(read, argument(read))
        firsts, sequences = (
            [argument(read) for read in carries],
            [argument(read, self._steps) for read in rows],
        )
        with tracer.tracing():
            given = open_loop(firsts, sequences)
            with tracer.paused():
                for read, tensor in zip(carries + rows, given[0] + given[1], strict=True):
                    items.define(read, tensor)
                items.compute(members)
                ends = [items.reshaped(items[read], read.place.split()[0]) for read in results]
            lasts, stacks = close_loop(
                ends[: len(carries)], ends[len(carries) :], sequences[0], self._loop.reverse
            )
        for index, (read, tensor) in enumerate(zip(results, lasts + stacks, strict=True)):
            axis = read.place.split()[1]
            tracer.draft.output(
                tracer.read(tensor), tensor.dtype, 0 if axis is None else axis + (index >= len(lasts))
            )
        return tracer.draft.finish()


def _like(example: Tensor) -> Tensor:
    """Dynamo's examples belong to another fake mode than the backend's."""
    return torch.empty_strided(example.shape, example.stride(), dtype=example.dtype, device=example.device)


def _largest_item(region: Region) -> int:
    return max(place.item_size for member in region.members.values() for place in member.places)
