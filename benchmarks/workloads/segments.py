"""The products that are addressed by index or by offset."""

import math

import torch
from torch import Tensor

import glass_torch
from benchmarks.case import Case
from benchmarks.operands import OperandMaker
from benchmarks.workloads.base import PIECE_BYTES, Implementation, Operands, Traffic, Workload
from benchmarks.workloads.products import multiply_and_sum, times_vector

_INDEX_BYTES = torch.int64.itemsize


def _gathered_bytes(size: int) -> int:
    """The pieces that one of many packed items of ``size`` bytes touches, on average, in bytes."""
    return size + PIECE_BYTES - math.gcd(size, PIECE_BYTES)


class Indexed(Workload):
    """MxN: a random permutation of BATCH matrices; MxNxR: BATCH random choices among R"""

    variants = ("transpose",)

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.permuted = len(case.dims) == 2
        self.matrices = self.batch if self.permuted else case.dims[2]

    def operands(self, make: OperandMaker) -> Operands:
        x_length, _ = self.vector_lengths()
        A = make.matrix(self.matrices, self.m, self.n)
        return A, make.dense(self.batch, x_length), self.a_index(make)

    def a_index(self, make: OperandMaker) -> Tensor:
        return make.permutation(self.batch) if self.permuted else make.choice(self.batch, self.matrices)

    def glass(self, A: Tensor, x: Tensor, a_index: Tensor) -> Tensor:
        return glass_torch.gemv_indexed(A, x, a_index, transpose=self.transpose)

    def eager(self, *operands: Tensor) -> Tensor:
        return self.apply(times_vector, *operands)

    def fusable(self) -> Implementation:
        return lambda *operands: self.apply(multiply_and_sum, *operands)

    def apply(self, product: Implementation, *operands: Tensor) -> Tensor:
        A, x, a_index = operands
        return product(self.op(A[a_index]), x)

    def reference(self, items: Tensor, *operands: Tensor) -> Tensor:
        A, x, a_index = operands
        return times_vector(self.op(A[a_index[items]].double()), x[items].double())

    def traffic(self) -> Traffic:
        return self.indexed_traffic(rows=self.batch, indices=1)

    def indexed_traffic(self, rows: int, indices: int) -> Traffic:
        matrix = self.m * self.n * self.itemsize
        x, y = (rows * length * self.itemsize for length in self.vector_lengths())
        matrices_read = min(self.matrices, self.batch) * _gathered_bytes(matrix)
        return Traffic(matrices_read + x + indices * self.batch * _INDEX_BYTES, y, self.matrices * matrix + x)


class IndexedScatter(Indexed):
    """as indexed, with a random x_index and a sorted random y_index over BATCH / 4 rows"""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.rows = max(1, self.batch // 4)

    def operands(self, make: OperandMaker) -> Operands:
        x_length, _ = self.vector_lengths()
        A, x = make.matrix(self.matrices, self.m, self.n), make.dense(self.rows, x_length)
        x_index, y_index = make.choice(self.batch, self.rows), make.choice(self.batch, self.rows)
        return A, x, self.a_index(make), x_index, y_index.sort().values

    def glass(self, *operands: Tensor) -> Tensor:
        return glass_torch.gemv_indexed(*operands, out_rows=self.rows, transpose=self.transpose)

    def apply(self, product: Implementation, *operands: Tensor) -> Tensor:
        A, x, a_index, x_index, y_index = operands
        terms = product(self.op(A[a_index]), x[x_index])
        return terms.new_zeros(self.rows, terms.shape[-1]).index_add_(0, y_index, terms)

    def reference(self, items: Tensor, *operands: Tensor) -> Tensor:
        A, x, a_index, x_index, y_index = operands
        place = torch.searchsorted(items, y_index).clamp_(max=len(items) - 1)
        segments = (items[place] == y_index).nonzero().squeeze(-1)
        terms = times_vector(self.op(A[a_index[segments]].double()), x[x_index[segments]].double())
        return terms.new_zeros(len(items), terms.shape[-1]).index_add_(0, place[segments], terms)

    def traffic(self) -> Traffic:
        return self.indexed_traffic(rows=self.rows, indices=3)


class Segmented(Workload):
    """MxNxS: BATCH trees of S links, link j reading the x of link j // 2, with the fused add"""

    variants = ("transpose",)

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        if len(case.dims) != 3:
            raise ValueError("the dims of segmented are MxNxS, where S is the number of links")
        self.links = case.dims[2]
        self.row_major = "column_major" not in case.variants

    def operands(self, make: OperandMaker) -> Operands:
        x_length, y_length = self.vector_lengths()
        link = torch.arange(self.links, dtype=torch.int32, device=make.device)
        A = make.dense(self.batch, self.links * self.m * self.n)
        x, y = make.dense(self.batch, self.links * x_length), make.dense(self.batch, self.links * y_length)
        s, s_scale = make.dense(self.links * y_length), make.dense(self.batch, self.links)
        return A, x, y, s, s_scale, link * (self.m * self.n), link // 2 * x_length, link * y_length

    def glass(self, *operands: Tensor) -> Tensor:
        A, x, y, s, s_scale, a_offsets, x_offsets, y_offsets = operands
        # Autograd does not let a leaf be overwritten.
        function, buffers = (
            (glass_torch.gemv_segmented, (A, x, y.detach()))
            if self.backward
            else (glass_torch.gemv_segmented_, (y, A, x))
        )
        return function(
            *buffers, a_offsets, x_offsets, y_offsets, s, y_offsets, s_scale,
            m=self.m, n=self.n, row_major=self.row_major, transpose=self.transpose,
        )  # fmt: skip

    def eager(self, *operands: Tensor) -> Tensor:
        return self._apply(times_vector, *operands)

    def fusable(self) -> Implementation:
        return lambda *operands: self._apply(multiply_and_sum, *operands)

    def _apply(self, product: Implementation, *operands: Tensor) -> Tensor:
        A, x, _, s, s_scale, _, x_offsets, _ = operands
        x_length, _ = self.vector_lengths()
        if self.row_major:
            matrices = A.view(-1, self.links, self.m, self.n)
        else:
            matrices = A.view(-1, self.links, self.n, self.m).mT
        parents = x.view(-1, self.links, x_length)[:, x_offsets // x_length]
        products = product(self.op(matrices), parents)
        return torch.addcmul(products, s_scale.unsqueeze(-1), s.view(self.links, -1)).flatten(1)

    def select(self, items: Tensor, A: Tensor, *others: Tensor) -> Operands:
        x, y, s, s_scale, *offsets = others
        return A[items].double(), x[items].double(), y, s.double(), s_scale[items].double(), *offsets

    def traffic(self) -> Traffic:
        x_length, y_length = self.vector_lengths()
        per_link = self.batch * self.links * self.itemsize
        matrices_and_scales = per_link * (self.m * self.n + 1)
        x = per_link * x_length
        # Two links share each x that is read. The offsets and s, shared by all trees, count for nothing.
        return Traffic(matrices_and_scales + x // 2, per_link * y_length, matrices_and_scales + x)
