"""Builds, checks, times and profiles one variant of one example, inside a worker process."""

import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from benchmarks.harness import calls, clock
from benchmarks.harness.check import compare
from benchmarks.harness.pool import Job
from benchmarks.models import others
from benchmarks.models.summed import with_summed_products
from examples.lqr import Captured


class Example(NamedTuple):
    small_batch: int
    large_batch: int
    captured: bool = False
    # A long loop, which takes too long to compile unrolled, and the example that it is a longer form of.
    steps: int | None = None
    module: str | None = None


# The large batch is chosen so that the GPU is the limit, and the small one so that the host is.
EXAMPLES = {
    "kalman": Example(256, 2**19),
    "lqr": Example(256, 2**16, captured=True),
    "quadruped": Example(256, 2**19),
    "gaussian_mixture": Example(256, 2**20),
    "message_passing": Example(1024, 2**20),
    "kalman_100_steps": Example(256, 2**14, steps=100, module="kalman"),
    "kalman_1000_steps": Example(256, 2**12, steps=1000, module="kalman"),
    "smoother": Example(256, 2**12, steps=1000),
    **{name: Example(256, model.large_batch) for name, model in others.MODELS.items()},
}


class Variant(NamedTuple):
    function: str
    compiled: bool = False
    summed: bool = False
    backend: str = "inductor"


VARIANTS = {
    "glass": Variant("with_glass"),
    "baseline": Variant("with_torch"),
    "summed": Variant("with_torch", summed=True),
    "glass compiled": Variant("with_glass", compiled=True),
    "baseline compiled": Variant("with_torch", compiled=True),
    "summed compiled": Variant("with_torch", compiled=True, summed=True),
    "fused": Variant("with_fuse"),
    "baseline by our backend": Variant("with_torch", compiled=True, backend="glass"),
    "jax": Variant("with_jax"),
}

# This is relative to the largest element in float64. A wrong formula is off by far more, and so is TF32.
_TOLERANCE = 1e-4
_ROUND_US = 10_000
# The GPU is idle until a round's first call is queued. With several calls, that wait matters little.
_FEWEST_CALLS = 5
# A call that takes longer is timed only twice.
SLOW_US = 100_000


def applies(name: str, size: str, variant: str) -> bool:
    if name in others.MODELS:
        return size == "large" and variant in ("glass", "fused")
    if variant == "jax" and importlib.util.find_spec("jax") is None:
        return False
    if variant in ("fused", "jax"):
        return hasattr(_module(name), "with_fuse")
    return not EXAMPLES[name].steps or variant == "glass"


def _module(name: str) -> Any:
    return others.MODELS.get(name) or importlib.import_module(f"examples.{EXAMPLES[name].module or name}")


def prepare(job: Job) -> None:
    """Compiles and checks the job, which this process then keeps."""
    _passes(job)
    torch.cuda.empty_cache()


def measure(job: Job) -> list[float]:
    """The wall-clock microseconds of the forward pass, and of the forward and backward passes together."""
    times = []
    for call in _passes(job):
        estimate = clock.host_time(call, job.device, calls=1, rounds=2)
        count = max(round(_ROUND_US / estimate), _FEWEST_CALLS)
        times.append(
            estimate if estimate > SLOW_US else clock.host_time(call, job.device, calls=count, rounds=3)
        )
    clock.release_cached_memory(job.device)
    return times


def profile(job: Job) -> str:
    return calls.profile(_passes(job)[-1], job.device)


@functools.cache
def _passes(job: Job) -> Sequence[clock.Call]:
    module, steps = _module(job.case.name), EXAMPLES[job.case.name].steps
    torch.manual_seed(0)
    with job.device:
        inputs = module.make_inputs(job.case.batch, *([steps] if steps else []))
    cotangent, expected = _reference(module.with_torch, inputs)
    torch.cuda.empty_cache()  # Other processes need the memory while this one compiles.

    if job.implementation == "jax":
        jax_forms = importlib.import_module("benchmarks.models.jax_forms")
        passes: list[Callable[[], Any]] = jax_forms.passes(
            module.__name__.removeprefix("examples."), inputs, cotangent
        )
    else:
        passes = _torch_passes(job, inputs, cotangent)
    for index, (actual, reference) in enumerate(zip(passes[-1](), expected, strict=True)):
        compare(f"gradient {index}" if index else "the result", from_dlpack(actual), reference, _TOLERANCE)
    passes[0]()  # JAX compiles each pass at its first call.
    return passes


def _torch_passes(job: Job, inputs: Sequence[Tensor], cotangent: Tensor) -> list[Callable[[], Any]]:
    variant = VARIANTS[job.implementation]
    function = getattr(_module(job.case.name), variant.function)
    if variant.summed:
        function = with_summed_products(function)
    if variant.compiled:
        function = torch.compile(function, backend=variant.backend, fullgraph=True, dynamic=False)
    passes: list[Callable[[], Any]] = [
        lambda: function(*inputs).detach(),
        lambda: with_gradients(function, inputs, cotangent),
    ]
    if EXAMPLES[job.case.name].captured and job.device.type == "cuda":
        return [Captured(call) for call in passes]
    return passes


def _reference(baseline: Callable[..., Tensor], inputs: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """A cotangent, and the result and gradients in float64."""
    wide = [
        tensor.detach().double().requires_grad_(tensor.requires_grad)
        if tensor.is_floating_point()
        else tensor
        for tensor in inputs
    ]
    cotangent = torch.rand_like(baseline(*wide), dtype=torch.float32)
    return cotangent, with_gradients(baseline, wide, cotangent.double())


def with_gradients(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], cotangent: Tensor
) -> list[Tensor]:
    result = function(*inputs)
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    return [result.detach(), *torch.autograd.grad(result, leaves, cotangent)]
