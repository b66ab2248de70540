"""What every workload provides, and the rules by which its floor counts bytes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from torch import Tensor

from benchmarks import cublas
from benchmarks.case import DTYPES, Case
from benchmarks.operands import OperandMaker

Operands = tuple[Tensor, ...]
Implementation = Callable[..., Tensor]

# Memory is fetched in pieces of this size, however little of one is wanted.
PIECE_BYTES = 64

TRIANGLE_FLAGS = ("upper", "transpose", "unitriangular")


class Traffic(NamedTuple):
    """The bytes of a forward pass's inputs and result, and of the inputs' gradients."""

    read: int
    written: int
    gradients: int


class Workload(ABC):
    """One case made concrete. ``glass``, ``eager`` and the other forms all take the same operands."""

    # The variants that apply, beside column_major, misaligned and backward, which always do.
    variants: ClassVar[tuple[str, ...]] = ()

    glass: Implementation
    eager: Implementation

    def __init__(self, case: Case) -> None:
        for variant in case.variants:
            if not self.has_variant(variant):
                raise ValueError(f"{case.operator} has no variant {variant!r}")
        self.case = case
        self.batch = case.batch
        self.m, self.n = case.dims[:2]
        self.itemsize = DTYPES[case.dtype].itemsize
        self.shared = "shared" in case.variants
        self.upper = "upper" in case.variants
        self.transpose = "transpose" in case.variants
        self.unitriangular = "unitriangular" in case.variants
        self.backward = "backward" in case.variants
        self.matrix_batch = () if self.shared else (self.batch,)
        self.matrices = math.prod(self.matrix_batch)

    @classmethod
    def has_variant(cls, variant: str) -> bool:
        return variant in ("column_major", "misaligned", "backward", *cls.variants)

    @abstractmethod
    def operands(self, make: OperandMaker) -> Operands:
        """A fresh set of random operands, the matrix first."""

    @abstractmethod
    def traffic(self) -> Traffic:
        """What must move if each input is read once and each output written once."""

    def fusable(self) -> Implementation | None:
        """The multiply-and-sum form that is given to torch.compile, if there is one."""
        return None

    def mv(self) -> Implementation | None:
        """The same through torch.mv, if that can do it."""
        return None

    def cublas(self) -> Implementation | None:
        """The same by one direct call of cuBLAS, if there is a routine for it."""
        return None

    def suits_cublas(self) -> bool:
        return self.batch == 1 and not self.backward and cublas.supports(DTYPES[self.case.dtype])

    def reference(self, items: Tensor, *operands: Tensor) -> Tensor:
        """``result[items]`` in float64, for sorted and distinct ``items``."""
        return self.eager(*self.select(items, *operands))

    def select(self, items: Tensor, A: Tensor, *others: Tensor) -> Operands:
        return ((A if self.shared else A[items]).double(), *(other[items].double() for other in others))

    def floor_bytes(self) -> int:
        traffic = self.traffic()
        return traffic.read + traffic.written + (self.backward_bytes(traffic) if self.backward else 0)

    def backward_bytes(self, traffic: Traffic) -> int:
        """Reads the result's gradient and as much as the forward pass did; writes the inputs' gradients."""
        return traffic.written + traffic.read + traffic.gradients

    def op(self, A: Tensor) -> Tensor:
        return A.mT if self.transpose else A

    def vector_lengths(self) -> tuple[int, int]:
        """The lengths of ``x`` and of ``op(A) @ x``."""
        return (self.m, self.n) if self.transpose else (self.n, self.m)

    def triangle_bytes(self) -> int:
        """One ``m x m`` triangle: each row's part of it in whole pieces, but never more than the row."""
        pieces = (math.ceil(length * self.itemsize / PIECE_BYTES) for length in range(1, self.m + 1))
        return sum(min(count * PIECE_BYTES, self.m * self.itemsize) for count in pieces)

    def triangular_traffic(self, columns: int) -> Traffic:
        """A triangle and an ``m x columns`` operand are read, and as much as the latter is written."""
        dense = self.batch * self.m * columns * self.itemsize
        squares = self.matrices * self.m * self.m * self.itemsize
        return Traffic(self.matrices * self.triangle_bytes() + dense, dense, squares + dense)
