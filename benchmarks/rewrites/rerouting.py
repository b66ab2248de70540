"""Times PyTorch's calls with and without the rewrites, on both sides of the table's limits."""

import itertools
import logging.handlers
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import MultivariateNormal

import glass_torch
from benchmarks.harness import clock
from benchmarks.harness.calls import bind
from benchmarks.harness.case import DTYPES, Case
from benchmarks.harness.results import Result
from glass_torch import _reroute

SIZES = (2, 3, 6, 8, 12, 16, 32, 64)
BATCHES = {"cuda": (1, 512, 2**16, 2**18), "cpu": (128, 512, 2048, 8192)}
_MOST_ELEMENTS = {"cuda": 2**25, "cpu": 2**22}
_ROUNDS = 4
_ROUND_US = 400


class Form(NamedTuple):
    function: Callable[..., Tensor]
    # Each letter of a shape is an extent: b is the batch, n is the size, and g times h is the batch.
    shapes: tuple[str, ...]
    # Makes the first operand positive definite. Its triangles are then well conditioned too.
    definite: bool = False
    # PyTorch fails or takes minutes for a larger batch.
    most_items: int = 2**31


def _solve(A: Tensor, B: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(A, B, upper=False)


def _cholesky_solve(L: Tensor, B: Tensor) -> Tensor:
    return torch.cholesky_solve(B, L)


FORMS = {
    "matrices @ vectors": Form(torch.matmul, ("bnn", "bn1")),
    "bmm of vectors": Form(torch.bmm, ("bnn", "bn1")),
    "einsum of vectors": Form(lambda A, x: torch.einsum("bij,bj->bi", A, x), ("bnn", "bn")),
    "broadcast @ vectors": Form(torch.matmul, ("gnn", "hgn1")),
    "rows @ matrices": Form(torch.matmul, ("b1n", "bnn")),
    "rows @ vectors": Form(torch.matmul, ("b1n", "bn1")),
    "bmm": Form(torch.bmm, ("bnn", "bnn")),
    "baddbmm": Form(torch.baddbmm, ("bnn", "bnn", "bnn")),
    "matrix @ vectors": Form(torch.matmul, ("nn", "bn1")),
    "matrix @ matrices": Form(torch.matmul, ("nn", "bnn")),
    "matrices @ matrix": Form(torch.matmul, ("bnn", "nn")),
    "matrices @ vector": Form(torch.matmul, ("bnn", "n")),
    "matrices @ thin": Form(torch.bmm, ("bnn", "bn3")),
    "thin @ flat": Form(torch.bmm, ("bn3", "b3n")),
    "flat @ thin": Form(torch.bmm, ("b3n", "bn3")),
    "tall @ matrix": Form(torch.mm, ("bn", "nn")),
    "tall @ matrix, with a bias": Form(torch.nn.functional.linear, ("bn", "nn", "n")),
    "talls @ matrices": Form(torch.bmm, ("ghn", "gnn")),
    "matrix @ wide": Form(torch.mm, ("nn", "nb")),
    "long sum down columns": Form(lambda A, B: A.mT @ B, ("bn", "bn")),
    "long sums down columns": Form(lambda A, B: A.mT @ B, ("ghn", "ghn")),
    "long sum along rows": Form(lambda A, B: A @ B.mT, ("nb", "nb")),
    "long sums along rows": Form(lambda A, B: A @ B.mT, ("gnh", "gnh")),
    "solve for vectors": Form(_solve, ("bnn", "bn1"), definite=True),
    "solve for matrices": Form(_solve, ("bnn", "bnn"), definite=True),
    "solve with one matrix": Form(_solve, ("nn", "bn1"), definite=True),
    "wide solve": Form(lambda A, B: _solve(A, B.mT), ("1nn", "1bn"), definite=True),
    "wide solves": Form(lambda A, B: _solve(A, B.permute(1, 2, 0)), ("gnn", "hgn"), definite=True),
    "cholesky_ex": Form(lambda A: torch.linalg.cholesky_ex(A).L, ("bnn",), definite=True),
    "cholesky_solve": Form(_cholesky_solve, ("bnn", "bn1"), definite=True),
    "cholesky_solve for matrices": Form(_cholesky_solve, ("bnn", "bnn"), definite=True),
    "wide cholesky_solve": Form(_cholesky_solve, ("nn", "nb"), definite=True),
    "inv_ex": Form(lambda A: torch.linalg.inv_ex(A).inverse, ("bnn",), definite=True),
    "solve_ex": Form(lambda A, b: torch.linalg.solve_ex(A, b).result, ("bnn", "bn1"), definite=True),
    "slogdet": Form(lambda A: torch.linalg.slogdet(A).logabsdet, ("bnn",), definite=True),
    "eigh": Form(lambda A: torch.linalg.eigh(A).eigenvectors, ("bnn",), definite=True, most_items=4096),
    "eigvalsh": Form(torch.linalg.eigvalsh, ("bnn",), definite=True, most_items=4096),
    "svd": Form(lambda A: torch.linalg.svd(A).U, ("bnn",), definite=True, most_items=512),
    "svdvals": Form(torch.linalg.svdvals, ("bnn",), definite=True, most_items=512),
    "qr": Form(lambda A: torch.linalg.qr(A).Q, ("bnn",), definite=True, most_items=512),
    "MultivariateNormal": Form(
        lambda S, mean: (normal := MultivariateNormal(mean, S)).log_prob(normal.rsample()),
        ("bnn", "bn"),
        definite=True,
    ),
}


def measure(
    device: torch.device, forms: Sequence[str], dtypes: Sequence[str], only_rerouted: bool
) -> Iterator[Result]:
    for dtype, name, n in itertools.product(dtypes, forms, SIZES):
        form = FORMS[name]
        if form.definite and DTYPES[dtype].itemsize == 2:
            continue
        item_elements = max(n ** shape.count("n") for shape in form.shapes if "b" in shape or "h" in shape)
        most_items = min(_MOST_ELEMENTS[device.type] // item_elements, form.most_items)
        for batch in sorted({min(batch, most_items) for batch in BATCHES[device.type]}):
            operands = _make_operands(form, batch, n, DTYPES[dtype], device)
            for backward in False, True:
                call = bind(form.function, operands, backward)
                if (rerouted := _reroutes(call)) or not only_rerouted:
                    case = Case(name, dtype, batch, (n,), ("backward",) if backward else ())
                    times = _time_both(call, device, force=not rerouted)
                    yield Result(case, "rerouted" if rerouted else "forced", times_us=times)


def _time_both(call: clock.Call, device: torch.device, force: bool) -> dict[str, float]:
    """The best of several rounds by the wall clock. They alternate, so that a busy host slows both."""
    accelerated = glass_torch.accelerate()(clock.host_time)
    best = {"eager": math.inf, "glass": math.inf}
    with _reroute.ignoring_table() if force else nullcontext():
        for _ in range(_ROUNDS):
            for name, timer in zip(best, [clock.host_time, accelerated], strict=True):
                calls = max(round(_ROUND_US / best[name]), 1)
                best[name] = min(best[name], timer(call, device, calls=calls, rounds=1))
    return best


def measure_overhead(device: torch.device) -> Iterator[Result]:
    """The host time of calls that stay with PyTorch: before rerouting was ever on, inside a block, and after.

    Run it first in a process. The results are too small for the device's time to matter.
    """
    x = torch.ones(4, 4, device=device)
    large, batch = torch.ones(65, 65, device=device), torch.ones(2, 65, 65, device=device)
    calls: dict[Case, clock.Call] = {
        Case("x + x", "f32", 1, (4, 4)): lambda: x + x,
        Case("mm", "f32", 1, (65, 65)): lambda: torch.mm(large, large),
        Case("matmul", "f32", 2, (65, 65)): lambda: batch @ batch,
    }

    def best(timer: Callable[..., float], call: clock.Call) -> float:
        return min(timer(call, device, rounds=1) for _ in range(_ROUNDS))

    before = {case: min(best(clock.host_time, call) for _ in range(25)) for case, call in calls.items()}
    accelerated = glass_torch.accelerate()(clock.host_time)
    for case, call in calls.items():
        turns = [(best(accelerated, call), best(clock.host_time, call)) for _ in range(25)]
        inside, after = map(min, zip(*turns, strict=True))
        yield Result(case, times_us={"before": before[case], "inside": inside, "after": after})


def _make_operands(form: Form, batch: int, n: int, dtype: torch.dtype, device: torch.device) -> list[Tensor]:
    sizes = {"b": batch, "g": 8, "h": max(batch // 8, 1), "n": n, "1": 1, "3": 3}
    operands = [torch.rand([sizes[c] for c in shape], dtype=dtype, device=device) for shape in form.shapes]
    if form.definite:
        operands[0] = operands[0] + operands[0].mT + 2 * n * torch.eye(n, dtype=dtype, device=device)
    return operands


def _reroutes(call: clock.Call) -> bool:
    """Whether the table lets anything in the call through."""
    handler, level = logging.handlers.BufferingHandler(capacity=2**31), _reroute.log.level
    _reroute.log.addHandler(handler)
    _reroute.log.setLevel(logging.INFO)
    try:
        glass_torch.accelerate()(call)()
    finally:
        _reroute.log.setLevel(level)
        _reroute.log.removeHandler(handler)
    return bool(handler.buffer)
