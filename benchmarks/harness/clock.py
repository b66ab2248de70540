"""The clocks behind every figure. All times are in microseconds."""

import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

Call = Callable[[], object]

# device_time takes as many samples as fit in this time, within the two counts.
_BUDGET_US = 20_000
_FEWEST_SAMPLES = 5
_MOST_SAMPLES = 50
# A slower call is not captured: the host keeps ahead of it anyway, and some slow calls cannot be captured.
_SLOWEST_CAPTURED_US = 1_000
# quick_time runs a slower call by itself, because its launch is a small part of its time.
_SLOWEST_QUEUED_US = 500
_QUEUED_ROUNDS = 3
# On a CPU, quick_time does not repeat a slower call.
_SLOWEST_REPEATED_US = 5_000
# This is about twice a GPU's clock rate, so the GPU is held for twice as long as the host should need.
_HOLD_CYCLES_PER_US = 4_000
# This holds the GPU for some milliseconds, in which the host can queue a round of best_queued_time.
_HOLD_CYCLES = 10**7
# The GPU's memory is slower just after a release. This rate sets how long to wait for it to recover.
_RELEASED_BYTES_PER_S = 1e11


class CaptureError(RuntimeError):
    """A failed capture, after which PyTorch's allocator cannot be trusted in this process."""


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def capturable(device: torch.device) -> Iterator[None]:
    """Puts the work inside on the stream that is captured, as cuBLAS's workspace and autograd require."""
    if device.type != "cuda":
        yield
        return
    torch.cuda.synchronize(device)
    with torch.cuda.stream(_side_stream(device)):
        yield


def release_cached_memory(device: torch.device) -> None:
    """Empties PyTorch's cache, and waits for the memory to recover. A capture empties it without waiting."""
    if device.type != "cuda":
        return
    reserved = torch.cuda.memory_reserved(device)
    torch.cuda.empty_cache()
    time.sleep((reserved - torch.cuda.memory_reserved(device)) / _RELEASED_BYTES_PER_S)


def device_time(calls: Sequence[Call], device: torch.device) -> float:
    """The median time of one of ``calls``, which are run in turn; on CUDA, as replays of one graph.

    Call it inside :func:`capturable`.
    """
    estimate = min(_intervals([calls[0]] * 3, device))
    if device.type != "cuda" or estimate > _SLOWEST_CAPTURED_US:
        return _median_interval(calls, estimate, device)

    release_cached_memory(device)
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph, stream=_side_stream(device)):
            # The results are kept, because otherwise they would all reuse one buffer that stays in L2.
            results = [call() for call in calls]
    except RuntimeError as error:
        raise CaptureError(f"cannot be captured: {error.__context__ or error}") from error
    return _median_interval([graph.replay], estimate * len(calls), device) / len(results)


def uncaptured_time(calls: Sequence[Call], device: torch.device) -> float:
    """:func:`device_time` for calls that cannot be captured. Time spent waiting for the host counts."""
    return _median_interval(calls, min(_intervals([calls[0]] * 3, device)), device)


def quick_time(calls: Sequence[Call], device: torch.device) -> float:
    """A coarser :func:`device_time` that takes milliseconds, for calls that have run before.

    It captures no graph, because a capture allocates its memory anew and a failed one ruins the process.
    Instead the GPU is kept busy while the host queues a round of calls, which then run back to back.
    """
    estimate = min(_intervals(calls[-2:], device))
    if device.type != "cuda":
        # Only the second pass counts, because the first depends on what was in the caches before.
        repeats = estimate < _SLOWEST_REPEATED_US
        return statistics.median(_intervals([*calls, *calls], device)[len(calls) :]) if repeats else estimate
    if estimate > _SLOWEST_QUEUED_US:
        return estimate

    start = time.perf_counter()
    calls[0]()
    queueing_us = min((time.perf_counter() - start) * 1e6, _SLOWEST_QUEUED_US) * len(calls)
    hold = functools.partial(torch.cuda._sleep, round(queueing_us * _HOLD_CYCLES_PER_US))
    # The list keeps a round's results apart in memory. The first round allocates them, and is dropped.
    intervals = _intervals([hold, lambda: [call() for call in calls]] * (1 + _QUEUED_ROUNDS), device)
    return statistics.median(intervals[3::2]) / len(calls)


def best_queued_time(call: Call, device: torch.device, *, calls: int = 3, rounds: int = 3) -> float:
    """The time of a call in the best round. The GPU is held while the host, which is slower, queues one."""
    if device.type != "cuda":
        return min(host_time(call, device, calls=1, rounds=1) for _ in range(calls * rounds))

    def queue_round() -> None:
        for _ in range(calls):
            call()

    hold = functools.partial(torch.cuda._sleep, _HOLD_CYCLES)
    return min(_intervals([hold, queue_round], device)[1] for _ in range(rounds)) / calls


def host_time(call: Call, device: torch.device, *, calls: int = 200, rounds: int = 9) -> float:
    """The median wall-clock time of a call in a Python loop, including any wait for the device."""
    samples = []
    for _ in range(rounds):
        start = time.perf_counter()
        for _ in range(calls):
            call()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        samples.append((time.perf_counter() - start) * 1e6 / calls)
    return statistics.median(samples)


@functools.cache
def copy_bandwidth(device: torch.device) -> float:
    """The bytes read and written per second by a copy far larger than any cache."""
    size = 10**9 if device.type == "cuda" else 10**9 // 4
    source = torch.rand(size // 4, device=device)
    destination = torch.empty_like(source)

    def copy() -> None:
        destination.copy_(source)

    # A GPU that was idle takes some tens of copies to reach its clocks.
    intervals = _intervals([copy] * (100 if device.type == "cuda" else 8), device)
    return 2 * size / statistics.median(intervals[len(intervals) // 2 :]) * 1e6


def _median_interval(calls: Sequence[Call], estimate: float, device: torch.device) -> float:
    count = min(max(round(_BUDGET_US / max(estimate, 1)), _FEWEST_SAMPLES), _MOST_SAMPLES)
    # The first sample is dropped, because it includes the launch delay and a graph's upload.
    schedule = list(itertools.islice(itertools.cycle(calls), count + 1))
    return statistics.median(_intervals(schedule, device)[1:])


def _intervals(calls: Sequence[Call], device: torch.device) -> list[float]:
    """Runs the calls back to back, and returns how long the device spent on each."""
    if device.type != "cuda":
        stamps = [time.perf_counter()]
        for call in calls:
            call()
            stamps.append(time.perf_counter())
        return [(end - start) * 1e6 for start, end in itertools.pairwise(stamps)]

    events = [torch.cuda.Event(enable_timing=True) for _ in range(len(calls) + 1)]
    events[0].record()
    for call, event in zip(calls, events[1:], strict=True):
        call()
        event.record()
    events[-1].synchronize()
    return [start.elapsed_time(end) * 1e3 for start, end in itertools.pairwise(events)]
