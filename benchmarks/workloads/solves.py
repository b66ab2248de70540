"""The triangular solves and the Cholesky family."""

import functools

import torch
from torch import Tensor

import glass_torch
from benchmarks import cublas
from benchmarks.operands import OperandMaker
from benchmarks.workloads.base import TRIANGLE_FLAGS, Implementation, Operands, Traffic, Workload


def _widened(tensor: Tensor) -> Tensor:
    """PyTorch's solvers refuse the 16-bit types."""
    return tensor.float() if tensor.itemsize < 4 else tensor


def _like(result: Tensor, operand: Tensor) -> Tensor:
    return result if result.dtype == operand.dtype else result.to(operand.dtype)


class Trsm(Workload):
    """NxK: the matrix's size, and the number of right-hand sides"""

    variants = ("shared", *TRIANGLE_FLAGS)

    def operands(self, make: OperandMaker) -> Operands:
        return make.well_conditioned(self.matrix_batch, self.m), make.matrix(self.batch, self.m, self.n)

    def glass(self, A: Tensor, B: Tensor) -> Tensor:
        return glass_torch.trsm(
            A, B, upper=self.upper, transpose=self.transpose, unitriangular=self.unitriangular
        )

    def eager(self, A: Tensor, B: Tensor) -> Tensor:
        upper = self.upper != self.transpose
        X = torch.linalg.solve_triangular(
            self.op(_widened(A)), _widened(B), upper=upper, unitriangular=self.unitriangular
        )
        return _like(X, B)

    def traffic(self) -> Traffic:
        return self.triangular_traffic(columns=self.n)


class Trsv(Trsm):
    """NxN: the matrix"""

    def operands(self, make: OperandMaker) -> Operands:
        return make.well_conditioned(self.matrix_batch, self.m), make.dense(self.batch, self.m)

    def glass(self, A: Tensor, B: Tensor) -> Tensor:
        return glass_torch.trsv(
            A, B, upper=self.upper, transpose=self.transpose, unitriangular=self.unitriangular
        )

    def eager(self, A: Tensor, B: Tensor) -> Tensor:
        if self.shared:
            return super().eager(A, B.mT).mT
        return super().eager(A, B.unsqueeze(-1)).squeeze(-1)

    def cublas(self) -> Implementation | None:
        if not self.suits_cublas():
            return None
        return functools.partial(
            cublas.trsv, upper=self.upper, transpose=self.transpose, unitriangular=self.unitriangular
        )

    def traffic(self) -> Traffic:
        return self.triangular_traffic(columns=1)


class Cholesky(Workload):
    """NxN: the matrix, factored by cholesky_ex"""

    variants = ("upper",)

    def operands(self, make: OperandMaker) -> Operands:
        return (make.positive_definite(self.matrix_batch, self.m),)

    def glass(self, A: Tensor) -> Tensor:
        return glass_torch.cholesky_ex(A, upper=self.upper)[0]

    def eager(self, A: Tensor) -> Tensor:
        return _like(torch.linalg.cholesky_ex(_widened(A), upper=self.upper).L, A)

    def traffic(self) -> Traffic:
        squares = self.batch * self.m * self.m * self.itemsize
        return Traffic(self.batch * self.triangle_bytes(), squares, squares)

    def backward_bytes(self, traffic: Traffic) -> int:
        # Of the factor and of its gradient, only a triangle is read.
        return 2 * traffic.read + traffic.gradients


class CholeskySolve(Workload):
    """NxK: the factor's size, and the number of right-hand sides"""

    variants = ("shared", "upper")

    def operands(self, make: OperandMaker) -> Operands:
        return make.well_conditioned(self.matrix_batch, self.m), make.matrix(self.batch, self.m, self.n)

    def glass(self, L: Tensor, B: Tensor) -> Tensor:
        return glass_torch.cholesky_solve(B, L, upper=self.upper)

    def eager(self, L: Tensor, B: Tensor) -> Tensor:
        lower = _widened(L.mT if self.upper else L)
        halfway = torch.linalg.solve_triangular(lower, _widened(B), upper=False)
        return _like(torch.linalg.solve_triangular(lower.mT, halfway, upper=True), B)

    def traffic(self) -> Traffic:
        return self.triangular_traffic(columns=self.n)


class SolveSpd(Workload):
    """NxK: the matrix's size, and the number of right-hand sides"""

    variants = ("shared",)

    def operands(self, make: OperandMaker) -> Operands:
        return make.positive_definite(self.matrix_batch, self.m), make.matrix(self.batch, self.m, self.n)

    def glass(self, A: Tensor, B: Tensor) -> Tensor:
        return glass_torch.solve_spd(A, B)

    def eager(self, A: Tensor, B: Tensor) -> Tensor:
        return _like(torch.linalg.solve_ex(_widened(A), _widened(B)).result, B)

    def traffic(self) -> Traffic:
        return self.triangular_traffic(columns=self.n)
