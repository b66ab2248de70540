"""Times small compiled models, with their product as an opaque operator and as code that Inductor fuses."""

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

# glass as it is, never lowered, and always lowered; then plain PyTorch, as multiply-and-sum and as a product.
VARIANTS = ("glass", "opaque", "lowered", "sum", "matmul")
_ELEMENTS = {"cuda": 2**25, "cpu": 2**21}


def _sum_gemv(A: Tensor, x: Tensor) -> Tensor:
    return (A * x.unsqueeze(-2)).sum(-1)


def _torch_gemv(A: Tensor, x: Tensor) -> Tensor:
    return (A @ x.unsqueeze(-1)).squeeze(-1)


_PRODUCTS: dict[str, dict[str, Product]] = {
    "gemv": {"glass": glass.gemv, "sum": _sum_gemv, "matmul": _torch_gemv},
    "trmv": {
        "glass": glass.trmv,
        "sum": lambda A, x: _sum_gemv(A.tril(), x),
        "matmul": lambda A, x: _torch_gemv(A.tril(), x),
    },
    "matmul": {
        "glass": glass.matmul,
        "sum": lambda A, B: (A.unsqueeze(-1) * B.unsqueeze(-3)).sum(-2),
        "matmul": torch.matmul,
    },
}


def _alone(product: Product, A: Tensor, x: Tensor) -> Tensor:
    return product(A, x)


def _between_pointwise(product: Product, A: Tensor, x: Tensor) -> Tensor:
    return x + product(A, 2 * x + 1).tanh()


def _sandwich(product: Product, F: Tensor, P: Tensor) -> Tensor:
    return product(product(F, P), F.mT) + P


# In "shared", one matrix serves the whole batch.
_MODELS = {
    "alone": _alone,
    "pointwise": _between_pointwise,
    "shared": _between_pointwise,
    "sandwich": _sandwich,
}


class Case(NamedTuple):
    operator: str
    model: str
    dtype: str
    n: int
    backward: bool


def _cases(name: str, forward: Sequence[int], backward: Sequence[int] = ()) -> list[Case]:
    operator, model, dtype = name.split()
    return [
        Case(operator, model, dtype, n, index >= len(forward))
        for index, n in enumerate([*forward, *backward])
    ]


CASES = [
    *_cases("gemv pointwise f32", (2, 3, 6, 8, 12, 16, 32, 64), (3, 6, 12, 32)),
    *_cases("matmul pointwise f32", (2, 3, 4, 6, 7, 8, 12, 16, 32), (3, 6, 8)),
    *_cases("gemv shared f32", (3, 6, 16, 32), (6, 16)),
    *_cases("matmul sandwich f32", (3, 6), (3, 6)),
    *_cases("matmul alone f32", (4, 6)),
    *_cases("gemv alone f32", (6, 12)),
    *_cases("trmv pointwise f32", (6, 16, 32)),
    *_cases("matmul shared f32", (3, 6)),
    *_cases("gemv pointwise bf16", (6, 16)),
    *_cases("matmul pointwise bf16", (4, 6)),
    *_cases("gemv pointwise f64", (6,)),
    *_cases("matmul pointwise f64", (6,)),
]


def measure(
    device: torch.device, cases: Sequence[Case], variants: Sequence[str], processes: int, seconds: float
) -> Iterator[dict[str, Any]]:
    """Compiles in parallel, starting nothing after ``seconds``, and then times one model at a time."""
    context = multiprocessing.get_context("spawn")
    times: dict[Case, dict[str, Any]] = defaultdict(dict)
    with context.Manager() as manager, mock.patch.dict(os.environ, TORCHINDUCTOR_COMPILE_THREADS="1"):
        jobs = manager.list([(case, variant) for case in cases for variant in variants])
        arguments = device, jobs, manager.Barrier(processes), manager.Lock(), time.time() + seconds
        with ProcessPoolExecutor(processes, context) as pool:
            for share in [pool.submit(_work, *arguments) for _ in range(processes)]:
                for case, variant, outcome in share.result():
                    times[case][f"{variant}_us"] = outcome
    return (case._asdict() | times[case] for case in cases if case in times)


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
            outcomes.append((case, variant, min(timing.quick_time([call] * 3, device) for _ in range(3))))
    return outcomes


def _compile(case: Case, variant: str, device: torch.device) -> Callable[..., Tensor]:
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    # Dynamo keeps its graphs on the code object, and cannot tell the variants apart.
    function = types.FunctionType(_MODELS[case.model].__code__.replace(), globals())
    compiled = torch.compile(function, dynamic=False, fullgraph=True)
    model = types.MethodType(
        compiled, _PRODUCTS[case.operator].get(variant, _PRODUCTS[case.operator]["glass"])
    )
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
    return mock.patch("glass_torch._fusion._fuses", return_value=variant == "lowered")


def _make_operands(case: Case, device: torch.device) -> list[Tensor]:
    matrix = case.n, case.n
    other = matrix if case.operator == "matmul" else matrix[:1]
    batch = _ELEMENTS[device.type] // case.n ** (len(other) if case.model == "shared" else 2)
    shapes = matrix if case.model == "shared" else (batch, *matrix), (batch, *other)
    return [torch.rand(shape, dtype=DTYPES[case.dtype], device=device) for shape in shapes]
