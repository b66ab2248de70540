"""Where our operators beat PyTorch's, as ``python -m benchmarks.rewrites rerouting`` measures it."""

from typing import NamedTuple

import torch


class Region(NamedTuple):
    """Problems whose extents all lie in a range, in a batch of at least some size."""

    smallest: int
    largest: int
    fewest_items: int
    # Set where a smaller batch loses only by the time that the rule takes, which a graph does not pay.
    any_batch_in_graph: bool = False


_FLOAT32 = (torch.float32,)
_FULL = (torch.float32, torch.float64)
_ALL = (*_FULL, torch.float16, torch.bfloat16)

_REGIONS: list[tuple[str, str, tuple[torch.dtype, ...], Region]] = [
    ("cuda", "matrix-vector product", _ALL, Region(1, 32, 2**16, any_batch_in_graph=True)),
    ("cuda", "matrix-vector product", _FLOAT32, Region(32, 64, 2**14)),
    ("cuda", "product of one matrix with vectors", _ALL, Region(1, 16, 2**16, any_batch_in_graph=True)),
    ("cuda", "product of one matrix with vectors", _ALL, Region(1, 64, 2**16)),
    ("cuda", "matrix product", _ALL, Region(1, 16, 2**16, any_batch_in_graph=True)),
    ("cuda", "product that folds into one", _ALL, Region(3, 12, 2**17)),
    ("cuda", "product with one vector", _FLOAT32, Region(8, 32, 2**20)),
    ("cuda", "triangular solve", _FULL, Region(1, 32, 1)),
    ("cuda", "triangular solve", _FULL, Region(1, 64, 8)),
    ("cuda", "wide triangular solve", _FULL, Region(16, 64, 2**17)),
    ("cuda", "factorisation", _FULL, Region(1, 64, 1)),
    ("cuda", "Cholesky solve", _FULL, Region(1, 64, 1)),
    ("cuda", "wide Cholesky solve", _FULL, Region(1, 64, 2**17)),
    ("cpu", "matrix-vector product", _ALL, Region(3, 64, 8192)),
    ("cpu", "matrix-vector product", _ALL, Region(6, 64, 2048)),
    ("cpu", "matrix-vector product", _ALL, Region(12, 64, 512)),
    ("cpu", "product of one matrix with vectors", _FULL, Region(6, 64, 8192)),
    ("cpu", "product of one matrix with vectors", _FULL, Region(12, 64, 512)),
    ("cpu", "matrix product", _ALL, Region(2, 8, 2048)),
    ("cpu", "triangular solve", _FULL, Region(1, 16, 512)),
    ("cpu", "triangular solve", _FULL, Region(8, 64, 128)),
    ("cpu", "wide triangular solve", _FULL, Region(12, 64, 8192)),
    ("cpu", "factorisation", _FULL, Region(1, 32, 2048)),
    ("cpu", "factorisation", _FULL, Region(6, 32, 512)),
    ("cpu", "Cholesky solve", _FULL, Region(1, 64, 128)),
]

REGIONS: dict[tuple[str, str, torch.dtype], list[Region]] = {}
for _device, _kind, _dtypes, _region in _REGIONS:
    for _dtype in _dtypes:
        REGIONS.setdefault((_device, _kind, _dtype), []).append(_region)
