"""Measures our errors beside LAPACK's. `python -m tests.ops.residuals_table` updates the docs."""

import torch
from torch import linalg

import glass_torch as glass
from tests.support.hard_matrices import CONDITION, errors_of, hard_matrices
from tests.support.tables import GeneratedTable

ITEMS = 256
SHAPES = [(3, 3), (8, 8), (32, 32), (64, 3), (64, 32)]


def worst(name, library, matrices, device):
    errors = [errors_of(name, library, A.to(device)) for A in matrices.values()]
    return " / ".join(f"{max(each):.0f}" for each in zip(*errors, strict=True))


def rows():
    libraries = {"LAPACK": (linalg, "cpu"), "CPU": (glass, "cpu")}
    if torch.cuda.is_available():
        libraries[torch.cuda.get_device_name()] = glass, "cuda"
    types = {str(dtype).removeprefix("torch."): dtype for dtype in CONDITION}
    yield ["operator", "shape", *(f"{label}, {name}" for name in types for label in libraries)]
    for name in "eigh", "svd", "qr", "polar":
        for m, n in SHAPES[:3] if name == "eigh" else SHAPES:
            cells = []
            for dtype in types.values():
                matrices = hard_matrices(ITEMS, m, n, dtype, symmetric=name == "eigh")
                cells += [worst(name, library, matrices, device) for library, device in libraries.values()]
            yield [f"`{name}`", f"{m} x {n}", *cells]


if __name__ == "__main__":
    GeneratedTable("accuracy.md", "residuals", rows, text_columns=2).update()
