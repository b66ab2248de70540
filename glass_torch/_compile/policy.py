"""Decides among fusing a region, calling our operators, and lowering a product to Inductor's own code.

A region is fused if that saves bytes and launches over the best of the other two. The limits for lowering
are where Inductor's code beats our kernels, as ``python -m benchmarks.rewrites fusion`` measures it. Sizes
are compared without adding guards, so a dynamic one counts as large.
"""

import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._inductor.cpu_vec_isa import pick_vec_isa
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.fx.experimental.symbolic_shapes import statically_known_true

# Inductor unrolls a sum of fewer than 8 terms. A longer one in a matrix product is several times slower.
_CUDA_MATMUL_TERMS = 7
_CUDA_MATMUL_EXTENT = 64
_CUDA_GEMV_TERMS = 64
# Beyond this, a matrix that many vectors share is better kept on chip, as cuBLAS and our kernels do.
_CUDA_SHARED_EXTENT = 16

_GER_GRADIENTS_ROWS = 15

_CPU_GEMV_EXTENT = 32
_CPU_MATMUL_EXTENT = 8

_LARGE_BATCH = 2**18
# Less than this is within the error of the estimates.
_LEAST_GAIN = 0.1


class _Prices(NamedTuple):
    """Each is the number of bytes that the memory moves in the same time."""

    launch: float
    # For a byte that a fused kernel moves. On the CPU it first copies each item.
    fused_byte: float
    # For one multiply-add: in our operators, in a kernel whose item fits in registers, and in any other.
    operator: float
    in_registers: float
    beyond_registers: float
    # The same for a vector times a shared matrix, where it reads an element that no other one reuses.
    shared_beyond_registers: float
    # With fewer items than this, a fused kernel takes no less time.
    least_batch: int


# The GPU's follow from an H100's bandwidth and from the fused examples' times: their arithmetic costs 0.1 to
# 0.2 in a thread, 0.3 to 0.5 in a tile, and there 2 to 4 with a shared matrix. The CPU's were fitted to the
# examples and to chains of products and solves, on one core.
_PRICES = {
    "cuda": _Prices(
        launch=16e6,
        fused_byte=1,
        operator=0,
        in_registers=0.1,
        beyond_registers=0.4,
        shared_beyond_registers=3,
        least_batch=8192,
    ),
    "cpu": _Prices(
        launch=5e4,
        fused_byte=2,
        operator=1,
        in_registers=1.5,
        beyond_registers=4,
        shared_beyond_registers=4,
        least_batch=1,
    ),
}
# About where csrc/fusion/select.cpp gives up a thread for each item. It also weighs long functions, like sin.
_MOST_REGISTER_BYTES, _MOST_UNROLLED_WORK, _MOST_STAGED_BYTES = 2560, 12000, 36 << 10
_WARP_SIZE = 32


class Fused(NamedTuple):
    """Some operations as one kernel. Bytes and work are for one item."""

    device: str
    operations: int
    bytes_moved: int
    work: int
    # The part of that work which is on a shared matrix, one element at a time.
    shared_work: int
    is_in_registers: bool
    # What the operations would move if each ran alone.
    traffic: int


class Unfused(NamedTuple):
    """The same, as our operators and Inductor's kernels."""

    operators: int
    lowered: int
    launches: int
    bytes_moved: int


class Region(NamedTuple):
    # An int, or an expression if it is dynamic.
    batch: Any
    fused: Fused
    unfused: Unfused


def fits_in_registers(live_bytes: int, work: int, staged_bytes: int, shared_bytes: int) -> bool:
    """An item's ``staged_bytes`` pass through shared memory at once, beside what all the items share."""
    return (
        live_bytes <= _MOST_REGISTER_BYTES
        and work <= _MOST_UNROLLED_WORK
        and _WARP_SIZE * staged_bytes + shared_bytes <= _MOST_STAGED_BYTES
    )


def cost_of_piece(piece: Fused, batch: int = _LARGE_BATCH) -> float:
    prices = _PRICES[piece.device]
    if piece.is_in_registers:
        arithmetic = piece.work * prices.in_registers
    else:
        own_work = piece.work - piece.shared_work
        arithmetic = own_work * prices.beyond_registers + piece.shared_work * prices.shared_beyond_registers
    return (
        prices.launch
        + batch * piece.bytes_moved * prices.fused_byte
        + max(batch, prices.least_batch) * arithmetic
    )


def _costs(region: Region) -> tuple[float, float]:
    prices, unfused = _PRICES[region.fused.device], region.unfused
    batch = region.batch if isinstance(region.batch, int) else _LARGE_BATCH
    for_item = unfused.bytes_moved + region.fused.work * prices.operator
    return cost_of_piece(region.fused, batch), unfused.launches * prices.launch + batch * for_item


def gain(region: Region) -> float:
    fused, unfused = _costs(region)
    return unfused - fused


def should_fuse(region: Region) -> tuple[bool, str]:
    """The answer, and its reason."""
    (fused, unfused), other = _costs(region), region.unfused
    return fused <= (1 - _LEAST_GAIN) * unfused, (
        f"one kernel moves {region.fused.bytes_moved} bytes an item, against {other.bytes_moved} in "
        f"{other.launches} launches with {other.operators} operators and {other.lowered} lowered products, "
        f"at {fused / unfused:.2f} of the cost"
    )


def is_small(matrices: Tensor) -> bool:
    """Whether it makes no difference to lowering what computes them."""
    return _at_most(_CUDA_GEMV_TERMS, *matrices.shape[-2:])


def lowers(A: Tensor, B: Tensor) -> bool:
    """Whether to lower the product of two batches of matrices."""
    if _at_most(0, A.numel()) or _at_most(0, B.numel()):
        return False
    if A.is_cuda:
        return _lowers_on_cuda(A, B)
    return A.is_cpu and _lowers_on_cpu(A, B)


def lowers_ger_gradients(G: Tensor, x: Tensor, y: Tensor) -> bool:
    """Whether to lower both gradients of an outer product. Larger ones keep their one-pass kernel."""
    return (
        _at_most(_GER_GRADIENTS_ROWS, G.shape[-2])
        and lowers(G, y.unsqueeze(-1))
        and lowers(G.mT, x.unsqueeze(-1))
    )


def lowers_copy(A: Tensor) -> bool:
    """Whether to lower a transpose."""
    return A.is_cuda and A.dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def _lowers_on_cuda(A: Tensor, B: Tensor) -> bool:
    m, k, n = *A.shape[-2:], B.shape[-1]
    if _at_most(1, k) or (_at_most(_CUDA_MATMUL_TERMS, k) and _at_most(_CUDA_MATMUL_EXTENT, m, n)):
        return True
    if not (_at_most(1, m) or _at_most(1, n)):
        return False
    matrices, vectors = (A, B) if _at_most(1, n) else (B, A)
    if _is_shared(matrices, vectors):
        # If both are shared this is really a matrix product, and its sum is too long to unroll.
        return _at_most(_CUDA_SHARED_EXTENT, m, k, n) and not _is_shared(vectors, matrices)
    return _at_most(_CUDA_GEMV_TERMS, k) or _is_pointwise_result(matrices)


def _lowers_on_cpu(A: Tensor, B: Tensor) -> bool:
    """Inductor vectorises within an item, which beats our kernels only when the extents fill its vectors."""
    extents = [extent for extent in (*A.shape[-2:], B.shape[-1]) if not _at_most(1, extent)]
    if len(extents) == 3:
        largest, dtypes = _CPU_MATMUL_EXTENT, [torch.float32, torch.float64]
    else:
        largest, dtypes = _CPU_GEMV_EXTENT, [torch.float32]
    if len(extents) < 2 or A.dtype not in dtypes or not _at_most(largest, *extents):
        return False
    if _is_shared(A, B) or _is_shared(B, A) or not (vectors := pick_vec_isa()):
        return False
    lanes = vectors.bit_width() // torch.finfo(A.dtype).bits
    return all(statically_known_true(extent % lanes == 0) for extent in extents)


def _at_most(limit: int, *sizes: int) -> bool:
    return all(statically_known_true(size <= limit) for size in sizes)


def _is_shared(matrices: Tensor, others: Tensor) -> bool:
    """Whether a matrix may serve several items, by broadcasting or because it is expanded."""
    if any(_at_most(0, stride) for stride in matrices.stride()[:-2]):
        return True
    pairs = zip(
        reversed(others.shape[:-2]), [*reversed(matrices.shape[:-2]), *[1] * others.dim()], strict=False
    )
    return any(_at_most(1, own) and not _at_most(1, other) for other, own in pairs)


def is_graph_input(tensor: Tensor) -> bool:
    """Whether the tensor may be an input of the graph, or a view of one, once Inductor drops clones."""
    node = _producer(tensor, also_through=torch.ops.aten.clone.default)
    return node is None or node.op != "call_function" or node.target is operator.getitem


def _is_pointwise_result(matrices: Tensor) -> bool:
    """Fused with whatever computes them, matrices of any size are neither written nor read again."""
    node = _producer(matrices)
    if node is None or not isinstance(node.target, torch._ops.OpOverload):
        return False
    return (
        torch.Tag.pointwise in node.target.tags or node.target is torch.ops.prims.convert_element_type.default
    )


def _producer(tensor: Tensor, also_through: object = None) -> Node | None:
    """The node that makes the tensor's memory, in the graph that is being traced."""
    mode = get_proxy_mode()
    node = mode and get_proxy_slot(tensor, mode.tracer, None, lambda slot: slot.proxy.node)
    while isinstance(node, Node) and (getattr(node.target, "is_view", False) or node.target is also_through):
        node = node.all_input_nodes[0]
    return node if isinstance(node, Node) else None
