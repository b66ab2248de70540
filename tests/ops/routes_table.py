"""Asks explain() what goes to ATen. `python -m tests.ops.routes_table` updates the docs."""

import bisect

import torch

import glass_torch as glass
from glass_torch._explain import explain_on
from tests.support.optable.kernels import CPU, H100
from tests.support.tables import GeneratedTable

DTYPES = {"float32": torch.float32, "float64": torch.float64, "16 bits": torch.bfloat16}
DEVICES = {"H100": H100, "CPU": CPU}
LARGEST = 16384

# An operator, and its operands' shapes.
CALLS = [
    ("gemv", "100, n, n", "100, n"),
    ("gemv", "n, n", "2, n"),
    ("gemv", "n, n", "16, n"),
    ("gemv", "n, n", "100000, n"),
    ("gemv", "2, n", "100000, n"),
    ("matmul", "1000, n, n", "1000, n, n"),
    ("matmul", "100000, n", "n, n"),
    ("matmul", "8, n", "n, 8"),
    ("matmul", "1000, 8, n", "1000, n, 8"),
    ("matmul", "1000, 32, n", "1000, n, 32"),
    ("trmv", "100, n, n", "100, n"),
    ("trmv", "n, n", "16, n"),
    ("trmv", "n, n", "100000, n"),
    ("trsv", "100, n, n", "100, n"),
    ("trsv", "n, n", "16, n"),
    ("trsm", "n, n", "n, 4"),
    ("trsm", "n, n", "n, 64"),
    ("trsm", "1000, n, n", "1000, n, 32"),
    ("cholesky", "n, n"),
    ("cholesky", "100, n, n"),
    ("cholesky_solve", "100, n, 1", "100, n, n"),
    ("cholesky_solve", "1000, n, 32", "1000, n, n"),
    ("solve_spd", "100, n, n", "100, n, 1"),
    ("solve", "100, n, n", "100, n, 1"),
    ("inv", "100, n, n"),
    ("det", "100, n, n"),
    ("lu_factor", "100, n, n"),
    ("eigh", "100, n, n"),
    ("eigh", "n, n"),
    ("svd", "100, n, n"),
    ("svd", "100, n, 3"),
    ("svdvals", "100, n, n"),
    ("qr", "100, n, n"),
    ("polar", "100, n, n"),
]


def largest_kept(device, dtype, name, shapes):
    def goes_to_aten(n):
        sizes = [[n if size == "n" else int(size) for size in shape.split(", ")] for shape in shapes]
        operands = [torch.empty(size, dtype=dtype, device="meta") for size in sizes]
        return any(
            step.kernel == "ATen" for step in explain_on(device, getattr(glass, name), *operands).steps
        )

    largest = bisect.bisect(range(1, LARGEST + 1), False, key=goes_to_aten)
    return "any" if largest == LARGEST else f"{largest:,}"


def rows():
    yield ["operator", "shapes", *(f"{device} {dtype}" for device in DEVICES for dtype in DTYPES)]
    for name, *shapes in CALLS:
        limits = [
            largest_kept(on, dtype, name, shapes) for on in DEVICES.values() for dtype in DTYPES.values()
        ]
        yield [f"`{name}`", ", ".join(f"`({shape})`" for shape in shapes), *limits]


TABLE = GeneratedTable("operators.md", "routes", rows, text_columns=2)

if __name__ == "__main__":
    TABLE.update()
