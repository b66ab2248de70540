"""Times small compiled models, with their product as an opaque operator and as code that Inductor fuses."""

import functools
import math
import multiprocessing
import os
import time
import types
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor

import glass_torch as glass
from benchmarks import timing
from benchmarks.measure import describe_error
from benchmarks.rewrites.calls import DTYPES, bind

Product = Callable[[Tensor, Tensor], Tensor]

# Our operator as it is, never lowered, and always lowered. Then plain PyTorch: as multiply-and-sum, with the
# sum written out, as a product, and as a product under the glass backend.
VARIANTS = ("glass", "opaque", "lowered", "sum", "unrolled", "matmul", "backend")
_SMALL_BATCH = 256
# Some milliseconds, in which the host queues every call.
_HOLD_CYCLES = 10**7
_ELEMENTS = {"cuda": 2**25, "cpu": 2**21}


def _sum_matmul(A: Tensor, B: Tensor) -> Tensor:
    return (A.unsqueeze(-1) * B.unsqueeze(-3)).sum(-2)


def _unrolled_matmul(A: Tensor, B: Tensor) -> Tensor:
    terms = [
        column[..., :, None] * row[..., None, :]
        for column, row in zip(A.unbind(-1), B.unbind(-2), strict=True)
    ]
    return sum(terms[1:], terms[0])


_PLAIN: dict[str, Product] = {
    "sum": _sum_matmul,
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


class Case(NamedTuple):
    operator: str
    model: str
    dtype: str
    size: str  # "6", or the extents of a matrix product, as in "12x4x12"
    backward: bool


def _cases(name: str, forward: str, backward: str = "") -> list[Case]:
    operator, model, dtype = name.split()
    sizes = {False: forward, True: backward}
    return [
        Case(operator, model, dtype, size, is_backward)
        for is_backward in sizes
        for size in sizes[is_backward].split()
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
    device: torch.device, wanted: Sequence[tuple[Case, str]], processes: int, seconds: float
) -> Iterator[dict[str, Any]]:
    """Compiles the models in parallel, starting none after ``seconds``, then times one at a time."""
    context = multiprocessing.get_context("spawn")
    times: dict[Case, dict[str, Any]] = defaultdict(dict)
    for case, variant in wanted:
        times[case][f"{variant}_us"] = None
    with context.Manager() as manager, mock.patch.dict(os.environ, TORCHINDUCTOR_COMPILE_THREADS="1"):
        jobs = manager.list(wanted)
        arguments = device, jobs, manager.Barrier(processes), manager.Lock(), time.time() + seconds
        with ProcessPoolExecutor(processes, context) as pool:
            for share in [pool.submit(_work, *arguments) for _ in range(processes)]:
                for case, variant, outcome in share.result():
                    times[case][f"{variant}_us"] = outcome
    return (case._asdict() | outcomes for case, outcomes in times.items())


def _work(
    device: torch.device, jobs: Any, barrier: Any, lock: Any, deadline: float
) -> list[tuple[Case, str, float | str]]:
    models, outcomes = [], list[tuple[Case, str, float | str]]()
    while time.time() < deadline:
        try:
            case, variant = jobs.pop(0)
        except IndexError:
            break
        try:
            models.append((case, variant, _compile(case, variant, device)))
        except Exception as error:
            outcomes.append((case, variant, describe_error(error)))
    barrier.wait()
    with lock:
        for case, variant, model in models:
            call = bind(model, _make_operands(case, device), case.backward)
            call()
            clock = timing.host_time if case.model == "small" else _device_time
            outcomes.append((case, variant, clock(call, device)))
    return outcomes


def _device_time(call: timing.Call, device: torch.device, calls: int = 3, rounds: int = 3) -> float:
    """The best round. The GPU is held while a round is queued, because the host is slower at backward."""
    if device.type != "cuda":
        return min(timing.host_time(call, device, calls=1, rounds=1) for _ in range(calls * rounds))
    samples = []
    for _ in range(rounds):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(_HOLD_CYCLES)
        start.record()
        for _ in range(calls):
            call()
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end) * 1e3 / calls)
    return min(samples)


def _compile(case: Case, variant: str, device: torch.device) -> Callable[..., Tensor]:
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    # Dynamo keeps its graphs on the code object, and cannot tell the variants apart.
    function = types.FunctionType(_MODELS[case.model].__code__.replace(), globals())
    compiled = torch.compile(
        function, backend="glass" if variant == "backend" else "inductor", dynamic=False, fullgraph=True
    )
    model = functools.partial(compiled, _product(case.operator, variant))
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
    return mock.patch.multiple("glass_torch._compile.decompositions", fuses=decision, fuses_copy=decision)


def _make_operands(case: Case, device: torch.device) -> list[Tensor]:
    m, k, n = ([int(extent) for extent in case.size.split("x")] * 3)[:3]
    matrix, other = (m, k), (k, n) if case.operator == "matmul" else (k,)
    elements = math.prod(other) if case.model == "shared" else max(m * k, m * n, k * n)
    batch = _SMALL_BATCH if case.model == "small" else _ELEMENTS[device.type] // elements
    shapes = matrix if case.model == "shared" else (batch, *matrix), (batch, *other)
    return [torch.rand(shape, dtype=DTYPES[case.dtype], device=device) for shape in shapes]
