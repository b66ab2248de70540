"""The transpose and the dense products."""

import torch
from torch import Tensor

import glass_torch
from benchmarks import cublas
from benchmarks.case import Case
from benchmarks.operands import OperandMaker
from benchmarks.workloads.base import TRIANGLE_FLAGS, Implementation, Operands, Traffic, Workload

# Beyond this inner size nobody writes a matrix product as a multiply and a sum.
_LARGEST_FUSED_MATMUL = 128


def times_vector(A: Tensor, x: Tensor) -> Tensor:
    """``A @ x`` as one writes it in PyTorch: a shared matrix makes it one matrix product."""
    return x @ A.mT if A.dim() == 2 else (A @ x.unsqueeze(-1)).squeeze(-1)


def multiply_and_sum(A: Tensor, x: Tensor) -> Tensor:
    return (A * x.unsqueeze(-2)).sum(-1)


class Transpose(Workload):
    """MxN: the matrix"""

    def operands(self, make: OperandMaker) -> Operands:
        return (make.matrix(self.batch, self.m, self.n),)

    def glass(self, A: Tensor) -> Tensor:
        return glass_torch.transpose(A)

    def eager(self, A: Tensor) -> Tensor:
        # Not contiguous(), which would copy nothing if A is column-major.
        return A.mT.clone(memory_format=torch.contiguous_format)

    def fusable(self) -> Implementation:
        return self.eager

    def cublas(self) -> Implementation | None:
        return cublas.transpose if self.suits_cublas() else None

    def traffic(self) -> Traffic:
        size = self.batch * self.m * self.n * self.itemsize
        return Traffic(size, size, size)

    def backward_bytes(self, traffic: Traffic) -> int:
        return traffic.written + traffic.gradients


class Gemv(Workload):
    """MxN: the matrix"""

    variants = ("shared", "transpose")

    def operands(self, make: OperandMaker) -> Operands:
        x_length, _ = self.vector_lengths()
        return make.matrix(*self.matrix_batch, self.m, self.n), make.dense(self.batch, x_length)

    def glass(self, A: Tensor, x: Tensor) -> Tensor:
        return glass_torch.gemv(A, x, transpose=self.transpose)

    def eager(self, A: Tensor, x: Tensor) -> Tensor:
        return times_vector(self.op(A), x)

    def fusable(self) -> Implementation:
        return lambda A, x: multiply_and_sum(self.op(A), x)

    def mv(self) -> Implementation | None:
        if self.batch > 1 or self.shared:
            return None
        return lambda A, x: torch.mv(self.op(A.squeeze(0)), x.squeeze(0)).unsqueeze(0)

    def traffic(self) -> Traffic:
        x_length, y_length = self.vector_lengths()
        inputs = (self.matrices * self.m * self.n + self.batch * x_length) * self.itemsize
        return Traffic(inputs, self.batch * y_length * self.itemsize, inputs)


class GemvTransposed(Gemv):
    """MxN: the matrix, before transpose=True"""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.transpose = True


class Ger(Workload):
    """MxN: the matrix, updated out of place"""

    variants = ("shared",)

    def operands(self, make: OperandMaker) -> Operands:
        A = make.matrix(*self.matrix_batch, self.m, self.n)
        return A, make.dense(self.batch, self.m), make.dense(self.batch, self.n)

    def glass(self, A: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return glass_torch.ger(A, x, y)

    def eager(self, A: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return torch.addcmul(A, x.unsqueeze(-1), y.unsqueeze(-2))

    def fusable(self) -> Implementation:
        return lambda A, x, y: A + x.unsqueeze(-1) * y.unsqueeze(-2)

    def traffic(self) -> Traffic:
        matrix = self.m * self.n * self.itemsize
        vectors = self.batch * (self.m + self.n) * self.itemsize
        return Traffic(self.matrices * matrix + vectors, self.batch * matrix, vectors)

    def backward_bytes(self, traffic: Traffic) -> int:
        # A is not read again, and its gradient is the result's own.
        return traffic.written + 2 * traffic.gradients


class Trmv(Workload):
    """NxN: the matrix"""

    variants = ("shared", *TRIANGLE_FLAGS)

    def operands(self, make: OperandMaker) -> Operands:
        return make.matrix(*self.matrix_batch, self.m, self.m), make.dense(self.batch, self.m)

    def glass(self, A: Tensor, x: Tensor) -> Tensor:
        return glass_torch.trmv(
            A, x, upper=self.upper, transpose=self.transpose, unitriangular=self.unitriangular
        )

    def eager(self, A: Tensor, x: Tensor) -> Tensor:
        return self._apply(times_vector, A, x)

    def fusable(self) -> Implementation:
        return lambda A, x: self._apply(multiply_and_sum, A, x)

    def _apply(self, product: Implementation, A: Tensor, x: Tensor) -> Tensor:
        skip = int(self.unitriangular)
        result = product(self.op(A.triu(skip) if self.upper else A.tril(-skip)), x)
        return result + x if self.unitriangular else result

    def traffic(self) -> Traffic:
        return self.triangular_traffic(columns=1)


class Matmul(Workload):
    """MxK or MxKxN: A is MxK and B is KxN, or square"""

    variants = ("shared",)

    def operands(self, make: OperandMaker) -> Operands:
        A = make.matrix(*self.matrix_batch, self.m, self.n)
        return A, make.matrix(self.batch, self.n, self.case.dims[-1])

    def glass(self, A: Tensor, B: Tensor) -> Tensor:
        return glass_torch.matmul(A, B)

    def eager(self, A: Tensor, B: Tensor) -> Tensor:
        return A @ B

    def fusable(self) -> Implementation | None:
        if self.n > _LARGEST_FUSED_MATMUL:
            return None
        return lambda A, B: (A.unsqueeze(-1) * B.unsqueeze(-3)).sum(-2)

    def traffic(self) -> Traffic:
        columns = self.case.dims[-1]
        inputs = (self.matrices * self.m + self.batch * columns) * self.n * self.itemsize
        return Traffic(inputs, self.batch * self.m * columns * self.itemsize, inputs)
