"""Asks the library which shapes it reroutes. `python -m tests.reroute.limits_table` updates the docs."""

import bisect

import torch

from glass_torch import _reroute
from tests.support.tables import GeneratedTable

DTYPES = {"float32": torch.float32, "float64": torch.float64, "16 bits": torch.bfloat16}
DEVICES = {"CUDA": "cuda", "CPU": "cpu"}
# An extent above this is long, and a batch above it is large.
SHORT = 64
LONG = MANY = 100_000

# (description, what the limit bounds, its power, the problem, its extents for a size n, the largest batch)
ROWS = [
    ("matrices times vectors", "each extent", "", "product", lambda n: (n, n, 1), MANY),
    ("matrices times matrices", "`m * k * n`", "³", "product", lambda n: (n, n, n), MANY),
    ("`m` or `n` is long, and the other is 1", "`k`", "", "product", lambda n: (LONG, n, 1), MANY),
    ("`m` or `n` is long", "the other two extents", "", "product", lambda n: (LONG, n, n), MANY),
    (f"`k` is long, in a batch of up to {SHORT}", "`m * n`", "²", "product", lambda n: (n, LONG, n), SHORT),
    ("`k` is long, in a larger batch", "`m * n`", "²", "product", lambda n: (n, LONG, n), MANY),
    (f"solves with up to {SHORT} right-hand sides", "the order", "", "solve", lambda n: (n, SHORT), MANY),
    ("solves with more right-hand sides", "the order", "", "solve", lambda n: (n, SHORT + 1), MANY),
    ("Cholesky factorisations", "the order", "", "factorisation", lambda n: (n,), MANY),
    ("general solves, inverses, determinants and LU", "the order", "", "lu", lambda n: (n,), MANY),
    ("eigenvalues and singular values", "the shorter side", "", "jacobi", lambda n: (SHORT, n), MANY),
    ("QR factorisations", "the shorter side", "", "qr", lambda n: (SHORT, n), MANY),
]


def cells(device, power, problem, extents, most_items):
    """The largest size in each dtype, and then the least batch."""

    def is_rerouted(items, n, dtype):
        return not _reroute.shortfall(problem, (items, *extents(n)), dtype, device, at_any_batch=False)

    limits = [
        max((n for n in range(2, 4 * SHORT) if is_rerouted(most_items, n, dtype)), default=0)
        for dtype in DTYPES.values()
    ]
    least = bisect.bisect(range(1, most_items), False, key=lambda items: is_rerouted(items, 2, torch.float32))
    return [*(f"{n}{power}" if n else "never" for n in limits), str(least + 1) if any(limits) else ""]


def rows():
    columns = [f"{device} {column}" for device in DEVICES for column in (*DTYPES, "least batch")]
    yield ["problem", "the limit is on", *columns]
    for description, bounded, *probe in ROWS:
        yield [description, bounded, *(cell for on in DEVICES.values() for cell in cells(on, *probe))]


TABLE = GeneratedTable("compile.md", "rerouting", rows, text_columns=2)

if __name__ == "__main__":
    TABLE.update()
