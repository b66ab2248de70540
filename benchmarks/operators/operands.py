"""Makes random operands in the dtype and layout that a case asks for."""

import math

import torch
from torch import Tensor

from benchmarks.harness.case import DTYPES, Case


class OperandMaker:
    def __init__(self, case: Case, device: torch.device) -> None:
        self.device = device
        self._dtype = DTYPES[case.dtype]
        self._column_major = "column_major" in case.variants
        self._offset = int("misaligned" in case.variants)
        self._generator = torch.Generator(device).manual_seed(0)

    def dense(self, *shape: int, bound: float = 1.0) -> Tensor:
        """Row-major and uniform in ``(-bound, bound)``, or over all values of an integer type."""
        buffer = torch.empty(self._offset + math.prod(shape), dtype=self._dtype, device=self.device)
        if self._dtype.is_floating_point:
            buffer.uniform_(-bound, bound, generator=self._generator)
        else:
            buffer.random_(generator=self._generator)
        return buffer[self._offset :].view(shape)

    def matrix(self, *shape: int, bound: float = 1.0) -> Tensor:
        if self._column_major:
            return self.dense(*shape[:-2], shape[-1], shape[-2], bound=bound).mT
        return self.dense(*shape, bound=bound)

    def well_conditioned(self, batch: tuple[int, ...], n: int) -> Tensor:
        """Both of its triangles are well conditioned at any ``n``, with its diagonal or with ones."""
        A = self.matrix(*batch, n, n, bound=n**-0.5)
        A.diagonal(dim1=-2, dim2=-1).add_(3)
        return A

    def invertible(self, batch: tuple[int, ...], n: int) -> Tensor:
        """Well conditioned, with a determinant near 1, and with rows that pivoting must exchange."""
        A = self.well_conditioned(batch, n).div_(3)
        order = torch.rand((*batch, n, 1), device=self.device, generator=self._generator).argsort(-2)
        return A.copy_(A.take_along_dim(order, -2))

    def positive_definite(self, batch: tuple[int, ...], n: int) -> Tensor:
        A = self.well_conditioned(batch, n)
        return A.copy_(A + A.mT)

    def permutation(self, count: int) -> Tensor:
        return torch.randperm(count, device=self.device, generator=self._generator)

    def choice(self, count: int, among: int) -> Tensor:
        return torch.randint(among, (count,), device=self.device, generator=self._generator)
