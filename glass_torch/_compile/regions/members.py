"""Whether an operation may be in a region, once the batch has a place in each of its tensors."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch._inductor import config
from torch.fx import Node

from glass_torch._compile.regions.nodes import (
    Call,
    aten,
    call_of,
    example_of,
    examples_of,
    producer_of,
    readers_of,
    results_of,
    root_of,
)
from glass_torch._compile.regions.places import Place, Signature
from glass_torch._compile.regions.reads import MOST_ELEMENTS, Read, Reader, reads_of
from glass_torch._fusion.rules import has_rule
from glass_torch._fusion.tracer import hinted
from glass_torch._reroute import DTYPES

MOST_EXTENT = 32
# Inductor spreads a larger item over many warps, where a fused kernel gives it one at most.
_MOST_ITEM_ELEMENTS = 2048
_MOST_RANK = 8
# A product with no more work than this may have a larger extent, as when many small matrices are stacked.
_MOST_LONG_PRODUCT_WORK = 2048

_PRODUCTS = {"glass.matmul", "glass._product", "glass.gemv", "glass.ger", "glass._ger_gradients"}
_MOVES = {"glass.transpose", "glass._scale"}
# Their rules write a node for each element along the dimension.
_UNROLLED = {"cumsum", "cumprod", "prod"}
_LEAVE_A_PARTIAL_FACTOR = (aten.linalg_cholesky_ex.default, torch.ops.glass._cholesky_ex_as_torch.default)


class Member(NamedTuple):
    node: Node
    # Those of its operands, and then those of its results. A shared result is a sum over the batch.
    places: tuple[Place, ...]
    is_matrix_work: bool

    @property
    def call(self) -> Call:
        call = call_of(self.node)
        assert call is not None
        return call

    @property
    def reads(self) -> list[Read]:
        return reads_of(self.call, self.places)

    @property
    def results(self) -> list[Read]:
        places = self.places[len(self.call.operands) :]
        return [Read(value, places[index]) for value, index in results_of(self.node)]

    @property
    def precisions(self) -> set[bool]:
        """Whether each floating tensor is float64. A program computes in one type."""
        tensors = [*map(example_of, self.call.operands), *examples_of(self.node)]
        return {tensor.dtype == torch.float64 for tensor in tensors if tensor.is_floating_point()}

    @property
    def work(self) -> int:
        """About how many multiply-adds an item needs."""
        sizes = [place.item_size for place in self.places]
        if not self.is_matrix_work:
            return max(sizes)
        if self.call.name in ("glass.matmul", "glass._product"):
            return sizes[-1] * (self.places[0].item_shape or ())[-1]
        if self.call.name in ("glass.gemv", "glass.trmv", "glass.trsv", "glass.ger", "glass._ger_gradients"):
            return max(sizes)
        matrix = self.places[1 if "cholesky_solve" in self.call.name else 0]
        largest = max(*sizes[len(self.call.operands) :], 0 if matrix.is_shared else matrix.item_size)
        return largest * (matrix.item_shape or ())[-1]

    @property
    def shared_work(self) -> int:
        """All of the work, if a shared matrix has an element for each multiply-add."""
        largest = max((place.item_size for place in self.places if place.is_shared), default=0)
        return self.work if self.is_matrix_work and largest >= self.work else 0


def is_matrix_work(node: Node) -> bool:
    call = call_of(node)
    return call is not None and call.operator.namespace == "glass" and call.name not in _MOVES


def admit(reader: Reader, node: Node, tensor: int, place: Place) -> Member | None:
    signature, places = reader.signature(node), reader.places(node, tensor, place)
    if signature is None or places is None:
        return None
    member = Member(node, places, is_matrix_work(node))
    is_allowed = (
        has_rule(member.call.name)
        and _is_small(member, signature)
        and _has_our_types(reader, member)
        and not _has_layout_read(node)
        and not _reports_failures(member)
        and not _must_see_rounding(member)
    )
    return member if is_allowed else None


def _is_small(member: Member, signature: Signature) -> bool:
    call, shapes = member.call, [place.item_shape or () for place in member.places]
    for place, shape in zip(member.places, shapes, strict=True):
        if math.prod(shape) > (MOST_ELEMENTS if place.is_shared else _MOST_ITEM_ELEMENTS):
            return False
    if call.name.startswith("glass.lu_factor") and shapes[0][-1] != shapes[0][-2]:
        return False
    extents = [
        size
        for shape, labels in zip(shapes, signature.labels or (), strict=False)
        for size, label in zip(reversed(shape), reversed(labels), strict=False)
        if isinstance(label, str) and (member.is_matrix_work or call.name in _UNROLLED)
    ]
    is_light_product = call.name in _PRODUCTS and member.work <= _MOST_LONG_PRODUCT_WORK
    return max(map(len, shapes)) <= _MOST_RANK and (
        max(extents, default=0) <= MOST_EXTENT or is_light_product
    )


def _has_our_types(reader: Reader, member: Member) -> bool:
    """The only integers are constants, and the pivots and ``info`` of a factorisation."""
    results = examples_of(member.node)
    dtypes = {*DTYPES, torch.bool} - (set(DTYPES[2:]) if config.emulate_precision_casts else set())
    if member.call.name in ("sum", "prod") and results[0].dtype == torch.bool:
        return False
    if member.is_matrix_work:
        dtypes = dtypes - {torch.bool} | ({torch.int32} if results[0].is_floating_point() else set())

    def is_readable(read: Read) -> bool:
        example = example_of(read.value)
        if reader.is_constant(read):
            return not example.is_complex()
        is_pivots = example.dtype == torch.int32 and is_matrix_work(producer_of(root_of(read.value))[0])
        is_typed = example.dtype in dtypes and (example.dtype != torch.int32 or is_pivots)
        return is_typed and example.device == results[0].device

    return (
        all(result.dtype in dtypes for result in results)
        and len(member.precisions) <= 1
        and all(map(is_readable, member.reads))
    )


def _reports_failures(member: Member) -> bool:
    """A fused kernel raises nothing, and leaves NaN in place of a factor that failed."""
    node = member.node
    if member.call.arguments.get("check_errors") or torch.Tag.cudagraph_unsafe in node.target.tags:  # type: ignore[union-attr]
        return True
    if node.target not in _LEAVE_A_PARTIAL_FACTOR or not examples_of(node)[0].is_cpu:
        return False
    readers = [reader for value, index in results_of(node) if index == 1 for reader in readers_of(value)]
    return any(aten._linalg_check_errors.default not in (each.target, *each.args) for each in readers)


def _must_see_rounding(member: Member) -> bool:
    """The derivative of an infinity norm with a wider ``dtype`` looks for it among 16-bit elements."""
    if member.call.name != "_to_copy" or example_of(member.call.operands[0]).dtype not in DTYPES[2:]:
        return False
    comparisons = [reader for reader in readers_of(member.node) if reader.target is aten.eq.Tensor]
    return any(example_of(side).dtype in DTYPES[2:] for each in comparisons for side in each.all_input_nodes)


def memory_order(tensor: Tensor) -> list[int]:
    """Its dimensions from the outermost in. Those of size 1 stay where they are."""
    sizes, strides = hinted(tensor.shape), hinted(tensor.stride())
    moved = iter(sorted((dim for dim, size in enumerate(sizes) if size > 1), key=lambda dim: -strides[dim]))
    return [next(moved) if size > 1 else dim for dim, size in enumerate(sizes)]


def _has_layout_read(node: Node) -> bool:
    """A kernel's result has the order of the value that it replaces, but not its gaps or its offset."""
    return any(
        "as_strided" in str(each.target) for value, _ in results_of(node) for each in readers_of(value)
    )
