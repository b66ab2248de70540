"""The products that are addressed by index or by offset."""

import math
from functools import partial

import torch
from torch import Tensor

import glass_torch as glass
from benchmarks.operators.operands import OperandMaker
from benchmarks.operators.workload import (
    FETCH_BYTES,
    Implementation,
    Operands,
    Operator,
    Problem,
    Traffic,
    Workload,
)
from benchmarks.operators.workloads.products import summed_gemv, times_vector


def _matrix_count(p: Problem) -> int:
    return p.batch if len(p.dims) == 2 else p.dims[2]


def _a_index(p: Problem, make: OperandMaker) -> Tensor:
    return make.permutation(p.batch) if len(p.dims) == 2 else make.choice(p.batch, p.dims[2])


def _indexed_traffic(p: Problem, rows: int, indices: int) -> Traffic:
    matrix, x, y = (elements * p.itemsize for elements in (p.m * p.n, rows * p.x, rows * p.y))
    # This is the mean size of the pieces that are fetched for one matrix of a packed array.
    fetched = matrix + FETCH_BYTES - math.gcd(matrix, FETCH_BYTES)
    read = min(_matrix_count(p), p.batch) * fetched + x + indices * p.batch * torch.int64.itemsize
    return Traffic.usual(read, y, _matrix_count(p) * matrix + x)


@Operator(
    "indexed",
    {
        "f32 auto": {3: 1.15, 6: 1.15, 32: 1.10},
        "bf16 3891": {"16x4096x64": 3.00},
        "f32 125000": {"32x32x64": 5.00},
    },
    ("transpose",),
)
def indexed(p: Problem) -> Workload:
    """MxN: a random permutation of BATCH matrices; MxNxR: BATCH random choices among R"""

    def operands(make: OperandMaker) -> Operands:
        return make.matrix(_matrix_count(p), p.m, p.n), make.dense(p.batch, p.x), _a_index(p, make)

    return Workload(
        operands=operands,
        glass=partial(glass.gemv_indexed, transpose=p.transpose),
        eager=lambda A, x, index: times_vector(p.op(A[index]), x),
        fusable=lambda A, x, index: summed_gemv(p.op(A[index]), x),
        reference=lambda items, A, x, index: times_vector(p.op(A[index[items]].double()), x[items].double()),
        traffic=_indexed_traffic(p, rows=p.batch, indices=1),
    )


@Operator(
    "indexed_scatter", {"f32 auto": {3: 1.30, 6: 1.30, 16: 1.30}, "f64 auto": {6: 1.30}}, ("transpose",)
)
def indexed_scatter(p: Problem) -> Workload:
    """as indexed, with a random x_index and a sorted random y_index over BATCH / 4 rows"""
    rows = max(1, p.batch // 4)

    def operands(make: OperandMaker) -> Operands:
        A, x = make.matrix(_matrix_count(p), p.m, p.n), make.dense(rows, p.x)
        x_index, y_index = make.choice(p.batch, rows), make.choice(p.batch, rows)
        return A, x, _a_index(p, make), x_index, y_index.sort().values

    def by(product: Implementation, *operands: Tensor) -> Tensor:
        A, x, a_index, x_index, y_index = operands
        terms = product(p.op(A[a_index]), x[x_index])
        return terms.new_zeros(rows, p.y).index_add_(0, y_index, terms)

    def reference(items: Tensor, *operands: Tensor) -> Tensor:
        A, x, a_index, x_index, y_index = operands
        place = torch.searchsorted(items, y_index).clamp_(max=len(items) - 1)
        segments = (items[place] == y_index).nonzero().squeeze(-1)
        terms = times_vector(p.op(A[a_index[segments]].double()), x[x_index[segments]].double())
        return terms.new_zeros(len(items), p.y).index_add_(0, place[segments], terms)

    return Workload(
        operands=operands,
        glass=partial(glass.gemv_indexed, out_rows=rows, transpose=p.transpose),
        eager=partial(by, times_vector),
        fusable=lambda *operands: by(summed_gemv, *operands),
        reference=reference,
        traffic=_indexed_traffic(p, rows, indices=3),
    )


@Operator(
    "segmented",
    {"f32 136752": {"6x6x13": 1.10}, "f64 28673": {"6x6x31": 1.09}, "f32 3906": {"16x16x64": 1.10}},
    ("transpose",),
    swept_dims=lambda m, n: (m, n, 3),
)
def segmented(p: Problem) -> Workload:
    """MxNxS: BATCH trees of S links, link j reading the x of link j // 2, with the fused add"""
    if len(p.dims) != 3:
        raise ValueError("the dims of segmented are MxNxS, where S is the number of links")
    links, row_major = p.dims[2], "column_major" not in p.variants

    def operands(make: OperandMaker) -> Operands:
        link = torch.arange(links, dtype=torch.int32, device=make.device)
        A, x, y = (make.dense(p.batch, links * size) for size in (p.m * p.n, p.x, p.y))
        s, s_scale = make.dense(links * p.y), make.dense(p.batch, links)
        return A, x, y, s, s_scale, link * (p.m * p.n), link // 2 * p.x, link * p.y

    def ours(*operands: Tensor) -> Tensor:
        A, x, y, s, s_scale, a_offsets, x_offsets, y_offsets = operands
        others = a_offsets, x_offsets, y_offsets, s, y_offsets, s_scale
        if "backward" in p.variants:  # Autograd does not let a leaf be overwritten.
            function = partial(glass.gemv_segmented, A, x, y.detach())
        else:
            function = partial(glass.gemv_segmented_, y, A, x)
        return function(*others, m=p.m, n=p.n, row_major=row_major, transpose=p.transpose)

    def by(product: Implementation, *operands: Tensor) -> Tensor:
        A, x, _, s, s_scale, _, x_offsets, _ = operands
        matrices = A.view(-1, links, p.m, p.n) if row_major else A.view(-1, links, p.n, p.m).mT
        parents = x.view(-1, links, p.x)[:, x_offsets // p.x]
        products = product(p.op(matrices), parents)
        return torch.addcmul(products, s_scale.unsqueeze(-1), s.view(links, -1)).flatten(1)

    def reference(items: Tensor, *operands: Tensor) -> Tensor:
        A, x, y, s, s_scale, *offsets = operands
        A, x, s_scale = (each[items].double() for each in (A, x, s_scale))
        return by(times_vector, A, x, y, s.double(), s_scale, *offsets)

    matrices_and_scales, x, y = (p.batch * links * size * p.itemsize for size in (p.m * p.n + 1, p.x, p.y))
    return Workload(
        operands=operands,
        glass=ours,
        eager=partial(by, times_vector),
        fusable=lambda *operands: by(summed_gemv, *operands),
        reference=reference,
        # Two links share each x that is read. All trees share the offsets and s, so those are not counted.
        traffic=Traffic.usual(matrices_and_scales + x // 2, y, matrices_and_scales + x),
    )
