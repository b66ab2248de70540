"""Names one thing to time, in any suite."""

import math
import re
from dataclasses import dataclass, replace

import torch

DTYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "u8": torch.uint8,
}

# Five times the L2 cache of an H100.
_AUTO_BATCH_BYTES = 256_000_000
_TEXT = re.compile(r"(.+?) (\w+) (\d+|auto)(?: (\d+(?:x\d+)*))?((?: \w+)*)")


@dataclass(frozen=True)
class Case:
    """An operator, a model or a call at one size. Each suite says what its ``dims`` and ``variants`` mean."""

    name: str
    dtype: str
    batch: int
    dims: tuple[int, ...] = ()
    variants: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise ValueError(f"unknown dtype {self.dtype!r}; choose from {', '.join(DTYPES)}")
        if min([self.batch, *self.dims]) < 1:
            raise ValueError(f"{self}: needs a positive batch and positive dims")

    @classmethod
    def parse(cls, text: str) -> "Case":
        """The inverse of ``str``. A batch of ``auto`` is 256 MB of matrices."""
        if not (match := _TEXT.fullmatch(" ".join(text.split()))) or (match[3] == "auto" and not match[4]):
            raise ValueError(f"expected 'OPERATOR DTYPE BATCH DIMS [VARIANT ...]', but got {text!r}")
        name, dtype, batch, dims, variants = match.groups("")
        sizes = tuple(map(int, dims.split("x"))) if dims else ()
        case = cls(name, dtype, 1 if batch == "auto" else int(batch), sizes, tuple(variants.split()))
        if batch != "auto":
            return case
        matrix_bytes = math.prod(sizes[:2]) * DTYPES[dtype].itemsize
        return replace(case, batch=max(1, _AUTO_BATCH_BYTES // matrix_bytes))

    def __str__(self) -> str:
        return " ".join(filter(None, [self.name, self.dtype, str(self.batch), self.shape, *self.variants]))

    @property
    def shape(self) -> str:
        return "x".join(map(str, self.dims))

    @property
    def backward(self) -> bool:
        return "backward" in self.variants
