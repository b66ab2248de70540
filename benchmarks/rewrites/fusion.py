"""Times small compiled models, with their product as an opaque operator and as code that Inductor fuses."""

import functools
import math
import time
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any
from unittest import mock

import torch
from torch import Tensor

import glass_torch as glass
from benchmarks.harness import clock, pool
from benchmarks.harness.calls import bind
from benchmarks.harness.case import DTYPES, Case
from benchmarks.harness.results import Result
from benchmarks.harness.worker import Worker, WorkerError
from benchmarks.operators.workloads.products import summed_matmul

Product = Callable[[Tensor, Tensor], Tensor]

# The first three are our operator: with its usual policy, never lowered, and always lowered. The others are
# plain PyTorch: a multiply and a sum, the sum written out, torch.matmul, and that under the glass backend.
VARIANTS = ("glass", "opaque", "lowered", "sum", "unrolled", "matmul", "backend")
_SMALL_BATCH = 256
_ELEMENTS = {"cuda": 2**25, "cpu": 2**21}


def _unrolled_matmul(A: Tensor, B: Tensor) -> Tensor:
    terms = [
        column[..., :, None] * row[..., None, :]
        for column, row in zip(A.unbind(-1), B.unbind(-2), strict=True)
    ]
    return sum(terms[1:], terms[0])


_PLAIN: dict[str, Product] = {
    "sum": summed_matmul,
    "unrolled": _unrolled_matmul,
    "matmul": torch.matmul,
    "backend": torch.matmul,
}


def _product(operator: str, variant: str) -> Product:
    if operator == "transpose":
        return lambda A, _: A.mT.contiguous() if variant in _PLAIN else glass.transpose(A)
    if (matmul := _PLAIN.get(variant)) is None:
        return getattr(glass, operator)
    if operator == "matmul":
        return matmul
    return lambda A, x: matmul(A.tril() if operator == "trmv" else A, x.unsqueeze(-1)).squeeze(-1)


def _alone(product: Product, A: Tensor, x: Tensor) -> Tensor:
    return product(A, x)


def _between_pointwise(product: Product, A: Tensor, x: Tensor) -> Tensor:
    return x + _activated(product, A, 2 * x + 1)


def _activated(product: Product, A: Tensor, x: Tensor) -> Tensor:
    return product(A, x).tanh()


def _of_computed_matrix(product: Product, A: Tensor, x: Tensor) -> Tensor:
    return product(A.relu(), x)


def _sandwich(product: Product, F: Tensor, P: Tensor) -> Tensor:
    return product(product(F, P), F.mT) + P


_MODELS = {
    "alone": _alone,
    "activated": _activated,
    "pointwise": _between_pointwise,
    "shared": _between_pointwise,  # with one matrix for the whole batch
    "small": _between_pointwise,  # at a batch where the host's time is what counts
    "computed": _of_computed_matrix,
    "sandwich": _sandwich,
}


def _cases(text: str, forward: str, backward: str = "") -> list[Case]:
    """A size is n, or a product's extents as in 12x4x12. The batch is set once the device is known."""
    name, _, dtype = text.rpartition(" ")
    return [
        Case.parse(f"{name} {dtype} 1 {size} {variant}")
        for variant, sizes in (("", forward), ("backward", backward))
        for size in sizes.split()
    ]


CASES = [
    *_cases("gemv pointwise f32", "2 3 6 8 12 16 32 64 128", "3 6 12 32"),
    *_cases("matmul pointwise f32", "2 3 4 6 7 8 12 16 32", "3 6 8"),
    *_cases("matmul activated f32", "16x6x16 64x6x64 64x3x64 6x12x6"),
    *_cases("gemv shared f32", "3 6 16 32", "6 16"),
    *_cases("gemv computed f32", "128 1024"),
    *_cases("matmul sandwich f32", "3 6 8", "3 6"),
    *_cases("matmul alone f32", "4 6 8 16x6x16"),
    *_cases("gemv alone f32", "6 12"),
    *_cases("gemv small f32", "6"),
    *_cases("matmul small f32", "6 12"),
    *_cases("trmv pointwise f32", "6 16 32"),
    *_cases("transpose alone f32", "6 64 4096"),
    *_cases("transpose activated f32", "6 64"),
    *_cases("matmul shared f32", "3 6"),
    *_cases("gemv pointwise bf16", "6 16"),
    *_cases("matmul pointwise bf16", "4 6"),
    *_cases("gemv pointwise f64", "6"),
    *_cases("matmul pointwise f64", "6"),
]


def measure(
    device: torch.device,
    cases: Sequence[Case],
    variants: Sequence[str],
    processes: int | None,
    seconds: float,
) -> Iterator[Result]:
    """Models that have not begun to compile after ``seconds`` are left out."""
    cases = [replace(case, batch=_batch(case, device)) for case in cases]
    jobs = [pool.Job(case, variant, device) for case in cases for variant in variants]
    deadline, begun = time.monotonic() + seconds, set()

    def prepare(worker: Worker, job: pool.Job) -> None:
        if time.monotonic() < deadline:
            begun.add(job)
            worker.call(_prepare, job)

    with pool.fresh_cache(), pool.prepared(jobs, prepare, processes) as holders:
        for case in cases:
            result = Result(case)
            for job in (job for job in jobs if job.case == case and job in begun):
                try:
                    result.times_us[job.implementation] = holders[job].call(_time, job)
                except WorkerError as error:
                    result.errors[job.implementation] = str(error)
            yield result


def _prepare(job: pool.Job) -> None:
    _compile(*job)


def _time(job: pool.Job) -> float:
    call = bind(_compile(*job), _make_operands(job.case, job.device), job.case.backward)
    call()
    return (clock.host_time if job.case.name.endswith("small") else clock.best_queued_time)(call, job.device)


@functools.cache
def _compile(case: Case, variant: str, device: torch.device) -> Callable[..., Tensor]:
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    operator, model_name = case.name.split()
    # Dynamo keeps its graphs on the code object, so each variant needs its own copy of the code.
    function = types.FunctionType(_MODELS[model_name].__code__.replace(), globals())
    compiled = torch.compile(
        function, backend="glass" if variant == "backend" else "inductor", dynamic=False, fullgraph=True
    )
    model = functools.partial(compiled, _product(operator, variant))
    with (
        _lowering(variant),
        torch._functorch.config.patch(enable_autograd_cache=False),
        # A kernel tunes itself at its first launch, which must wait until the GPU is not shared.
        mock.patch.object(CachingAutotuner, "run"),
    ):
        bind(model, _make_operands(case, device), case.backward)()
    return model


def _lowering(variant: str) -> AbstractContextManager[Any]:
    if variant not in ("opaque", "lowered"):
        return nullcontext()
    decision = mock.Mock(return_value=variant == "lowered")
    return mock.patch.multiple(
        "glass_torch._compile.decompositions",
        lowers=decision,
        lowers_copy=decision,
        lowers_ger_gradients=decision,
    )


def _batch(case: Case, device: torch.device) -> int:
    m, k, n = (case.dims * 3)[:3]
    if case.name.endswith("small"):
        return _SMALL_BATCH
    elements = math.prod(_second_shape(case)) if case.name.endswith("shared") else max(m * k, m * n, k * n)
    return max(_ELEMENTS[device.type] // elements, 1)


def _second_shape(case: Case) -> tuple[int, ...]:
    _, k, n = (case.dims * 3)[:3]
    return (k, n) if case.name.startswith("matmul") else (k,)


def _make_operands(case: Case, device: torch.device) -> list[Tensor]:
    matrix = (case.dims * 2)[:2]
    first = matrix if case.name.endswith("shared") else (case.batch, *matrix)
    shapes = first, (case.batch, *_second_shape(case))
    return [torch.rand(shape, dtype=DTYPES[case.dtype], device=device) for shape in shapes]
