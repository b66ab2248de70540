"""Where rerouting is on: blocks, threads, generators, backward passes and the whole process."""

import asyncio
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import glass_torch
from glass_torch import accelerate
from tests.reroute.support import draw, eager
from tests.support.optable.harness import over

pytestmark = pytest.mark.usefixtures("every_shape")


@pytest.fixture
def is_on(log):
    def probe():
        log.take()
        torch.eye(2) @ torch.eye(2)
        return log.take_rerouted() == ["mm"]

    return probe


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_a_block_nests_and_belongs_to_its_thread(is_on):
    block = accelerate()
    for _ in range(2):
        with block:
            with block:
                assert is_on()
            assert is_on()
            assert not in_another_thread(is_on)
        assert not is_on()
    assert in_another_thread(block(is_on))


def test_an_exception_ends_the_block(is_on):
    with pytest.raises(ZeroDivisionError):
        eager(lambda: 1 / 0)()
    assert not is_on()


def test_enable_holds_for_every_thread_and_is_independent_of_blocks(is_on):
    glass_torch.enable()
    try:
        with accelerate():
            pass
        assert is_on() and in_another_thread(is_on)
        with accelerate():
            glass_torch.disable()
            assert is_on() and not in_another_thread(is_on)
    finally:
        glass_torch.disable()
    assert not is_on()


@pytest.mark.slow
def test_importing_overrides_nothing_and_nothing_is_printed():
    program = """
import torch
tables = lambda: [torch._C._dispatch_dump(f"aten::{name}") for name in ("matmul", "bmm", "cholesky_solve")]
before = tables()
import glass_torch
assert tables() == before
glass_torch.enable()
assert all(map(str.__ne__, tables(), before))
torch.ones(9999, 3, 3) @ torch.ones(9999, 3, 3)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_a_generator_is_accelerated_and_its_caller_is_not(is_on):
    seen = []

    @accelerate()
    def generate():
        try:
            seen.append((yield is_on()))
            yield is_on()
        except KeyError:
            yield is_on()
        finally:
            seen.append(is_on())
        return "done"

    generator = generate()
    steps = [next(generator), is_on(), generator.send("sent"), generator.throw(KeyError()), is_on()]
    assert steps == [True, False, True, True, False]
    with pytest.raises(StopIteration, match="done"):
        next(generator)
    abandoned = generate()
    next(abandoned)
    abandoned.close()
    assert seen == ["sent", True, True]


def test_a_generators_own_block_is_closed_while_it_pauses(is_on):
    @accelerate()
    def generate():
        with accelerate():
            yield is_on()
            yield is_on()
        yield is_on()

    assert [(inside, is_on()) for inside in generate()] == [(True, False)] * 3


def test_a_generator_based_coroutine_stays_awaitable(is_on):
    @accelerate()
    @types.coroutine
    def pause():
        yield
        return is_on()

    async def main():
        return await pause()

    assert asyncio.run(main())


def test_a_coroutine_is_accelerated_and_other_tasks_are_not(is_on):
    async def probe_twice():
        before = is_on()
        await asyncio.sleep(0)
        return before, is_on()

    @accelerate()
    async def generate():
        for _ in range(2):
            yield await probe_twice()

    async def consume():
        return [(probes, is_on()) async for probes in generate()]

    async def main():
        return await asyncio.gather(eager(probe_twice)(), probe_twice(), consume())

    assert asyncio.run(main()) == [(True, True), (False, False), [((True, True), False)] * 2]


class HandWritten(torch.autograd.Function):
    @staticmethod
    def forward(context, A, B):
        context.save_for_backward(A, B)
        return A.bmm(B)

    @staticmethod
    def backward(context, grad):
        A, B = context.saved_tensors
        return grad.bmm(B.mT), A.mT.bmm(grad)


def _scripted(A, B):
    return torch.jit.CompilationUnit("def product(A, B):\n    return torch.bmm(A, B)\n").product(A, B)


def _recomputed(A, B):
    """relu saves its result, so a checkpoint runs the whole product again. It changes no positive number."""
    return (A @ B).relu()


PRODUCTS = {
    "bmm": torch.bmm,
    "matmul": torch.matmul,
    "hand-written": HandWritten.apply,
    "TorchScript": _scripted,
    "checkpoint": lambda A, B: checkpoint(_recomputed, A, B, use_reentrant=False),
    "reentrant checkpoint": lambda A, B: checkpoint(_recomputed, A, B, use_reentrant=True),
}


def products_run_by(function):
    """Returns its result, and the names of the products that did arithmetic for it."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = function()
    products = [event for event in profile.events() if event.name.endswith(("::bmm", "::matmul"))]
    ours = [event for event in profile.events() if event.name.startswith("glass::")]

    def contains(outer, inner):
        return (
            outer.time_range.start <= inner.time_range.start and inner.time_range.end <= outer.time_range.end
        )

    unserved = [event for event in products if not any(contains(event, own) for own in ours)]
    return result, {"glass" for _ in ours} | {"aten" for _ in unserved}


@over("inside", ["forward", "backward", "both", "neither"])
@over("name", PRODUCTS)
def test_a_backward_pass_is_rerouted_if_it_or_its_forward_pass_is_inside(name, inside, device):
    def within(part, function):
        return eager(function) if inside in (part, "both") else function

    A, B = (operand.requires_grad_() for operand in draw([(5, 3, 4), (5, 4, 2)], device))
    result, forward = products_run_by(within("forward", lambda: PRODUCTS[name](A, B)))
    _, backward = products_run_by(within("backward", result.square().sum().backward))
    assert forward == {"glass" if inside in ("forward", "both") else "aten"}
    assert backward == {"aten" if inside == "neither" else "glass"}
    assert_close((A.grad, B.grad), (2 * A @ B @ B.mT, 2 * A.mT @ A @ B))


def test_only_the_part_of_a_graph_that_was_inside_is_rerouted_later(device, log):
    (A,) = draw([(5, 3, 3)], device)
    before = A.requires_grad_().bmm(A)
    with accelerate():
        inside = before[:4].bmm(A[:4].detach())
    after = inside[:3].bmm(A[:3].detach())
    log.take()
    after.sum().backward()
    assert log.take() == [f"bmm({device} float64[4, 3, 3], {device} float64[4, 3, 3]): rerouted"]


def test_higher_derivatives_stay_rerouted(device, log):
    (A,) = draw([(5, 3, 3)], device)
    value = eager(torch.bmm)(A.requires_grad_(), A)
    for _ in range(3):
        log.take()
        (value,), products = products_run_by(
            lambda value=value: torch.autograd.grad(value.sin().sum(), A, create_graph=True)
        )
        assert products == {"glass"}


def test_a_profiler_may_start_and_stop_across_a_blocks_edge(is_on):
    profile = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
    profile.start()
    with accelerate():
        assert is_on()
        profile.stop()
        assert is_on()
    assert not is_on()
    assert "glass::matmul" in {event.name for event in profile.events()}
