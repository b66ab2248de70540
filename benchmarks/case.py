"""Describes one thing to time, and reads the table of cases that have a target."""

import csv
import math
from dataclasses import dataclass, replace
from pathlib import Path

import torch

DTYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "u8": torch.uint8,
}

VARIANTS = {
    "column_major": "the matrix is stored by columns",
    "misaligned": "every operand starts one element past a 16-byte boundary",
    "shared": "one matrix serves the whole batch",
    "upper": "upper=True",
    "transpose": "transpose=True",
    "unitriangular": "unitriangular=True",
    "backward": "time the forward and the backward pass together",
}

# Five times the L2 cache of an H100.
_AUTO_BATCH_BYTES = 256_000_000
# Scaling a case down leaves a dimension this small alone, because it decides which kernel runs.
_SMALL_DIMENSION = 128


@dataclass(frozen=True)
class Case:
    """An operator at one size. What ``dims`` means is told by the operator's class in ``workloads``."""

    operator: str
    dtype: str
    batch: int
    dims: tuple[int, ...]
    variants: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise ValueError(f"unknown dtype {self.dtype!r}; choose from {', '.join(DTYPES)}")
        if unknown := [variant for variant in self.variants if variant not in VARIANTS]:
            raise ValueError(f"unknown variant {unknown[0]!r}; choose from {', '.join(VARIANTS)}")
        if len(self.dims) not in (2, 3) or min(self.batch, *self.dims) < 1:
            raise ValueError(f"{self}: needs a positive batch and two or three positive dims")

    @classmethod
    def parse(cls, text: str) -> "Case":
        """Reads ``OPERATOR DTYPE BATCH DIMS [VARIANT ...]``. A batch of ``auto`` is 256 MB of matrices."""
        if len(words := text.split()) < 4:
            raise ValueError(f"expected 'OPERATOR DTYPE BATCH DIMS [VARIANT ...]', but got {text!r}")
        operator, dtype, batch, dims, *variants = words
        case = cls(operator, dtype, 1, tuple(map(int, dims.split("x"))), tuple(variants))
        if batch != "auto":
            return replace(case, batch=int(batch))
        matrix_bytes = case.dims[0] * case.dims[1] * DTYPES[dtype].itemsize
        return replace(case, batch=max(1, _AUTO_BATCH_BYTES // matrix_bytes))

    def __str__(self) -> str:
        dims = "x".join(map(str, self.dims))
        return " ".join([self.operator, self.dtype, str(self.batch), dims, *self.variants])

    def scaled_down(self, factor: int) -> "Case":
        """About ``factor`` times less data: a smaller batch and then, if that is too little, smaller dims."""
        batch = max(1, self.batch // factor)
        large = sum(size > _SMALL_DIMENSION for size in self.dims[:2])
        if self.batch >= factor or large == 0:
            return replace(self, batch=batch)
        shrink = (factor / self.batch) ** (1 / large)
        dims = tuple(math.ceil(size / shrink) if size > _SMALL_DIMENSION else size for size in self.dims)
        return replace(self, batch=batch, dims=dims)


@dataclass(frozen=True)
class Target:
    """A row of ``cases.csv``. The target is a ratio to the floor, so that it carries over to other cards."""

    case: Case
    h100_floor_us: float
    over_floor: float


def read_targets() -> list[Target]:
    with Path(__file__).with_name("cases.csv").open() as file:
        return [
            Target(Case.parse(row["case"]), float(row["h100_floor_us"]), float(row["target_over_floor"]))
            for row in csv.DictReader(file)
        ]
