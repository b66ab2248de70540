"""Ten times the steps or the batch costs a fused scan at most eleven times as much, forward and backward."""

import time

import pytest
import torch

import glass_torch as glass
from tests.fusion.support import draw, schedule
from tests.ops.test_memory import peak_bytes
from tests.support.optable.harness import over


@glass.fuse(in_dims=(None, None, 0))
def recurrence(A, controls, xs):
    def step(state, pair):
        state = (A @ state + pair[0] * pair[1]).tanh()
        return state, state

    states = glass.scan(step, xs[0], (controls, xs))[1]
    return (states - states.mean(0)).square().sum()


def training(device, batch, steps):
    inputs = draw((3, 3), (steps, 3), (batch, steps, 3), device=device, dtype=torch.float32)
    inputs = [x.requires_grad_() for x in inputs]
    return lambda: torch.autograd.grad(recurrence(*inputs).sum(), inputs)


def small_and_large(grown, device, **sizes):
    return training(device, **sizes), training(device, **sizes | {grown: 10 * sizes[grown]})


@over("grown", ["steps", "batch"])
def test_memory(grown, device):
    # Every tensor is under 1 MB, above which CUDA's allocator may hand out far more than is asked for.
    runs = small_and_large(grown, device, batch=64, steps=50)
    with schedule("chosen"):
        runs[0]()
        small, large = (peak_bytes(run, device) for run in runs)
    assert small < large <= 11 * small


@pytest.mark.cuda
@over("grown", ["steps", "batch"])
def test_time(grown):
    def seconds(run):
        torch.cuda.synchronize()
        start = time.perf_counter()
        run()
        torch.cuda.synchronize()
        return time.perf_counter() - start

    # Both sizes fit in the L2 cache. Other tests share the GPU, so only the best of many times counts.
    runs = small_and_large(grown, "cuda", batch=128, steps=200)
    with schedule("chosen"):
        small, large = map(min, zip(*([seconds(run) for run in runs] for _ in range(100)), strict=True))
    assert large <= 11 * small
