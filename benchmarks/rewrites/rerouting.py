"""Times PyTorch's calls with and without the rewrites, on both sides of the thresholds."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor
from torch.distributions import MultivariateNormal

import glass_torch
from benchmarks import timing
from benchmarks.rewrites.calls import DTYPES, bind
from glass_torch._rewrites import Declined, Judge

SIZES = (3, 6, 12, 16, 32, 64)
BATCHES = {"cuda": (8, 512, 8192, 2**18), "cpu": (8, 128, 2048, 2**15)}
_MOST_ELEMENTS = {"cuda": 2**25, "cpu": 2**22}
_ROUND_US = 400


class Form(NamedTuple):
    function: Callable[..., Tensor]
    # In a shape, b is the batch, n the size, and g and h factors of the batch. A first operand that is
    # "definite" is positive definite, and so is a well-conditioned triangle too.
    shapes: tuple[str, ...]
    definite: bool = False


def _solve(A: Tensor, B: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(A, B, upper=False)


FORMS = {
    "matrices @ vectors": Form(torch.matmul, ("bnn", "bn1")),
    "bmm of vectors": Form(torch.bmm, ("bnn", "bn1")),
    "einsum of vectors": Form(lambda A, x: torch.einsum("bij,bj->bi", A, x), ("bnn", "bn")),
    "broadcast @ vectors": Form(torch.matmul, ("gnn", "hgn1")),
    "bmm": Form(torch.bmm, ("bnn", "bnn")),
    "baddbmm": Form(torch.baddbmm, ("bnn", "bnn", "bnn")),
    "matrix @ vectors": Form(torch.matmul, ("nn", "bn1")),
    "matrix @ matrices": Form(torch.matmul, ("nn", "bnn")),
    "matrices @ matrix": Form(torch.matmul, ("bnn", "nn")),
    "matrices @ vector": Form(torch.matmul, ("bnn", "n")),
    "solve for vectors": Form(_solve, ("bnn", "bn1"), definite=True),
    "solve for matrices": Form(_solve, ("bnn", "bnn"), definite=True),
    "wide solve": Form(lambda A, B: _solve(A, B.mT), ("1nn", "1bn"), definite=True),
    "wide solves": Form(lambda A, B: _solve(A, B.permute(1, 2, 0)), ("gnn", "hgn"), definite=True),
    "cholesky_ex": Form(lambda A: torch.linalg.cholesky_ex(A).L, ("bnn",), definite=True),
    "cholesky_solve": Form(lambda L, B: torch.cholesky_solve(B, L), ("bnn", "bn1"), definite=True),
    "MultivariateNormal": Form(
        lambda S, mean: (normal := MultivariateNormal(mean, S)).log_prob(normal.rsample()),
        ("bnn", "bn"),
        definite=True,
    ),
}


def measure(device: torch.device, forms: Sequence[str], dtypes: Sequence[str]) -> Iterator[dict[str, Any]]:
    for dtype, name, n in itertools.product(dtypes, forms, SIZES):
        form = FORMS[name]
        if form.definite and dtype == "bf16":
            continue
        for batch in BATCHES[device.type]:
            item_elements = max(
                n ** shape.count("n") for shape in form.shapes if "b" in shape or "h" in shape
            )
            batch = min(batch, _MOST_ELEMENTS[device.type] // item_elements)
            operands = _make_operands(form, batch, n, DTYPES[dtype], device)
            point = {
                "form": name,
                "dtype": dtype,
                "n": n,
                "batch": batch,
                "rerouted": _reroutes(form, operands),
            }
            for backward in False, True:
                call = bind(form.function, operands, backward)
                pytorch = _wall_time(call, device)
                with glass_torch.accelerate(), mock.patch.object(Judge, "require", lambda *_: None):
                    glass = _wall_time(call, device)
                yield point | {"backward": backward, "pytorch_us": pytorch, "glass_us": glass}


def measure_overhead(device: torch.device) -> Iterator[dict[str, Any]]:
    """The host time of calls that stay with PyTorch, outside accelerate() and inside it."""
    x = torch.ones(4, 4, device=device)
    for name, call in {"x.shape": lambda: x.shape, "x + x": lambda: x + x, "x @ x": lambda: x @ x}.items():
        outside = timing.host_time(call, device)
        with glass_torch.accelerate():
            inside = timing.host_time(call, device)
        yield {"call": name, "outside_us": outside, "inside_us": inside}


def _make_operands(form: Form, batch: int, n: int, dtype: torch.dtype, device: torch.device) -> list[Tensor]:
    sizes = {"b": batch, "g": 8, "h": batch // 8, "n": n, "1": 1}
    operands = [torch.rand([sizes[c] for c in shape], dtype=dtype, device=device) for shape in form.shapes]
    if form.definite:
        operands[0] = operands[0] + operands[0].mT + 2 * n * torch.eye(n, dtype=dtype, device=device)
    return operands


def _reroutes(form: Form, operands: Sequence[Tensor]) -> bool:
    """Whether the thresholds let every call of the form through."""
    require, declined = Judge.require, []

    def record(*arguments: Any) -> None:
        try:
            require(*arguments)
        except Declined as reason:
            declined.append(reason)

    with glass_torch.accelerate(), mock.patch.object(Judge, "require", record):
        form.function(*operands)
    return not declined


def _wall_time(call: timing.Call, device: torch.device) -> float:
    call()
    estimate = timing.host_time(call, device, calls=1, rounds=2)
    if estimate > 4 * _ROUND_US:
        return estimate
    return timing.host_time(call, device, calls=max(round(_ROUND_US / estimate), 2), rounds=3)
