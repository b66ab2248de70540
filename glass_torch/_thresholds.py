"""Where our operators beat PyTorch's, and where Inductor's fused code beats ours.

``python -m benchmarks.rewrites`` measures both. Nothing here affects a result beyond its rounding.
"""

from typing import NamedTuple

import torch


class Region(NamedTuple):
    """The problems of one kind that are rerouted."""

    largest_extent: int
    fewest_items: int


_FULL = (torch.float32, torch.float64)
_HALF = (torch.float16, torch.bfloat16)

_REGIONS = {
    ("cuda", "matrix-vector product", _FULL + _HALF): Region(32, 1024),
    ("cuda", "matrix product", _FULL + _HALF): Region(16, 1024),
    ("cuda", "product with one shared operand", _FULL + _HALF): Region(8, 4096),
    ("cuda", "triangular solve", _FULL): Region(64, 2),
    ("cuda", "wide triangular solve", _FULL): Region(32, 2),
    ("cuda", "factorisation", _FULL): Region(64, 2),
    ("cuda", "Cholesky solve", _FULL): Region(64, 2),
    ("cpu", "matrix-vector product", _FULL + _HALF): Region(32, 1024),
    ("cpu", "matrix product", _FULL + _HALF): Region(8, 1024),
    ("cpu", "triangular solve", _FULL): Region(32, 64),
    ("cpu", "wide triangular solve", _FULL): Region(16, 1024),
    ("cpu", "factorisation", _FULL): Region(32, 64),
    ("cpu", "Cholesky solve", _FULL): Region(32, 64),
}

REROUTED = {
    (device, kind, dtype): region for (device, kind, dtypes), region in _REGIONS.items() for dtype in dtypes
}

# The most terms in each sum of a product that Inductor is left to generate.
FUSED_TERMS = {
    ("cuda", "matrix-vector product"): 32,
    ("cuda", "matrix product"): 7,
}
