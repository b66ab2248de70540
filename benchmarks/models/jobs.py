"""One way to run one example: how it is built, checked, timed and profiled, inside a worker process."""

import functools
import importlib
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmarks import timing
from benchmarks.checking import compare
from benchmarks.models.summed import with_summed_products
from examples.lqr import Captured


class Example(NamedTuple):
    small_batch: int
    large_batch: int
    captured: bool = False


# At the large batch the GPU takes longer than a fast host does. At the small one it is the reverse.
EXAMPLES = {
    "kalman": Example(256, 2**19),
    "lqr": Example(256, 2**16, captured=True),
    "quadruped": Example(256, 2**19),
    "gaussian_mixture": Example(256, 2**20),
    "message_passing": Example(1024, 2**20),
}


class Variant(NamedTuple):
    function: str
    compiled: bool = False
    summed: bool = False


VARIANTS = {
    "glass": Variant("with_glass"),
    "twin": Variant("with_torch"),
    "summed": Variant("with_torch", summed=True),
    "glass compiled": Variant("with_glass", compiled=True),
    "twin compiled": Variant("with_torch", compiled=True),
    "summed compiled": Variant("with_torch", compiled=True, summed=True),
}

PASSES = ("forward", "forward and backward")

# Against float64, over the largest element. A wrong formula is off by far more, and so is TF32.
_TOLERANCE = 1e-4
_ROUND_US = 10_000
# A round starts with an idle GPU, which waits for the host until the first call's kernels are queued.
_FEWEST_CALLS = 5


class Job(NamedTuple):
    example: str
    batch: int
    variant: str
    device: torch.device


def prepare(job: Job) -> None:
    """Compiles and checks the job, which this process then keeps."""
    _passes(job)
    torch.cuda.empty_cache()


def measure(job: Job) -> dict[str, float]:
    """The wall-clock time of each pass, in microseconds."""
    times = {}
    for name, call in zip(PASSES, _passes(job), strict=True):
        estimate = timing.host_time(call, job.device, calls=1, rounds=2)
        calls = max(round(_ROUND_US / estimate), _FEWEST_CALLS)
        times[name] = timing.host_time(call, job.device, calls=calls, rounds=3)
    timing.release_cached_memory(job.device)
    return times


def profile(job: Job, kernels: int = 12) -> str:
    """The kernels, or on the CPU the operators, that take longest in a forward and backward pass."""
    on_gpu = job.device.type == "cuda"
    activity = torch.profiler.ProfilerActivity.CUDA if on_gpu else torch.profiler.ProfilerActivity.CPU
    with torch.profiler.profile(activities=[activity], acc_events=True) as profiler:
        timing.host_time(_passes(job)[-1], job.device, calls=1, rounds=1)
    time_of = operator.attrgetter("self_device_time_total" if on_gpu else "self_cpu_time_total")
    events = sorted(filter(time_of, profiler.key_averages()), key=time_of, reverse=True)
    lines = [f"{time_of(event):9.0f} us {event.count:4} x {event.key[:150]}" for event in events[:kernels]]
    return "\n".join([*lines, f"{sum(map(time_of, events)):9.0f} us in all"])


@functools.cache
def _passes(job: Job) -> Sequence[timing.Call]:
    module = importlib.import_module(f"examples.{job.example}")
    torch.manual_seed(0)
    with job.device:
        inputs = module.make_inputs(job.batch)
    cotangent, expected = _reference(module.with_torch, inputs)
    torch.cuda.empty_cache()  # Other processes need the memory while this one compiles.

    variant = VARIANTS[job.variant]
    function = getattr(module, variant.function)
    if variant.summed:
        function = with_summed_products(function)
    if variant.compiled:
        function = torch.compile(function, fullgraph=True, dynamic=False)
    passes: list[Callable[[], Any]] = [
        lambda: function(*inputs).detach(),
        lambda: with_gradients(function, inputs, cotangent),
    ]
    if EXAMPLES[job.example].captured and job.device.type == "cuda":
        passes = [Captured(call) for call in passes]

    for index, (actual, reference) in enumerate(zip(passes[-1](), expected, strict=True)):
        compare(f"gradient {index}" if index else "the result", actual, reference, _TOLERANCE)
    return passes


def _reference(twin: Callable[..., Tensor], inputs: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """A cotangent, and the result and gradients in float64."""
    wide = [
        tensor.detach().double().requires_grad_(tensor.requires_grad)
        if tensor.is_floating_point()
        else tensor
        for tensor in inputs
    ]
    cotangent = torch.rand_like(twin(*wide), dtype=torch.float32)
    return cotangent, with_gradients(twin, wide, cotangent.double())


def with_gradients(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], cotangent: Tensor
) -> list[Tensor]:
    result = function(*inputs)
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    return [result.detach(), *torch.autograd.grad(result, leaves, cotangent)]
