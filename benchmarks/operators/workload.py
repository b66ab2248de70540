"""A workload says how to benchmark one operator: its operands, its peers and the bytes that it must move."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from torch import Tensor

from benchmarks.harness.case import DTYPES, Case
from benchmarks.operators.operands import OperandMaker

Operands = tuple[Tensor, ...]
Implementation = Callable[..., Any]

# Memory is fetched in pieces of this size, even if only part of a piece is needed.
FETCH_BYTES = 64

VARIANTS = {
    "column_major": "the matrix is stored by columns",
    "misaligned": "every operand starts one element past a 16-byte boundary",
    "shared": "one matrix serves the whole batch",
    "upper": "upper=True",
    "transpose": "transpose=True",
    "unitriangular": "unitriangular=True",
    "backward": "time the forward and the backward pass together",
}
TRIANGLE_FLAGS = ("upper", "transpose", "unitriangular")


class Traffic(NamedTuple):
    """The bytes that each pass must move, if each input is read once and each output is written once."""

    forward: int
    backward: int

    @classmethod
    def usual(cls, read: int, written: int, gradients: int) -> "Traffic":
        """The backward pass reads the inputs and the result's gradient, and writes the inputs' gradients."""
        return cls(read + written, read + written + gradients)


class Workload(NamedTuple):
    """An operator at one case. Every implementation takes the same operands, the matrix first."""

    operands: Callable[[OperandMaker], Operands]
    glass: Implementation
    eager: Implementation
    traffic: Traffic
    fusable: Implementation | None = None  # The multiply-and-sum form that torch.compile is given.
    mv: Implementation | None = None
    cublas: Implementation | None = None  # This is used only for the forward pass of one matrix.
    # Takes sorted and distinct items of the batch, then the operands, and returns their results in float64.
    # The default is eager on those items.
    reference: Implementation | None = None
    # Makes the tensor that is checked, where there are several results or they are not unique.
    comparable: Callable[[Any], Tensor] = lambda result: result
    # False if PyTorch may wait for the GPU, so that it cannot be captured in a CUDA graph.
    captures_eager: bool = True
    # On CUDA, PyTorch is timed on at most this many items, and its time is scaled up to the whole batch.
    most_eager_items: int | None = None


class Problem:
    """The sizes and flags of a case, in the terms that workloads use."""

    def __init__(self, case: Case) -> None:
        self.dims, self.batch, self.variants = case.dims, case.batch, case.variants
        self.m, self.n = case.dims[:2]
        self.itemsize = DTYPES[case.dtype].itemsize
        self.flags: dict[str, Any] = {flag: flag in case.variants for flag in TRIANGLE_FLAGS}
        self.upper, self.transpose, self.unitriangular = self.flags.values()
        self.shared = "shared" in case.variants
        self.matrix_batch = () if self.shared else (self.batch,)
        self.matrices = math.prod(self.matrix_batch)
        # These are the lengths of x and of y = op(A) @ x.
        self.x, self.y = (self.m, self.n) if self.transpose else (self.n, self.m)

    def op(self, A: Tensor) -> Tensor:
        return A.mT if self.transpose else A

    def triangle_bytes(self) -> int:
        """One ``m x m`` triangle. Each row counts the pieces that it touches, up to the whole row."""
        pieces = (math.ceil(length * self.itemsize / FETCH_BYTES) for length in range(1, self.m + 1))
        return sum(min(count * FETCH_BYTES, self.m * self.itemsize) for count in pieces)

    def triangular_traffic(self, columns: int) -> Traffic:
        """A triangle and an ``m x columns`` operand are read, and an ``m x columns`` result is written."""
        dense = self.batch * self.m * columns * self.itemsize
        squares = self.matrices * self.m * self.m * self.itemsize
        return Traffic.usual(self.matrices * self.triangle_bytes() + dense, dense, squares + dense)


Builder = Callable[[Problem], Workload]


@dataclass(frozen=True)
class Operator:
    """A decorator that registers a function from problems to workloads, whose docstring explains the dims."""

    name: str
    # Maps 'DTYPE BATCH', and then dims, to the target as a multiple of the floor. An integer n means n x n.
    targets: Mapping[str, Mapping[int | str, float]]
    # These apply in addition to column_major, misaligned and backward.
    variants: tuple[str, ...] = ()
    # The sweep chooses its shapes by the meaning of the dims, and completes them with swept_dims.
    dims: Literal["rectangle", "square", "order and right-hand sides"] = "rectangle"
    swept_dims: Callable[[int, int], tuple[int, ...]] = lambda m, n: (m, n)
    # The longer and the shorter extent, if ATen would take minutes over the sweep's larger ones.
    largest_swept: tuple[int, int] | None = None

    def __call__(self, build: Builder) -> Builder:
        OPERATORS[self.name], BUILDERS[self.name] = self, build
        for start, targets in self.targets.items():
            for size, target in targets.items():
                dims = f"{size}x{size}" if isinstance(size, int) else size
                TARGETS[Case.parse(f"{self.name} {start} {dims}")] = target
        return build

    def has_variant(self, variant: str) -> bool:
        return variant in ("column_major", "misaligned", "backward", *self.variants)


OPERATORS: dict[str, Operator] = {}
BUILDERS: dict[str, Builder] = {}
TARGETS: dict[Case, float] = {}


def workload_of(case: Case) -> Workload:
    if case.name not in OPERATORS:
        raise ValueError(f"unknown operator {case.name!r}; choose from {', '.join(OPERATORS)}")
    if len(case.dims) not in (2, 3):
        raise ValueError(f"{case}: needs two or three dims")
    for variant in case.variants:
        if not OPERATORS[case.name].has_variant(variant):
            raise ValueError(f"{case.name} has no variant {variant!r}")
    return BUILDERS[case.name](Problem(case))


def floor_bytes(case: Case) -> int:
    traffic = workload_of(case).traffic
    return traffic.forward + (traffic.backward if case.backward else 0)
